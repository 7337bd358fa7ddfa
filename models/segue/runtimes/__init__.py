"""What runs a model's graphs. A runtime knows no model, and a model knows no runtime."""

from collections.abc import Callable, Sequence
from typing import Protocol

from segue.arrays import Array, Floats
from segue.search.device_index import DeviceIndex
from segue.search.exact_index import Index

Graph = Callable[..., Sequence[Array]]
"""Takes arrays and gives arrays.

Raises `MemoryError` if the device has no room for the batch, and can be called again afterwards.
"""
Trials = Callable[[], Floats]
"""Makes vectors like those that will be searched for, if an index has to be fitted to them."""


class Runtime(Protocol):
    name: str
    device: str
    prefers_compiled: bool
    """Whether a model that has a compiled copy of a graph should run that instead."""

    def graph(self, name: str) -> Graph:
        """The version's graph of that name, as in `isdsrec/clean`."""
        ...

    def index(self, name: str, trials: Trials | None = None) -> Index:
        """An index over the version's item table of that name, on this runtime's device."""
        ...

    def searching(self, name: str, table: str) -> DeviceIndex | None:
        """A graph, and a search of the table for its first output, as one call.

        The table is the graph's first input. It stays on the device, and calls leave it out.
        None where the search is better done apart, by `index`.
        """
        ...
