"""What Redis and SQLite each provide. The rules of a history are written once, above this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from segue.errors import SegueError

FORMAT_VERSION = 1
"""Of the keys and their values. A release that changes either must go on reading this one."""

WRITE_SECONDS = 3
"""How long a write may wait for the store."""

Result = TypeVar("Result")
Writes = Mapping[str, bytes | None]
"""The new value of each key that changes, or None to delete it."""
Change = Callable[[list[bytes | None]], tuple[Writes, Result]]
"""From the keys' present values to what to write. It may be called more than once."""


class StoreError(SegueError):
    """The store is down, hung, full or of a newer format."""


class Store(Protocol):
    async def read(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def update(
        self, keys: Sequence[str], change: Change[Result], lifetime: float | None = None
    ) -> Result:
        """Change some of these keys, atomically and durably. They expire in `lifetime` seconds."""
        ...

    async def purge(self) -> None:
        """Drop the old values that the store's own files still hold, where that is possible."""
        ...

    async def sweep(self) -> None:
        """Free the space of some expired keys."""
        ...

    async def close(self) -> None: ...
