"""Graphs and search on ONNX Runtime with I/O binding, which lets a table stay on the GPU."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from onnxruntime import OrtValue

from segue.arrays import Array
from segue.bundle.opening import Version
from segue.runtimes import Graph, Trials
from segue.runtimes.devices import Device, device_errors
from segue.runtimes.ivf import open_ivf_on
from segue.runtimes.onnx import session_options
from segue.search.device_index import FLOOR, DeviceIndex
from segue.search.exact_index import Index

if TYPE_CHECKING:
    from onnx import ModelProto

ERROR, FATAL = 3, 4
"""Levels of ONNX Runtime's own logger, whose coloured lines would break the service's JSON log.
Errors show until CUDA has started, as only they name a library that is missing."""
CUDA = "CUDAExecutionProvider"
DRIVER_ADVICE = "Check that `nvidia-smi` lists the GPU, with a driver for CUDA 13."

SEARCH = f"""
<ir_version: 8, opset_import: ["" : 17]>
search (
    float[catalog, dim] table, float[batch, dim] vectors,
    int64[pairs, 2] excluded, float[pairs] penalties, bool[masks, width] banned,
    int64[batch] banned_rows, int64[1] most, int64[1] most_of_chunk
) => (float[batch, k] top_scores, int64[batch, k] top_items) {{
    products = Gemm <transB = 1> (vectors, table)
    unseen = ScatterND (products, excluded, penalties)
    is_banned = Gather (banned, banned_rows)
    lowest = Constant <value = float {{{FLOOR}}}> ()
    kept = Where (is_banned, lowest, unseen)
    %s
}}
"""
"""What `DeviceIndex` calls, with room for one of the two ways to take the top k."""
AT_ONCE = "top_scores, top_items = TopK (kept, most)"
BY_CHUNKS = """
    pads = Constant <value = int64[4] {{0, 0, 0, {padding}}}> ()
    padded = Pad (kept, pads, lowest)
    chunked = Constant <value = int64[3] {{0, -1, {chunk}}}> ()
    chunks = Reshape (padded, chunked)
    chunk_scores, chunk_places = TopK <sorted = 0> (chunks, most_of_chunk)
    firsts = Constant <value = int64[{count}, 1] {{{firsts}}}> ()
    chunk_items = Add (chunk_places, firsts)
    pool_scores = Flatten (chunk_scores)
    pool_items = Flatten (chunk_items)
    top_scores, pool_places = TopK (pool_scores, most)
    top_items = GatherElements <axis = 1> (pool_items, pool_places)
"""
CHUNK = 8_192
"""CUDA's TopK gives each row one block of 256 threads, which reads the row seven times. So a long
row is cut into chunks, which many blocks search at once, and then their best are searched."""
MOST_AT_ONCE = 4 * CHUNK


class OnnxGpuRuntime:
    """Made for a GPU. It takes the CPU as a device too, which is how it is tested without one."""

    name = "onnx"
    prefers_compiled = False

    def __init__(self, version: Version, device: Device, threads: int | None = None) -> None:
        self.device = device.name
        self._version = version
        self._device = device
        self._ivf = cache(partial(open_ivf_on, device, version))
        self._options = session_options(threads)
        self._providers = [_cuda(device) if device.kind == "cuda" else ("CPUExecutionProvider", {})]
        self._tables: dict[str, OrtValue] = {}
        try:
            self._session(_search_model(1).SerializeToString())
        except ModuleNotFoundError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())
            raise device.unusable(f"CUDA did not start ({cause}). {DRIVER_ADVICE}") from error
        if device.kind == "cuda":
            onnxruntime.set_default_logger_severity(FATAL)

    def graph(self, name: str) -> Graph:
        return self._load(self._version.file(f"{name}.onnx"))

    def index(self, name: str, trials: Trials | None = None) -> Index:
        return self._ivf(name) or self._exact(_search_model(len(self._version.table(name))), name)

    def searching(self, name: str, table: str) -> DeviceIndex | None:
        if self._ivf(table):
            return None
        import onnx

        model = onnx.load(self._version.file(f"{name}.onnx"))
        search = _search_model(len(self._version.table(table))).graph
        graph, outputs = model.graph, list(model.graph.output)
        graph.node.append(onnx.helper.make_node("Identity", [outputs[0].name], ["vectors"]))
        graph.node.extend(search.node)
        graph.input.extend(search.input[2:])
        del graph.output[:]
        graph.output.extend([*search.output, *outputs])
        return self._exact(model, table)

    def _exact(self, model: "ModelProto", table: str) -> DeviceIndex:
        graph, resident = self._load(model.SerializeToString()), self._resident(table)

        def search(*inputs: Array) -> Sequence[Array]:
            return graph(resident, *inputs, np.minimum(inputs[-1], CHUNK))

        return DeviceIndex(search, resident.shape()[0])

    def _resident(self, name: str) -> OrtValue:
        if name not in self._tables:
            table = np.ascontiguousarray(self._version.table(name), np.float32)
            with device_errors:
                self._tables[name] = OrtValue.ortvalue_from_numpy(
                    table, self._device.kind, self._device.number
                )
        return self._tables[name]

    def _session(self, model: Path | bytes) -> onnxruntime.InferenceSession:
        with device_errors:
            session = onnxruntime.InferenceSession(
                model, self._options, self._providers, enable_fallback=False
            )
        # A provider whose libraries are missing is dropped without an error.
        if (provider := self._providers[0][0]) not in session.get_providers():
            raise RuntimeError(f"the libraries of {provider} did not load")
        return session

    def _load(self, model: Path | bytes) -> Graph:
        session = self._session(model)
        inputs = [node.name for node in session.get_inputs()]
        outputs = [node.name for node in session.get_outputs()]
        device = self._device.kind, self._device.number

        def run(*values: Array | OrtValue) -> Sequence[Array]:
            with device_errors:
                binding = session.io_binding()
                for name, value in zip(inputs, values, strict=True):
                    if isinstance(value, OrtValue):
                        binding.bind_ortvalue_input(name, value)
                    else:
                        binding.bind_cpu_input(name, np.asarray(value, order="C"))
                for name in outputs:
                    binding.bind_output(name, *device)
                session.run_with_iobinding(binding)
                return binding.copy_outputs_to_cpu()

        return run


def _search_model(size: int) -> "ModelProto":
    """For a table of this many items."""
    # Late, so that a CPU install hears of its wrong ONNX Runtime and not of this import.
    from onnx.parser import parse_model

    if size <= MOST_AT_ONCE:
        return parse_model(SEARCH % AT_ONCE)
    firsts = list(map(str, range(0, size, CHUNK)))
    sizes = {"padding": -size % CHUNK, "chunk": CHUNK, "count": len(firsts)}
    return parse_model(SEARCH % BY_CHUNKS.format(firsts=", ".join(firsts), **sizes))


def _cuda(device: Device) -> tuple[str, dict[str, Any]]:
    if CUDA not in onnxruntime.get_available_providers():
        raise device.unusable(
            "this ONNX Runtime is built for the CPU alone. In a new environment, in Segue's "
            "checkout, run: pip install '.[gpu]'."
        )
    onnxruntime.set_default_logger_severity(ERROR)
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()
    # TF32 keeps 10 bits of each factor, enough to reorder items against the CPU's answer.
    return CUDA, {"device_id": device.number, "use_tf32": 0}
