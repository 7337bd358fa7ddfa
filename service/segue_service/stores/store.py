"""What Redis and SQLite each provide: keys with values, and append-only logs.

The rules of histories, erasures, the journal and the feed are written once, above this interface.
Redis's keys start with the prefix and the format, as in `segue:v1:`. SQLite has the same keys in
the table `records`, and a table for each log.

    user:HASH        a history (stored_history.py)
    guests:HASH      the hashes of the guests merged into that user (histories.py)
    erasure:MARKER   when a user was erased (erasures.py)
    erasure-key      the markers' key, sealed (erasure_key.py)
    unavailable:*    the unavailable items, in pieces (availability.py)
    history-days     the setting that the expiries follow (housekeeping.py)
    item-columns     the columns that edits have set (item_edits.py)
    slots            each stored slot's latest revision, and `slot:NAME:N` an earlier one (slots.py)
    shown:N          what was shown in ten minutes, and `workers` each worker's state (activity.py)
    results          the experiments' results so far (journal/so_far.py)

The edited cells of items are apart, so that all can be read: a hash in Redis, a table in SQLite.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeVar

from segue_service.stores.erasure_key import Sealer
from segue_service.stores.errors import StoreError as StoreError

FORMAT_VERSION = 1
"""Of the keys and their values. A release that changes either must go on reading this one."""

WRITE_SECONDS = 3
"""How long a write may wait for the store."""

MICROSECONDS = 1_000_000
PAGE_CELLS = 2_000

HISTORY_PREFIX = "user:"
"""Starts the key of a history, the only kind that may expire."""
GUESTS_PREFIX = "guests:"
NOT_ERASED = b'"erased":null}'
"""Ends each history, except one in which Segue 0.1 or 0.2 has marked an erasure."""


class Log(StrEnum):
    """The journal's logs, the erasures and the feed."""

    EVENTS = "events"
    IMPRESSIONS = "impressions"
    MERGES = "merges"
    ERASURES = "erasure_markers"
    PLAIN_ERASURES = "erasures"
    """Segue 0.2's erasures, by plain hash. `Erasures.upgrade` empties it."""
    FEED = "feed"
    """Its records have no owner, and so no erasure reaches them."""


OWNED_LOGS = (Log.EVENTS, Log.IMPRESSIONS, Log.MERGES)


class Record(NamedTuple):
    log: Log
    owner: str
    """The hash of the user whose erasure deletes this record, or "" for nobody."""
    data: bytes


class Entry(NamedTuple):
    position: int
    """When the record was appended, in Unix microseconds. It strictly increases within a log."""
    data: bytes


class Entries(NamedTuple):
    """Many entries of the feed. An object for each would double the cost of reading it."""

    positions: list[int]
    data: list[bytes]


class LogState(NamedTuple):
    started: int
    """The first position that the log ever had, which tells it from another store's log."""
    last: int
    trimmed: int
    """The last position that retention removed, or 0."""
    size: int
    """The bytes of the records that it holds."""


class StoreSize(NamedTuple):
    used: int
    """In bytes: SQLite's files, or all of Redis's memory."""
    capacity: int
    """What it could grow to."""


class Swept(NamedTuple):
    marked: list[str]
    """The keys of the histories met that don't end with `NOT_ERASED`."""
    is_done: bool
    """Whether a pass over all the keys has just ended."""


@dataclass(slots=True)
class Writes:
    """Everything that one atomic update writes."""

    values: dict[str, bytes | None] = field(default_factory=dict)
    """The new value of each key that changes, or None to delete it."""
    lifetimes: dict[str, float] = field(default_factory=dict)
    """The seconds after which a new value expires. A key that is not here never does."""
    cells: dict[str, str | None] = field(default_factory=dict)
    """The new value of each of the items' cells that changes, or None to delete it."""
    records: list[Record] = field(default_factory=list)
    feed: list[bytes] = field(default_factory=list)
    """Lines of JSON, which become one entry of the feed."""
    erased_owners: list[str] = field(default_factory=list)
    """Delete these owners' records from every log."""

    def set(self, key: str, value: bytes | None, lifetime: float | None) -> None:
        self.values[key] = value
        if lifetime is not None:
            self.lifetimes[key] = lifetime

    def appended(self) -> list[Record]:
        """The records, and the feed's entry."""
        entry = [Record(Log.FEED, "", b"\n".join([*self.feed, b""]))] if self.feed else []
        return self.records + entry

    def __bool__(self) -> bool:
        return bool(self.values or self.cells or self.records or self.feed or self.erased_owners)


Result = TypeVar("Result")
Change = Callable[[list[bytes | None]], tuple[Writes, Result]]
"""From the keys' present values to what to write. It may run in a thread, and more than once."""


class Store(Protocol):
    sealer: Sealer

    async def read(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def update(self, keys: Sequence[str], change: Change[Result]) -> Result:
        """Read these keys and make the writes that `change` gives, atomically and durably."""
        ...

    async def read_cells(self, cursor: str) -> tuple[dict[str, str], str]:
        """About `PAGE_CELLS` cells, and the next page's cursor. Start and end are the empty one."""
        ...

    async def logs(self) -> dict[Log, LogState]:
        """The state of each log that has ever been written to."""
        ...

    async def read_log(self, log: Log, after: int, limit: int) -> list[Entry]:
        """The first `limit` entries after a position, in any log but the feed."""
        ...

    async def read_feed(self, after: int, limit: int) -> Entries: ...

    async def read_newest(self, log: Log, owner: str, limit: int) -> list[bytes]:
        """One owner's newest records."""
        ...

    async def trim(self, log: Log, through: int) -> None:
        """Delete the entries up to and including a position."""
        ...

    async def purge(self) -> None:
        """Drop the old values that the store's own files still hold, where that is possible."""
        ...

    async def sweep(self, lifetime: float | None) -> Swept:
        """Visit the next few keys. Make each history expire within `lifetime` seconds, or never."""
        ...

    async def size(self) -> StoreSize: ...

    async def close(self) -> None: ...
