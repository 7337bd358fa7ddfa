"""Records the lists that a worker shows, off the request path, and keeps the journal in its limits.

Events and merges are appended by `Histories`, in the same transaction as the history.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import orjson

from segue.data.event_types import EventMeanings, Meaning
from segue.ranking.entries import Event
from segue.ranking.recommendation import Recommendation
from segue.ranking.slots import NO_SLOT, Slot
from segue_service.journal.max_shown import RECENT_LISTS, ignored_items, recent_lists
from segue_service.journal.retention import enforce_retention
from segue_service.stores.erasures import Erasures, Markers
from segue_service.stores.store import Log, Record, Store, StoreError, Writes
from segue_service.stores.stored_history import user_hash
from segue_service.telemetry import logging

FLUSH_SECONDS = 0.1
RETENTION_SECONDS = 1
MAX_QUEUED_BYTES = 4 << 20
WRITE_BYTES = 128 << 10
"""Lists are written in pieces of about this size, so that events never wait long behind them."""


class Queued(NamedTuple):
    record: Record
    shown_at: float


class Journal:
    def __init__(
        self, store: Store, days: float, megabytes: float, on_dropped: Callable[[int], None]
    ) -> None:
        self._store, self._erasures = store, Erasures(store)
        self._enforce_retention = partial(enforce_retention, store, days, int(megabytes * 2**20))
        self._on_dropped = on_dropped
        self._queue: deque[Queued] = deque()
        self._queued_bytes = 0
        self._flushing = asyncio.Lock()
        self._is_failing = False

    def record(
        self, request_id: str, user_id: str | None, answer: Recommendation, slot: Slot = NO_SLOT
    ) -> None:
        """Queue a list that was shown. If the store can't keep up, it is dropped and counted."""
        if self._queued_bytes >= MAX_QUEUED_BYTES:
            self._on_dropped(1)
            return
        now = time.time()
        impression = {
            "request_id": request_id,
            "timestamp": now,
            "user_id": user_id,
            "slot": slot.name,
            "model": answer.model,
            "mode": answer.mode,
            "version": answer.version,
            "items": [item.item_id for item in answer.items],
        }
        if slot.experiment and slot.arm:
            impression |= {
                "experiment": slot.experiment.name,
                "definition": slot.experiment.digest,
                "arm": slot.arm,
                "share": slot.experiment.arms[slot.arm].share,
            }
        owner = "" if user_id is None else user_hash(user_id)
        # orjson's result keeps a buffer of several kilobytes, which a copy lets go.
        data = bytes(memoryview(orjson.dumps(impression)))
        self._queue.append(Queued(Record(Log.IMPRESSIONS, owner, data), now))
        self._queued_bytes += len(data)

    async def ignored(
        self,
        user_id: str,
        history: Iterable[Event],
        times: int,
        days: float,
        meanings: EventMeanings,
    ) -> list[str]:
        """The items that `max_shown` leaves out for this user."""
        owner = user_hash(user_id)
        # A list that is being written is in both places, and the set counts it once.
        queued = [record.data for record, _ in self._queue if record.owner == owner]
        lists = {*queued[-RECENT_LISTS:], *await recent_lists(self._store, user_id)}
        await asyncio.sleep(0)  # SQLite's reads never yield, and a batch makes hundreds.
        events = (
            (event["item_id"], event.get("timestamp"))
            for event in history
            if meanings.of(event.get("event_type")) is Meaning.INTEREST
        )
        return ignored_items(lists, events, times, days)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Write in the background. On the way out, write whatever is still queued."""
        stopping = asyncio.Event()
        writer = asyncio.create_task(self._keep_writing(stopping))
        trimmer = asyncio.create_task(self._keep_trimming())
        try:
            yield
        finally:
            stopping.set()
            trimmer.cancel()
            await asyncio.wait([writer, trimmer])

    async def flush(self) -> None:
        """Write the queue. A failed write may have been made, so its lists are not tried again."""
        async with self._flushing:
            await self._write_queue()

    async def _write_queue(self) -> None:
        while self._queue:
            piece, size = [], 0
            for queued in self._queue:
                piece.append(queued)
                if (size := size + len(queued.record.data)) >= WRITE_BYTES:
                    break
            try:
                await self._write(piece)
                self._is_failing = False
            except StoreError as error:
                self._on_dropped(len(piece))
                if not self._is_failing:
                    logging.write("error", "The journal is dropping lists", cause=str(error))
                self._is_failing = True
            for _ in piece:
                self._queue.popleft()
            self._queued_bytes -= size
            if self._is_failing or size < WRITE_BYTES:
                return

    async def _write(self, piece: list[Queued]) -> None:
        owners = list({record.owner for record, _ in piece})

        def change(_: object, markers: Markers) -> tuple[Writes, None]:
            # A user may have been erased, through any worker, while their list was queued.
            kept = [record for record, at in piece if at > markers.erased_at(record.owner)]
            return Writes(records=kept), None

        await self._erasures.update(owners, [], change)

    async def _keep_writing(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            await asyncio.sleep(FLUSH_SECONDS)
            await self.flush()
        await self.flush()

    async def _keep_trimming(self) -> None:
        while True:
            # The writes report a store that is down.
            with suppress(StoreError):
                await self._enforce_retention()
            await asyncio.sleep(RETENTION_SECONDS)
