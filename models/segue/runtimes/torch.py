"""Graphs and search on torch, from a version's weights."""

from collections.abc import Mapping
from functools import cache, partial

import torch

from segue.bundle.opening import Version
from segue.runtimes import Graph
from segue.runtimes.devices import Device, full_as_memory_error
from segue.runtimes.inverted_files import inverted_file_on
from segue.runtimes.modules import TorchGraph
from segue.runtimes.replay import ReplayedGraph, Stage
from segue.runtimes.torch_search import search_graph
from segue.search.device_index import DeviceIndex
from segue.search.exact_index import Index


class TorchRuntime:
    name = "torch"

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
        self._inverted_file = cache(partial(inverted_file_on, device, version))
        with full_as_memory_error:
            for graph in self.modules.values():
                graph.module.eval().to(self._device)
            self._stage = Stage(self._device)

    def graph(self, name: str, table: str | None = None) -> Graph:
        graph = self.modules[name]
        return self.prepared(graph if table is None else graph.with_table(self._resident(table)))

    def index(self, name: str) -> Index:
        return self._inverted_file(name) or self._exact(name, None)

    def searching(self, name: str, table: str) -> DeviceIndex | None:
        return None if self._inverted_file(table) else self._exact(table, self.modules[name])

    def prepared(self, graph: TorchGraph) -> Graph:
        return ReplayedGraph(graph, self._stage)

    def _exact(self, name: str, encoder: TorchGraph | None) -> DeviceIndex:
        table = self._resident(name)
        graph = search_graph(table, encoder and encoder.with_table(table))
        return DeviceIndex(self.prepared(graph), len(table))

    def _resident(self, name: str) -> torch.Tensor:
        if name not in self._tables:
            table = self._version.table(name)
            with full_as_memory_error:
                self._tables[name] = torch.tensor(table, dtype=torch.float32, device=self._device)
        return self._tables[name]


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
