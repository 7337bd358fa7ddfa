"""Keeps one of a worker's versions up with the store's feed.

Each version has a follower of its own, which starts where that version's log ends. So a start, a
swap and a rollback are all alike, and none of them can lose an event or count one twice.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from segue.bundle.opening import Bundle
from segue.data.visits import DAY
from segue.errors import BundleError
from segue.live.overlap import log_ends_at
from segue_service.inference.embedding import BackgroundEmbedding
from segue_service.inference.engine import Engine
from segue_service.settings import ServeSettings
from segue_service.stores import item_edits
from segue_service.stores.feed import Follower, Reread
from segue_service.stores.store import Entries, Store

POLL_SECONDS = 0.25
SETTLE_SECONDS = 1
"""How long a write's reply waits for its own worker, if that has a backlog."""
EMBEDDING_SECONDS = 5
"""How long the first poll, and so a start or a swap, waits for the edited items' vectors."""


class Following:
    def __init__(
        self, store: Store, settings: ServeSettings, engine: Engine, rereads: Mapping[str, Reread]
    ) -> None:
        """`rereads` are for the state that no version holds itself, by the name of its edit."""
        self._store, self._settings, self._rereads = store, settings, rereads
        self._engine, self.follower = engine, self._follower_of(engine)
        self._oldest_log_end = _oldest_log_end(settings)
        self._polling, self._is_wanted = asyncio.Lock(), asyncio.Event()
        self._next_poll_ended = asyncio.Event()
        self._texts = engine.recommender.registry.edited_texts
        self._embedding, self._is_started = BackgroundEmbedding(self._texts), False

    @property
    def feed_seconds(self) -> float:
        """How far back any of the bundle's versions would read the feed, with a day to spare."""
        fading = self._engine.recommender.live.memory_seconds
        return min(max(time.time() - self._oldest_log_end, 0), fading) + DAY

    async def pause(self) -> None:
        """Wait until the next poll is due."""
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._is_wanted.wait()

    async def poll(self) -> None:
        await self._read_feed()
        is_first, self._is_started = not self._is_started, True
        if is_first and self._texts.waiting:
            await self._embedding.go_on(EMBEDDING_SECONDS)
            await self._read_feed()
        await self._embedding.go_on()

    async def settle(self) -> None:
        """Wait for this worker to take up what it has just stored. Many callers share one poll."""
        self._is_wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                await self._next_poll_ended.wait()

    async def _read_feed(self) -> None:
        async with self._polling:
            self._is_wanted.clear()
            ended, self._next_poll_ended = self._next_poll_ended, asyncio.Event()
            try:
                await self.follower.poll()
            finally:
                ended.set()

    def _follower_of(self, engine: Engine) -> Follower:
        async def reread_items() -> None:
            edits = await item_edits.read_edits(self._store)
            await asyncio.to_thread(engine.edit, edits, are_all=True)

        async def apply_items(records: list[dict[str, Any]]) -> None:
            await asyncio.to_thread(lambda: engine.edit(item_edits.edits_in(records)))

        async def count(entries: Entries) -> None:
            await asyncio.to_thread(engine.count, entries)

        is_live = not self._settings.no_live
        return Follower(
            self._store,
            {**self._rereads, item_edits.EDIT: reread_items},
            on_events=count if is_live else None,
            appliers={item_edits.EDIT: apply_items},
            after=engine.counted_through if is_live else math.inf,
        )


def _oldest_log_end(settings: ServeSettings) -> float:
    bundle, ends = Bundle(settings.bundle), []
    for name in bundle.versions():
        with suppress(BundleError):
            ends.append(log_ends_at(bundle.peek(name).manifest))
    return min(ends, default=0)
