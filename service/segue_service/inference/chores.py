"""Runs a worker's background tasks."""

import asyncio
import threading
from collections.abc import Awaitable, Callable

from segue_service.telemetry import logging

CHORE_SECONDS = 0.25

Step = Callable[[], Awaitable[None]]


async def repeat(chore: Step, pause: Step | None = None) -> None:
    """Until it is cancelled. A failure is logged, and the chore goes on."""
    failure = None
    while True:
        await (pause() if pause else asyncio.sleep(CHORE_SECONDS))
        # An exiting program's thread pools take no more work. A chore that fails for that reason
        # is no fault, so a failure is reported only if the program is still running a moment later.
        if not threading.main_thread().is_alive():
            return
        if failure:
            logging.write("error", "A background task failed", traceback=failure)
        try:
            await chore()
            failure = None
        except Exception as error:
            failure = logging.trace(error)
