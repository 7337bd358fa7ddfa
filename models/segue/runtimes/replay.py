"""A torch module run on fixed buffers: as a CUDA graph on a GPU, and by a plain call on the CPU.

All shapes are captured when the version loads, so no request waits for a capture.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segue.arrays import Array
from segue.runtimes.devices import full_as_memory_error
from segue.runtimes.modules import TorchGraph
from segue.runtimes.padding import Padding, Sizes

STAGE_BYTES = 16 << 20
"""A larger batch runs eagerly: it waits on arithmetic, not on the launches that a replay saves."""
CAPTURE_BYTES = 2 << 30
"""Once a version's captures have taken this much device memory, its other shapes run eagerly."""
ALIGNMENT = 256

CAPTURING = threading.Lock()
"""CUDA allows one capture at a time. Another version's replays go on meanwhile."""

Run = Callable[[], Sequence[Tensor]]


class Stage:
    """One buffer on the host and one on the device, so that all of a call's inputs are one copy."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        on_gpu = device.type == "cuda"
        self.host = torch.zeros(STAGE_BYTES, dtype=torch.uint8, pin_memory=on_gpu)
        self.resident = self.host.to(device, copy=True)
        self.turn = threading.Lock()
        self.captured_bytes = 0
        self._stream = torch.cuda.Stream(device) if on_gpu else None
        # Outputs are copied out after each replay, so all graphs can share their scratch memory.
        self._pool = torch.cuda.graph_pool_handle() if on_gpu else None

    def record(self, run: Run) -> Run:
        if self._stream is None:
            return run
        captured = torch.cuda.CUDAGraph()
        with CAPTURING, torch.cuda.device(self._device):
            # Inputs left by another graph could index past the end of this one's tables.
            self.resident.zero_()
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                run()  # cuBLAS sets itself up on first use, which a capture forbids.
            with torch.cuda.graph(captured, self._pool, self._stream, "thread_local"):
                before = torch.cuda.memory_reserved()
                outputs = run()
            self.captured_bytes += max(0, torch.cuda.memory_reserved() - before)

        def replay() -> Sequence[Tensor]:
            captured.replay()
            return outputs

        return replay


class Recording(NamedTuple):
    inputs: list[Array]
    """Views of the stage's host buffer."""
    host: Tensor
    resident: Tensor
    run: Run
    """Gives all the outputs' bytes as one tensor, and then the outputs."""


class ReplayedGraph:
    def __init__(self, graph: TorchGraph, stage: Stage) -> None:
        self._graph = graph
        self._stage = stage
        self._padding = Padding(graph)
        self._recordings: dict[Sizes, Recording] = {}
        for sizes in self._padding.every():
            with stage.turn, full_as_memory_error, torch.inference_mode():
                if stage.captured_bytes < CAPTURE_BYTES and (recording := self._record(sizes)):
                    self._recordings[sizes] = recording

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        sizes = self._padding.sizes(arrays)
        recording = self._recordings.get(self._padding.round_up(sizes))
        with self._stage.turn, full_as_memory_error, torch.inference_mode():
            if recording is None:
                return self._graph(*arrays)
            recording.host.zero_()
            for padded, array in zip(recording.inputs, arrays, strict=True):
                padded[tuple(map(slice, array.shape))] = array
            recording.resident.copy_(recording.host)
            packed, *outputs = recording.run()
            copies = _unpack(packed.cpu(), outputs)
        parts = self._padding.output_slices(sizes)
        return [np.ascontiguousarray(copy[part]) for copy, part in zip(copies, parts, strict=True)]

    def _record(self, sizes: Sizes) -> Recording | None:
        """None if inputs of these sizes don't fit the stage."""
        stage, used = self._stage, 0
        inputs, tensors = [], []
        shapes = self._padding.input_shapes(sizes)
        for example, shape in zip(self._graph.example.values(), shapes, strict=True):
            part = slice(used, used + math.prod(shape) * example.itemsize)
            used = math.ceil(part.stop / ALIGNMENT) * ALIGNMENT
            if used > STAGE_BYTES:
                return None
            inputs.append(np.reshape(stage.host[part].numpy().view(example.dtype), shape))
            tensors.append(stage.resident[part].view(torch.tensor(example).dtype).view(shape))
        module = self._graph.module
        run = stage.record(lambda: _pack(module(*tensors)))
        return Recording(inputs, stage.host[:used], stage.resident[:used], run)


def _widest_first(outputs: Sequence[Tensor]) -> list[int]:
    """In this order, each output's bytes start at a multiple of its elements' size."""
    return sorted(range(len(outputs)), key=lambda at: -outputs[at].element_size())


def _pack(outputs: Sequence[Tensor]) -> list[Tensor]:
    flat = (outputs[at].contiguous().view(-1).view(torch.uint8) for at in _widest_first(outputs))
    return [torch.cat(list(flat)), *outputs]


def _unpack(packed: Tensor, like: Sequence[Tensor]) -> list[Array]:
    order = _widest_first(like)
    parts = dict(zip(order, packed.split([like[at].nbytes for at in order]), strict=True))
    return [parts[at].view(own.dtype).view(own.shape).numpy() for at, own in enumerate(like)]
