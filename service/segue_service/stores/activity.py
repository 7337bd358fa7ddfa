"""What all the workers, on every machine, have shown in the last hour, and how each one stands.

Each worker adds its own counts to the store every few seconds. They are kept for periods of ten
minutes, as two summaries whose size no catalog or traffic can grow, and which name no user.
"""

import asyncio
import heapq
import os
import socket
import time
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Self

import orjson
from typing_extensions import TypedDict

from segue_service.stores.store import Store, Writes

WORKERS = "workers"
SHARE_SECONDS = 5
SILENT_SECONDS = 20
"""A worker that has shared nothing for this long is taken to have stopped."""
PERIOD_SECONDS, PERIODS = 600, 6
COUNTED_ITEMS = 2_000
"""Up to this many different items in a period, both summaries are exact. Beyond it, an item's count
is low by at most a 2,000th of all that was shown (Misra and Gries), and the number of different
items is within about 2% (k minimum values)."""
WINDOW_READ_SECONDS = 30


class WorkerState(TypedDict):
    at: float
    version: str
    feed_lag_seconds: float
    arm_versions: list[str]


@dataclass(slots=True)
class Shown:
    lists: int = 0
    items: Counter[str] = field(default_factory=Counter)
    """How many lists had each item."""
    quality: Counter[str] = field(default_factory=Counter)
    """How many lists were `short`, `empty`, a `fallback`, or asked for with `unknown_items`."""
    hashes: list[int] = field(default_factory=list)
    """The smallest 32-bit hashes of the items' IDs, in order."""

    @classmethod
    def decode(cls, value: bytes | None, periods: Collection[int]) -> Self:
        """Nothing, if the value is of another period than these."""
        period, lists, items, quality, hashes = orjson.loads(value or b"[-1,0,{},{},[]]")
        return cls(lists, Counter(items), Counter(quality), hashes) if period in periods else cls()

    def encode(self, period: int) -> bytes:
        return orjson.dumps([period, self.lists, self.items, self.quality, self.hashes])

    @property
    def distinct_items(self) -> int:
        if len(self.hashes) <= COUNTED_ITEMS:
            return len(self.hashes)
        return round(COUNTED_ITEMS * 2**32 / self.hashes[-1])

    def summarised(self) -> "Shown":
        """Of exact counts, as a worker makes them."""
        hashes = {zlib.crc32(item_id.encode()) for item_id in self.items}
        return Shown().plus(Shown(self.lists, self.items, self.quality, [*hashes]))

    def plus(self, other: "Shown") -> "Shown":
        items = self.items + other.items
        if len(items) > COUNTED_ITEMS:
            floor = heapq.nlargest(COUNTED_ITEMS + 1, items.values())[-1]
            items = Counter({id_: count - floor for id_, count in items.items() if count > floor})
        hashes = sorted({*self.hashes, *other.hashes})[: COUNTED_ITEMS + 1]
        return Shown(self.lists + other.lists, items, self.quality + other.quality, hashes)


async def read_workers(store: Store) -> dict[str, WorkerState]:
    """Those of a service that has stopped stay until another starts."""
    return _workers((await store.read([WORKERS]))[0])


class Activity:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._share_at = self._read_at = 0.0
        self.distinct_items = 0
        """In the window, when it was last read."""

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._share_at

    async def share(
        self, shown: Shown, version: str, feed_lag_seconds: float, arm_versions: Collection[str]
    ) -> None:
        """If the store fails, these counts are lost."""
        self._share_at, now = time.monotonic() + SHARE_SECONDS, time.time()
        period, keys = int(now // PERIOD_SECONDS), [WORKERS]
        own = WorkerState(
            at=now,
            version=version,
            feed_lag_seconds=feed_lag_seconds,
            arm_versions=sorted(arm_versions),
        )
        if shown.lists:
            shown = await asyncio.to_thread(shown.summarised)
            keys.append(_key(period))

        def change(values: list[bytes | None]) -> tuple[Writes, None]:
            workers = _running(_workers(values[0]), now) | {self._name: own}
            writes = Writes({WORKERS: orjson.dumps(workers)})
            if shown.lists:
                total = Shown.decode(values[1], [period]).plus(shown)
                writes.values[_key(period)] = total.encode(period)
            return writes, None

        await self._store.update(keys, change)
        if time.monotonic() >= self._read_at or (shown.lists and not self.distinct_items):
            await self.window()

    async def window(self) -> tuple[Shown, float]:
        """All that was shown in the last 50 to 60 minutes, and how many seconds that is."""
        self._read_at, now = time.monotonic() + WINDOW_READ_SECONDS, time.time()
        last = int(now // PERIOD_SECONDS)
        periods = range(last - PERIODS + 1, last + 1)
        values = await self._store.read([*map(_key, periods)])
        each = map(partial(Shown.decode, periods=periods), values)
        shown = await asyncio.to_thread(reduce, Shown.plus, each)
        self.distinct_items = shown.distinct_items
        return shown, now - periods[0] * PERIOD_SECONDS

    async def workers(self) -> dict[str, WorkerState]:
        return _running(await read_workers(self._store), time.time())


def _key(period: int) -> str:
    return f"shown:{period % PERIODS}"


def _workers(value: bytes | None) -> dict[str, WorkerState]:
    workers: dict[str, WorkerState] = orjson.loads(value or b"{}")
    return workers


def _running(workers: dict[str, WorkerState], now: float) -> dict[str, WorkerState]:
    return {name: own for name, own in workers.items() if own["at"] > now - SILENT_SECONDS}
