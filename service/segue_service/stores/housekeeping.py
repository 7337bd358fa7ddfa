"""What each worker does to the store in the background. Many may do it at once."""

import asyncio
import math
import time

import orjson

from segue_service.settings import StoreSettings
from segue_service.stores.default_folder import note_versions
from segue_service.stores.erasures import Erasures
from segue_service.stores.feed import trim_feed
from segue_service.stores.store import Store, StoreError, Writes
from segue_service.telemetry import logging

STEP_SECONDS = 1
HURRY_SECONDS = 1
"""How long one step may sweep while the keys don't yet follow `--history-days`."""
SWEPT_WITH = "history-days"
"""The setting with which every key was last swept. Segue 0.1 and 0.2 wrote none."""


class Housekeeping:
    def __init__(self, store: Store, settings: StoreSettings) -> None:
        self._store, self._settings, self._erasures = store, settings, Erasures(store)
        self.store_bytes = 0
        self._due_at = 0.0
        self._is_failing = False

    async def step(self, feed_seconds: float = math.inf) -> None:
        """Call it at the start, and then often. It does nothing until a step is due.

        `feed_seconds` is how long the feed keeps an entry.
        """
        if time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + STEP_SECONDS
        if not (self._settings.redis_url or self._settings.state_dir):
            await asyncio.to_thread(note_versions, self._settings.bundle)
        try:
            self.store_bytes, capacity = await self._store.size()
            await trim_feed(self._store, feed_seconds, capacity)
            await self._erasures.reseal()
            await self._sweep()
            self._is_failing = False
        except StoreError as error:
            if not self._is_failing:
                logging.write("warning", "The store can't be trimmed or swept", cause=str(error))
            self._is_failing = True

    async def _sweep(self) -> None:
        """Go round the keys slowly, but hurry after an upgrade or a change of setting."""
        lifetime = self._settings.history_seconds
        setting = orjson.dumps(self._settings.history_days)
        is_settled = await self._store.read([SWEPT_WITH]) == [setting]
        stop_at = time.monotonic() + HURRY_SECONDS
        while True:
            swept = await self._store.sweep(lifetime)
            is_upgraded = await self._erasures.upgrade(swept.marked, lifetime)
            if is_settled:
                return
            if swept.is_done and is_upgraded:
                await self._store.update([], lambda _: (Writes({SWEPT_WITH: setting}), None))
                return
            if time.monotonic() > stop_at:
                return
            await asyncio.sleep(0.002)  # Lets other workers write.
