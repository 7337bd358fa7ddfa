"""The experiments' results so far, from the journal, for a service that is running.

Reading a whole journal takes seconds of CPU and much memory. So a worker starts this module as a
process of low priority, and leaves what it prints in the store, for all workers to answer.
"""

import asyncio
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from segue.errors import SegueError
from segue_service.settings import ServeSettings, StoreSettings
from segue_service.stores.errors import StoreError
from segue_service.stores.store import Store, Writes
from segue_service.telemetry import logging

RESULTS = "results"
FRESH_SECONDS = 5
REST_FACTOR = 4
"""Results stand this many times as long as they took, so a console costs a fifth of a core."""
NICENESS = 10
"""It gets a tenth of a core that a worker is also using, so it ends even on a busy machine."""
MOST_SECONDS = 900
CLAIM_SECONDS = 15
"""The worker that is computing renews its claim, so that another takes over if it dies."""

State = dict[str, Any]
NONE_YET: State = {
    "experiments": {},
    "simulated": False,
    "error": None,
    "computed_at": None,
    "computing": False,
    "due_at": 0,
}


class ResultsSoFar:
    def __init__(self, store: Store, settings: ServeSettings) -> None:
        self._store, self._settings = store, settings
        self._task: asyncio.Task[None] | None = None

    async def read(self) -> State:
        """The last results, at once. If they are old and nobody is computing, start to."""
        if not self._settings.journal:
            return NONE_YET

        def claim(values: list[bytes | None]) -> tuple[Writes, tuple[State, bool]]:
            if (state := _state(values[0]))["due_at"] > time.time():
                return Writes(), (state, False)
            state |= _claim()
            return Writes({RESULTS: orjson.dumps(state)}), (state, True)

        state, is_mine = await self._store.update([RESULTS], claim)
        if is_mine and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._compute())
        return state

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _compute(self) -> None:
        started = time.time()
        try:
            # The export holds users' events, so it lasts no longer than the process.
            with tempfile.TemporaryDirectory(prefix="segue-results-") as folder:
                async with asyncio.timeout(MOST_SECONDS):
                    found = await self._run_process(folder)
        except Exception as error:
            logging.write("error", "The results so far failed", traceback=logging.trace(error))
            found = {"error": "They could not be computed here. Run `segue results` on an export."}
        now = time.time()
        due_at = now + max(FRESH_SECONDS, REST_FACTOR * (now - started))
        await self._note({"computed_at": now, "computing": False, "due_at": due_at, **found})

    async def _run_process(self, folder: str) -> State:
        variables = self._settings.as_variables() | {"POLARS_MAX_THREADS": "1"}
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__, folder),
            env=os.environ | variables,
            stdout=pipe,
            stderr=pipe,
        )
        output = asyncio.create_task(process.communicate())
        try:
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, process.pid, NICENESS)
            while not (await asyncio.wait([output], timeout=CLAIM_SECONDS / 3))[0]:
                await self._note(_claim())
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            printed, errors = await output
        if process.returncode:
            raise ChildProcessError(f"{process.returncode}: {errors[-2_000:]!r}")
        found: State = orjson.loads(printed)
        return found

    async def _note(self, fields: State) -> None:
        def change(values: list[bytes | None]) -> tuple[Writes, None]:
            return Writes({RESULTS: orjson.dumps(_state(values[0]) | fields)}), None

        with suppress(StoreError):  # The claim runs out, and the next call starts again.
            await self._store.update([RESULTS], change)


def _state(value: bytes | None) -> State:
    return NONE_YET | orjson.loads(value or b"{}")


def _claim() -> State:
    return {"computing": True, "due_at": time.time() + CLAIM_SECONDS}


async def _results(folder: Path) -> State:
    from segue.bundle.opening import Bundle
    from segue_service.journal import export, results
    from segue_service.journal.folder import Meanings
    from segue_service.stores import opened_store

    settings = StoreSettings()
    try:
        meanings = Meanings.from_options(Bundle(settings.bundle).peek().manifest.reading)
        async with opened_store(settings) as store:
            await export.export(store, folder, meanings)
        found = results.results(folder, results.Question())
    except SegueError as error:
        return {"error": str(error)}
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # The worker may have been killed meanwhile.
    return {"experiments": found["experiments"], "simulated": found["simulated"], "error": None}


if __name__ == "__main__":
    so_far = asyncio.run(_results(Path(sys.argv[1])))
    sys.stdout.buffer.write(orjson.dumps(so_far, option=orjson.OPT_SERIALIZE_NUMPY))
