"""What runs a model's graphs. A runtime knows no model, and a model knows no runtime."""

from collections.abc import Callable, Sequence
from typing import Protocol

from segue.arrays import Array, Floats
from segue.bundle import Version
from segue.errors import InputError, needs_extra
from segue.index import Index

Graph = Callable[..., Sequence[Array]]
"""Takes arrays and gives arrays. Zeros may pad any axis whose size varies."""


class Runtime(Protocol):
    name: str
    device: str

    def graph(self, name: str) -> Graph:
        """The version's graph of that name, as in `isdsrec/clean`."""
        ...

    def index(self, table: Floats) -> Index:
        """An index over an item table, on this runtime's device."""
        ...


def open_runtime(
    version: Version, device: str = "cpu", runtime: str = "onnx", threads: int | None = None
) -> Runtime:
    if (runtime, device) != ("onnx", "cpu"):
        raise InputError(f"The {runtime} runtime can't run on {device}.")
    with needs_extra("cpu"):
        from segue.runtimes.onnx import OnnxRuntime
    return OnnxRuntime(version, threads)
