"""Follows the bundle's `current` file, and the slots file.

Each worker does so itself, as no call reaches them all. Slots name models and columns, so a version
and its slots are checked together, and whichever change would break the pair is not taken up.
"""

import asyncio
import ctypes
import errno
import gc
import os
import platform
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from segue.bundle.opening import Bundle
from segue.data.visits import Question
from segue.errors import BundleError, InputError, SegueError
from segue.live.edits import ItemEdits
from segue.ranking.model_choice import POPULAR
from segue_service.inference.engine import Engine
from segue_service.inference.slots_file import SlotsFile
from segue_service.settings import ServeSettings
from segue_service.stores.client import edited_columns
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import Metrics

FIRST_RETRY_SECONDS = 2
LAST_RETRY_SECONDS = 60
"""A version that failed is tried again, ever less often, as its files may still be arriving."""
LAST_GOOD_FILE = "last-good"
"""What the workers serve: a version's name, and then the slots' text. A new worker joins them on
that, even if the bundle's `current` or the slots file is now broken."""

Step = Callable[[], Awaitable[None]]
HandOver = Callable[[Engine, Step, Step], Awaitable[None]]
"""Catches a version up with the feed, around the steps that set its slots and make it live."""


class Versions:
    def __init__(self, settings: ServeSettings, metrics: Metrics, shared: Path | None) -> None:
        self._settings, self._metrics = settings, metrics
        self._bundle = Bundle(settings.bundle)
        self._slots_file = SlotsFile(settings)
        self._last_good = shared and shared / LAST_GOOD_FILE
        last_good = b""
        if self._last_good and self._last_good.exists():
            last_good = self._last_good.read_bytes()
        last_version, _, self._slots_text = last_good.partition(b"\n")
        """The text of the slots that are in force."""
        self._unavailable: Iterable[str] = ()
        self._switching = threading.Lock()
        # Always the same thread, so that malloc gives a new version the memory of an old one.
        self._loader = ThreadPoolExecutor(1, "reload")
        self._failed: str | None = None
        self._retry_at = self._retry_seconds = 0.0
        self._has_garbage = False
        self._slots_file.read(self._slots_text)  # A bad file shows before the slow part.
        try:
            self._loader.submit(self._start, None).result()
        except Exception:
            if not last_version:
                raise
            self._loader.submit(self._start, last_version.decode()).result()
        self._announce()

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        """May be called from any thread."""
        with self._switching:
            self._unavailable = item_ids
            self.live.recommender.set_unavailable(item_ids)

    async def follow(self, hand_over: HandOver) -> None:
        """Take up any change, off the request path."""
        if self._settings.slots:
            await self._follow_slots()
        await self._follow_version(hand_over)

    async def _follow_slots(self) -> None:
        loop = asyncio.get_running_loop()
        if not await loop.run_in_executor(self._loader, self._slots_file.has_changed):
            return
        self._retry_at = 0  # A version that the old slots held back may suit these.
        try:
            await loop.run_in_executor(self._loader, self._set_slots, self.live)
        except InputError as error:
            self._metrics.slot_reloads["failed"].inc()
            message = "The slots file can't be used, so the old slots stay in force"
            logging.write("error", message, cause=str(error), pid=os.getpid())
        else:
            self._announce()
            self._metrics.slot_reloads["ok"].inc()
            logging.write("info", "Loaded the slots", pid=os.getpid())

    async def _follow_version(self, hand_over: HandOver) -> None:
        loop, wanted = asyncio.get_running_loop(), ""
        if self._has_garbage:
            self._has_garbage = False
            await loop.run_in_executor(self._loader, _free_memory)
        try:
            wanted = await loop.run_in_executor(self._loader, self._read_current)
            if wanted == self.live.version:
                self._failed = None
            elif self._is_due(wanted):
                self._has_garbage = True
                in_loader = partial(loop.run_in_executor, self._loader)
                engine = await in_loader(Engine, self._settings, wanted, self._metrics)
                prepare = partial(in_loader, self._give_slots, engine)
                await hand_over(engine, prepare, partial(in_loader, self._switch_to, engine))
                self._announce()
                self._metrics.reloads["ok"].inc()
                logging.write("info", "Switched version", version=wanted, pid=os.getpid())
        except Exception as error:
            if self._is_due(wanted):
                self._report(wanted, error)

    def _read_current(self) -> str:
        if (name := self._bundle.current()) is None:
            time.sleep(0.05)  # `cp` empties the file before it writes it.
            name = self._bundle.current()
        if name is None:
            raise BundleError(f"{self._bundle.path / 'current'} is missing or empty.")
        return name

    def _start(self, version: str | None) -> None:
        engine = Engine(self._settings, version, self._metrics)
        if self._settings.slots:  # They may name a column that only edits have.
            engine.edit(ItemEdits(edited_columns(self._settings)))
        self._give_slots(engine)
        self._switch_to(engine)

    def _give_slots(self, engine: Engine) -> None:
        try:
            self._set_slots(engine)
        except InputError:
            if not self._slots_text:
                raise
            self._set_slots(engine, self._slots_text)

    def _switch_to(self, engine: Engine) -> None:
        with self._switching:
            engine.recommender.set_unavailable(self._unavailable)
            self.live = engine

    def _set_slots(self, engine: Engine, text: bytes | None = None) -> None:
        slots, text = self._slots_file.read(text)
        engine.recommender.set_slots(slots)
        self._slots_text = text
        for mistake in engine.recommender.slot_mistakes:
            logging.write("warning", "A slot has a mistake", cause=mistake, pid=os.getpid())

    def _announce(self) -> None:
        """Tell the metrics, and any worker that starts later, what is now in force."""
        if self._last_good:
            draft = self._last_good.with_suffix(f".{os.getpid()}")
            with suppress(OSError):  # A full disk must not stop a switch.
                draft.write_bytes(self.live.version.encode() + b"\n" + self._slots_text)
                draft.replace(self._last_good)
        recommender = self.live.recommender
        created = recommender.manifest.created.timestamp()
        self._metrics.set_version(self.live.version, recommender.runtime.device, created)
        registry = recommender.registry
        self._metrics.declare_slot("", "", registry.scorers)
        for slot in recommender.slots:
            model, mode = slot.defaults.get("model"), slot.defaults.get("mode")
            keys = {POPULAR, *(registry.choose(model, mode, question) for question in Question)}
            self._metrics.declare_slot(slot.name or "", slot.arm or "", keys)

    def _is_due(self, version: str) -> bool:
        return version != self._failed or time.monotonic() >= self._retry_at

    def _report(self, version: str, error: Exception) -> None:
        doubled = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)
        self._retry_seconds = doubled if version == self._failed else FIRST_RETRY_SECONDS
        self._failed, self._retry_at = version, time.monotonic() + self._retry_seconds
        if _is_out_of_files(error):
            message = "Out of file descriptors, so no new version can load. Raise `ulimit -n`"
        else:
            self._metrics.reloads["failed"].inc()
            message = "A new version failed to load, so the old one goes on serving"
        cause = str(error) if isinstance(error, SegueError) else logging.trace(error)
        logging.write(
            "error", message, version=version[:80], serving=self.live.version, cause=cause
        )


def _is_out_of_files(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    return error is not None and _is_out_of_files(error.__cause__)


def _free_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        # Otherwise the process keeps the room that it needed for two versions at once.
        ctypes.CDLL(None).malloc_trim(0)
