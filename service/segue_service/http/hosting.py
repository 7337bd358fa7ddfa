"""Keeps the service running on one event loop, however its app is hosted.

The batcher, the store's connections and the background tasks all belong to one loop. That is the
loop of the app's lifespan. But a parent app doesn't run a mounted app's lifespan, and `TestClient`
without `with` starts a new loop for each request. So a call that finds the service not running
starts it on a loop in a thread of its own, and calls from other loops are handed over.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from segue_service.inference.service import Service

Result = TypeVar("Result")
Work = Coroutine[Any, Any, Result]
STOP_SECONDS = 10


def on_loop(loop: asyncio.AbstractEventLoop, work: Work[Result]) -> Awaitable[Result]:
    if asyncio.get_running_loop() is loop:
        return work
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


class ServiceLoop:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._started: Future[asyncio.AbstractEventLoop] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: tuple[threading.Thread, Future[None]] | None = None

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        started, is_new = self._claim()
        if is_new:
            async with self._running(started):
                yield
        else:
            yield
            await asyncio.to_thread(self.stop_thread)

    @property
    def is_in_thread(self) -> bool:
        return self._thread is not None

    def run(self, here: asyncio.AbstractEventLoop, work: Work[Result]) -> Awaitable[Result]:
        """Run work on the service's loop. `here` is the caller's."""
        return work if here is self._loop else self._hand_over(work)

    async def _hand_over(self, work: Work[Result]) -> Result:
        started, is_new = self._claim()
        if is_new:
            self._start_thread(started)
        try:
            loop = started.result() if started.done() else await asyncio.wrap_future(started)
        except BaseException:
            work.close()
            raise
        return await on_loop(loop, work)

    def stop_thread(self) -> None:
        if self._thread:
            (thread, stopping), self._thread = self._thread, None
            stopping.set_result(None)
            if thread is not threading.current_thread():
                thread.join(STOP_SECONDS)

    def _claim(self) -> tuple[Future[asyncio.AbstractEventLoop], bool]:
        """The service's loop once it runs, and whether it is for this caller to start it."""
        with self._lock:
            if self._started:
                return self._started, False
            self._started = Future()
            self._started.set_running_or_notify_cancel()  # No waiter can then cancel it.
            return self._started, True

    def _start_thread(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        stopping: Future[None] = Future()

        async def main() -> None:
            async with self._running(started):
                await asyncio.wrap_future(stopping)

        thread = threading.Thread(target=asyncio.run, args=[main()], name="segue", daemon=True)
        self._thread = thread, stopping
        thread.start()

    @asynccontextmanager
    async def _running(self, started: Future[asyncio.AbstractEventLoop]) -> AsyncIterator[None]:
        try:
            async with self._service.running():
                self._loop = asyncio.get_running_loop()
                started.set_result(self._loop)
                yield
        except Exception as error:
            if not started.done():
                started.set_exception(error)
            raise
        finally:
            self._loop = self._started = None
