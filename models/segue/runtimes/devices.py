"""Naming a device, and telling when it is full or lost."""

import re
from typing import NamedTuple, Self

from segue.errors import DeviceLostError, InputError

# ONNX Runtime, cuBLAS and torch's CPU allocator have no exception type for this, only words.
FULL = re.compile(
    r"out of memory|(failed to|can't) allocate memory|alloc_failed|bad_alloc"
    r"|smaller than requested bytes",
    re.IGNORECASE,
)
# CUDA's words for the errors that it gives again for any later work, as both runtimes quote them.
LOST = re.compile(
    r"CUDA (failure \d+|error): (an illegal (memory access|instruction)|misaligned address"
    r"|unspecified launch failure|device-side assert|hardware stack error|invalid program counter"
    r"|operation not supported on global|the launch timed out|uncorrectable|unknown error)[^;\n]*"
)


class Device(NamedTuple):
    name: str
    """As the user wrote it."""
    kind: str
    number: int

    @classmethod
    def parse(cls, name: str) -> Self:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
            raise InputError(f"--device must be cpu, cuda or cuda:N, not {name[:40]!r}.")
        kind, _, number = name.partition(":")
        return cls(name, kind, int(number or 0))

    def unusable(self, cause: str) -> InputError:
        return InputError(f"--device {self.name} can't be used: {cause} Or pass --device cpu.")


class _DeviceErrors:
    """A class, as `contextlib.contextmanager` would add microseconds to every call of a graph."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and (lost := LOST.search(str(error))):
            raise DeviceLostError(f"The GPU failed ({lost[0].strip()}). Start again.") from error
        if isinstance(error, Exception) and FULL.search(str(error)):
            raise MemoryError(str(error)) from None


device_errors = _DeviceErrors()
