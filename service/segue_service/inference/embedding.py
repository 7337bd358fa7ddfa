"""Gives new and retitled items their vectors in a thread, and makes way for requests."""

import asyncio
import time

from segue.embedding.edited import EditedTexts
from segue_service.telemetry import logging

LEASE_SECONDS = 1
"""The work stops this long after it was last asked for, as when its version is swapped out."""
MAKES_WAY = 4
"""After each chunk it rests for this many times the CPU time that other threads took meanwhile."""
LONGEST_REST_SECONDS = 1
RETRY_SECONDS = 60


class BackgroundEmbedding:
    def __init__(self, texts: EditedTexts) -> None:
        self._texts, self._until, self._retry_at = texts, 0.0, 0.0
        self._work: asyncio.Future[None] | None = None

    async def go_on(self, wait_seconds: float = 0) -> None:
        """Call it several times a second. It can wait a while for the work to end."""
        now = time.monotonic()
        self._until = now + wait_seconds + LEASE_SECONDS
        if self._texts.waiting and now >= self._retry_at and (not self._work or self._work.done()):
            self._work = asyncio.get_running_loop().run_in_executor(None, self._embed)
        if self._work and wait_seconds:
            await asyncio.wait([self._work], timeout=wait_seconds)

    def _embed(self) -> None:
        try:
            while self._texts.waiting and time.monotonic() < self._until:
                before = _others_cpu_seconds()
                self._texts.embed_some()
                rest = MAKES_WAY * max(_others_cpu_seconds() - before, 0)
                time.sleep(min(rest, LONGEST_REST_SECONDS) if self._texts.waiting else 0)
        except Exception as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            logging.write("error", "Items could not be embedded", traceback=logging.trace(error))


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()
