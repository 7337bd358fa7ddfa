"""A torch module run on fixed buffers: as a CUDA graph on a GPU, and by a plain call on the CPU."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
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
ALIGNMENT = 256
MOST_SHAPES = 256
"""For each graph. Further shapes run eagerly."""

TURN = threading.Lock()
"""Replays share buffers, and CUDA allows one capture at a time, even while a new version loads."""

Run = Callable[[], Sequence[Tensor]]


class Stage:
    """One buffer on the host and one on the device, so that all of a call's inputs are one copy."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        on_gpu = device.type == "cuda"
        self.host = torch.zeros(STAGE_BYTES, dtype=torch.uint8, pin_memory=on_gpu)
        self.resident = self.host.to(device, copy=True)
        self._stream = torch.cuda.Stream(device) if on_gpu else None
        # Outputs are copied out after each replay, so all graphs can share their scratch memory.
        self._pool = torch.cuda.graph_pool_handle() if on_gpu else None

    def record(self, run: Run) -> Run:
        if self._stream is None:
            return run
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device):
            # Inputs left by another graph could index past the end of this one's tables.
            self.resident.zero_()
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                run()  # cuBLAS sets itself up on first use, which a capture forbids.
            with torch.cuda.graph(captured, self._pool, self._stream, "thread_local"):
                outputs = run()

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


class ReplayedGraph:
    def __init__(self, graph: TorchGraph, stage: Stage) -> None:
        self._graph = graph
        self._stage = stage
        self._padding = Padding(graph)
        self._recordings: dict[Sizes, Recording] = {}
        # A graph with many axes meets few of its shapes, and records each as it first comes.
        common = self._padding.common()
        for sizes in common if len(common) <= MOST_SHAPES // 2 else ():
            with TURN, full_as_memory_error(), torch.inference_mode():
                self._recording(sizes)

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        sizes = self._padding.sizes(arrays)
        with TURN, full_as_memory_error(), torch.inference_mode():
            recording = self._recording(self._padding.round_up(sizes))
            if recording is None:
                return self._graph(*arrays)
            recording.host.zero_()
            for padded, array in zip(recording.inputs, arrays, strict=True):
                padded[tuple(map(slice, array.shape))] = array
            recording.resident.copy_(recording.host)
            outputs = zip(recording.run(), self._padding.output_slices(sizes), strict=True)
            return [output[part].to("cpu", copy=True).numpy() for output, part in outputs]

    def _recording(self, sizes: Sizes) -> Recording | None:
        """The recording for these padded sizes, made now if there is room for it."""
        if sizes in self._recordings or len(self._recordings) == MOST_SHAPES:
            return self._recordings.get(sizes)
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
        run = stage.record(partial(self._graph.module, *tensors))
        self._recordings[sizes] = Recording(inputs, stage.host[:used], stage.resident[:used], run)
        return self._recordings[sizes]
