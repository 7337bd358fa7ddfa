"""Graphs and exact search on eager torch, from a version's weights.

It is the reference that ONNX Runtime is checked against, and is not tuned for speed.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from segue.arrays import Array
from segue.bundle.opening import Version
from segue.runtimes import Graph, Trials
from segue.runtimes.devices import Device, device_errors
from segue.runtimes.modules import TorchGraph
from segue.search.device_index import FLOOR, DeviceIndex
from segue.search.exact_index import Index


class TorchRuntime:
    name = "torch"
    prefers_compiled = False

    def __init__(
        self,
        version: Version,
        modules: Mapping[str, TorchGraph],
        device: Device,
        threads: int | None = None,
    ) -> None:
        self.device = device.name
        self._version = version
        self._device = _cuda(device) if device.kind == "cuda" else torch.device("cpu")
        if threads:
            torch.set_num_threads(threads)
        self.modules = modules
        self._tables: dict[str, torch.Tensor] = {}
        with device_errors:
            for graph in self.modules.values():
                graph.module.eval().to(self._device)

    def graph(self, name: str) -> Graph:
        return self.modules[name]

    def index(self, name: str, trials: Trials | None = None) -> Index:
        table = self._resident(name)
        return DeviceIndex(partial(_search, table), len(table))

    def searching(self, name: str, table: str) -> None:
        """Eager calls gain nothing from being joined."""

    def _resident(self, name: str) -> torch.Tensor:
        if name not in self._tables:
            table = self._version.table(name)
            with device_errors:
                self._tables[name] = torch.tensor(table, dtype=torch.float32, device=self._device)
        return self._tables[name]


def _search(table: torch.Tensor, *inputs: Array) -> Sequence[Array]:
    """What `DeviceIndex` calls."""
    with device_errors:
        vectors, excluded, penalties, banned, banned_rows, most = (
            torch.tensor(array, device=table.device) for array in inputs
        )
        scores = vectors @ table.T
        scores[excluded[:, 0], excluded[:, 1]] = penalties
        best = scores.masked_fill_(banned[banned_rows], FLOOR).topk(int(most))
        return best.values.cpu().numpy(), best.indices.cpu().numpy()


def _cuda(device: Device) -> torch.device:
    if not torch.backends.cuda.is_built():
        raise device.unusable("this torch is built for the CPU alone. Install its CUDA build.")
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise device.unusable(f"CUDA did not start ({' '.join(str(error).split())}).") from error
    if device.number >= (count := torch.cuda.device_count()):
        raise device.unusable(f"CUDA sees {count} GPUs, numbered from 0. Name one of them.")
    return torch.device("cuda", device.number)
