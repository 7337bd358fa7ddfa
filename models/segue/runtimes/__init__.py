"""What runs a model's graphs. A runtime knows no model, and a model knows no runtime."""

from collections.abc import Callable, Sequence
from typing import Protocol

from segue.arrays import Array
from segue.search.device_index import DeviceIndex
from segue.search.exact_index import Index

Graph = Callable[..., Sequence[Array]]
"""Takes arrays and gives arrays.

Raises `MemoryError` if the device has no room for the batch, and can be called again afterwards.
"""


class Runtime(Protocol):
    name: str
    device: str

    def graph(self, name: str, table: str | None = None) -> Graph:
        """The version's graph of that name, as in `isdsrec/clean`.

        The version's `table` is its first input. That stays on the device, and calls leave it out.
        """
        ...

    def index(self, name: str) -> Index:
        """An index over the version's item table of that name, on this runtime's device."""
        ...

    def searching(self, name: str, table: str) -> DeviceIndex | None:
        """`graph(name, table)`, and a search of the table for its first output, as one call.

        None where the search is better done apart, by `index`.
        """
        ...
