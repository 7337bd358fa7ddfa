"""Graphs on ONNX Runtime."""

from collections.abc import Sequence

import onnxruntime

from segue.arrays import Array, Floats
from segue.bundle import Version
from segue.index import ExactIndex, Index
from segue.runtimes import Graph


class OnnxRuntime:
    name = "onnx"
    device = "cpu"

    def __init__(self, version: Version, threads: int | None = None) -> None:
        self._version = version
        self._options = onnxruntime.SessionOptions()
        # Left alone it starts a thread for each core of the host, whatever the container's limit.
        self._options.intra_op_num_threads = threads or 1
        self._options.inter_op_num_threads = 1
        # Shapes change with every request, and a plan kept for each one only takes memory.
        self._options.enable_mem_pattern = False
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    def graph(self, name: str) -> Graph:
        session = onnxruntime.InferenceSession(
            self._version.file(f"{name}.onnx"), self._options, ["CPUExecutionProvider"]
        )
        session.disable_fallback()
        inputs = [node.name for node in session.get_inputs()]
        outputs = [node.name for node in session.get_outputs()]

        def run(*arrays: Array) -> Sequence[Array]:
            return session.run(outputs, dict(zip(inputs, arrays, strict=True)))

        return run

    def index(self, table: Floats) -> Index:
        return ExactIndex(table)
