"""Graphs on ONNX Runtime, on the CPU."""

from collections.abc import Sequence
from functools import partial

import onnxruntime

from segue.arrays import Array
from segue.bundle.opening import Version
from segue.runtimes import Graph
from segue.runtimes.devices import full_as_memory_error
from segue.runtimes.ivf import open_ivf
from segue.search.exact_index import ExactIndex, Index
from segue.search.int8_index import Int8Index, int8_graph


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    # Left alone it starts a thread for each core of the host, whatever the container's limit.
    options.intra_op_num_threads = threads or 1
    options.inter_op_num_threads = 1
    # Shapes change with every request, and a plan kept for each one only takes memory.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A failure is raised as well, and its coloured copy would break the service's JSON log.
    options.log_severity_level = 4
    return options


class OnnxRuntime:
    name = "onnx"
    device = "cpu"

    def __init__(self, version: Version, threads: int | None = None) -> None:
        self._version = version
        self._options = session_options(threads)

    def graph(self, name: str, table: str | None = None) -> Graph:
        session = onnxruntime.InferenceSession(
            self._version.file(f"{name}.onnx"), self._options, ["CPUExecutionProvider"]
        )
        session.disable_fallback()
        inputs = [node.name for node in session.get_inputs()]
        outputs = [node.name for node in session.get_outputs()]

        def run(*arrays: Array) -> Sequence[Array]:
            with full_as_memory_error:
                return session.run(outputs, dict(zip(inputs, arrays, strict=True)))

        return run if table is None else partial(run, self._version.table(table))

    def index(self, name: str) -> Index:
        """Whichever kind training chose for a table of this size."""
        version, table = self._version, self._version.table(name)
        if version.has(f"{int8_graph(name)}.onnx"):
            return Int8Index(table, self.graph(int8_graph(name)))
        return open_ivf(version, name) or ExactIndex(table)

    def searching(self, name: str, table: str) -> None:
        """On a CPU, `index` picks the best items several times faster than a graph's TopK."""
