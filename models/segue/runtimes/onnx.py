"""Graphs on ONNX Runtime, on the CPU."""

from collections.abc import Sequence

import onnxruntime

from segue.arrays import Array
from segue.bundle.opening import Version
from segue.runtimes import Graph, Trials
from segue.runtimes.devices import device_errors
from segue.runtimes.ivf import open_ivf
from segue.search.byte_index import FEWEST_NARROWED, Basis, ByteIndex, basis_file, fit_basis
from segue.search.exact_index import Index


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
    prefers_compiled = True

    def __init__(self, version: Version, threads: int | None = None) -> None:
        self._version = version
        self._options = session_options(threads)

    def graph(self, name: str) -> Graph:
        session = onnxruntime.InferenceSession(
            self._version.file(f"{name}.onnx"), self._options, ["CPUExecutionProvider"]
        )
        session.disable_fallback()
        inputs = [node.name for node in session.get_inputs()]
        outputs = [node.name for node in session.get_outputs()]

        def run(*arrays: Array) -> Sequence[Array]:
            with device_errors:
                return session.run(outputs, dict(zip(inputs, arrays, strict=True)))

        return run

    def index(self, name: str, trials: Trials | None = None) -> Index:
        version, table = self._version, self._version.table(name)
        if inverted_file := open_ivf(version, name):
            return inverted_file
        if version.has(basis_file(name)):
            return ByteIndex(table, Basis.load(version.file(basis_file(name))))
        if trials and len(table) >= FEWEST_NARROWED:
            return ByteIndex(table, fit_basis(table, trials())[0])
        return ByteIndex(table, Basis.of(table))

    def searching(self, name: str, table: str) -> None:
        """On a CPU, `index` picks the best items several times faster than a graph's TopK."""
