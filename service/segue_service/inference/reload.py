"""Follows the bundle's `current` file and the slots, and loads the versions that they name.

Each worker does so itself, as no call reaches them all. Slots name models and columns, so a version
and its slots are checked together, and whichever change would break the pair is not taken up.
"""

import asyncio
import ctypes
import errno
import gc
import math
import os
import platform
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from segue.bundle.lineage import in_experiments, note_experiments
from segue.bundle.opening import Bundle
from segue.data.visits import Question
from segue.errors import BundleError, InputError, SegueError
from segue.live.edits import ItemEdits
from segue.ranking.model_choice import POPULAR
from segue.ranking.slots import MAX_VERSIONS, SlotDefinition, Slots
from segue_service.inference.engine import Engine
from segue_service.inference.engines import Engines, Followings
from segue_service.inference.slot_checks import InForce, SlotChecks
from segue_service.inference.slots_file import SlotsFile
from segue_service.settings import ServeSettings
from segue_service.stores.client import edited_columns
from segue_service.stores.slots import Latest
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import Metrics

Result = TypeVar("Result")

FIRST_RETRY_SECONDS = 2
LAST_RETRY_SECONDS = 60
"""A version that failed is tried again, ever less often, as its files may still be arriving."""
LAST_GOOD_FILE = "last-good"
"""What the workers serve: a version's name, and then the slots' text. A new worker joins them on
that, even if the bundle's `current` or the slots file is now broken."""
TRIAL_SECONDS = 30
"""How long a version stays loaded for a slot that is being tried or saved."""


class Retry(NamedTuple):
    at: float
    seconds: float


class Versions:
    def __init__(self, settings: ServeSettings, metrics: Metrics, shared: Path | None) -> None:
        self._settings, self._metrics = settings, metrics
        self.bundle = Bundle(settings.bundle)
        self._slots_file = SlotsFile(settings)
        self._last_good = shared and shared / LAST_GOOD_FILE
        last_good = b""
        if self._last_good and self._last_good.exists():
            last_good = self._last_good.read_bytes()
        last_version, _, self._slots_text = last_good.partition(b"\n")
        """The text of the file's slots that are in force."""
        self.file_slots, self.stored_slots = Slots(), dict[str, SlotDefinition]()
        self._unreadable: dict[str, str] = {}
        """Why each stored slot that this release can't parse is left out."""
        self.in_force = InForce(Slots(), {}, set())
        self._unavailable: Iterable[str] = ()
        self._switching = threading.RLock()
        # Always the same thread, so that malloc gives a new version the memory of an old one.
        self._loader = ThreadPoolExecutor(1, "reload")
        self._retries: dict[str, Retry] = {}
        self._on_trial: dict[str, float] = {}
        self._noted: set[str] | None = None
        self._has_garbage = False
        self._slots_file.read(self._slots_text)  # A bad file shows before the slow part.
        try:
            self._loader.submit(self._start, None).result()
        except Exception:
            if not last_version:
                raise
            self._loader.submit(self._start, last_version.decode()).result()

    @property
    def live(self) -> Engine:
        return self.engines.live

    def open(self, followings: Followings) -> None:
        """Start on a new event loop, with only the live version."""
        self._followings, self._loading = followings, asyncio.Lock()
        self._arrange(Engines(self.live, {self.live.version: self.live}))

    def checks(self, live: Engine | None = None) -> SlotChecks:
        engines = self.engines.by_version.items()
        by_version = {name: engine.recommender for name, engine in engines}
        return SlotChecks((live or self.live).recommender, by_version, self._settings.journal)

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        """May be called from any thread."""
        with self._switching:
            self._unavailable = item_ids
            for engine in self.engines.by_version.values():
                engine.recommender.set_unavailable(item_ids)

    def set_stored_slots(self, latest: Latest) -> None:
        """May be called from any thread."""
        stored, unreadable = {}, {}
        for name, revision in latest.items():
            known, written = self.stored_slots.get(name), revision["slot"]
            try:
                if known and repr(known.written) == repr(written):  # As 1 == True.
                    stored[name] = known
                elif written is not None:
                    stored[name] = SlotDefinition.parse(name, written)
            except InputError as error:
                unreadable[name] = str(error)
        with self._switching:
            self.stored_slots, self._unreadable = stored, unreadable
            self._arrange()

    async def follow(self, knows_stored_slots: bool) -> None:
        """Take up any change, off the request path."""
        if self._has_garbage:
            self._has_garbage = False
            await self._in_loader(_free_memory)
        if self._settings.slots:
            await self._follow_slots_file()
        if knows_stored_slots:
            await self._in_loader(self._note_experiments)
        await self._follow_current()
        await self.follow_arms()

    async def follow_arms(self) -> None:
        """Load the versions that arms name, and drop those that nothing needs."""
        async with self._loading:
            await self._unload()
            for name in filter(self._is_due, self.in_force.versions):
                try:
                    await self._load(name)
                except Exception as error:
                    self._report(name, error, "An arm's version failed to load")
        if self.in_force.faults:  # An edit may have added the column that a slot lacked.
            await asyncio.to_thread(self._arrange)

    async def load_on_trial(self, name: str) -> None:
        """Hold a version for a while, although no arm that is in force may name it."""
        async with self._loading:
            self._on_trial.pop(name, None)
            self._on_trial = dict([*self._on_trial.items(), (name, math.inf)][-MAX_VERSIONS:])
            try:
                await self._unload()
                await self._load(name)
            finally:
                self._on_trial[name] = time.monotonic() + TRIAL_SECONDS

    async def _follow_slots_file(self) -> None:
        if not await self._in_loader(self._slots_file.has_changed):
            return
        self._retries.clear()  # A version that the old slots held back may suit these.
        try:
            await self._in_loader(self._serve, self.live)
        except InputError as error:
            self._metrics.slot_reloads["failed"].inc()
            message = "The slots file can't be used, so the old slots stay in force"
            logging.write("error", message, cause=str(error), pid=os.getpid())
        else:
            self._metrics.slot_reloads["ok"].inc()
            logging.write("info", "Loaded the slots", pid=os.getpid())

    async def _follow_current(self) -> None:
        wanted = ""
        try:
            wanted = await self._in_loader(self._read_current)
            if wanted == self.live.version:
                self._retries.pop(wanted, None)
            elif self._is_due(wanted):
                async with self._loading:
                    engine = await self._load(wanted)
                    # So that it has all that the old version has had.
                    await self._followings.of[engine].poll()
                    await self._in_loader(self._switch_to, engine)
                self._metrics.reloads["ok"].inc()
                logging.write("info", "Switched version", version=wanted, pid=os.getpid())
        except Exception as error:
            if self._is_due(wanted):
                message = "A new version failed to load, so the old one goes on serving"
                self._report(wanted, error, message)

    async def _load(self, name: str) -> Engine:
        if engine := self.engines.by_version.get(name):
            return engine
        self._has_garbage = True
        engine = await self._in_loader(Engine, self._settings, name, self._metrics)
        await self._followings.start(engine)
        await self._in_loader(self._add, engine)
        return engine

    async def _unload(self) -> None:
        live, loaded, now = *self.engines, time.monotonic()
        on_trial = (name for name, until in self._on_trial.items() if until > now)
        if unneeded := loaded.keys() - {live.version, *self.in_force.versions, *on_trial}:
            kept = {name: engine for name, engine in loaded.items() if name not in unneeded}
            await self._in_loader(self._arrange, Engines(live, kept))
            for name in unneeded:
                self._followings.stop(loaded[name])
            self._has_garbage = True

    async def _in_loader(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._loader, work, *arguments)

    def _read_current(self) -> str:
        if (name := self.bundle.current()) is None:
            time.sleep(0.05)  # `cp` empties the file before it writes it.
            name = self.bundle.current()
        if name is None:
            raise BundleError(f"{self.bundle.path / 'current'} is missing or empty.")
        return name

    def _start(self, version: str | None) -> None:
        engine = Engine(self._settings, version, self._metrics)
        if self._settings.slots:  # They may name a column that only edits have.
            engine.edit(ItemEdits(edited_columns(self._settings)))
        self.engines = Engines(engine, {engine.version: engine})
        self._switch_to(engine)

    def _add(self, engine: Engine) -> None:
        with self._switching:
            engine.recommender.set_unavailable(self._unavailable)
            self._arrange(Engines(self.live, {**self.engines.by_version, engine.version: engine}))

    def _switch_to(self, engine: Engine) -> None:
        try:
            self._serve(engine)
        except InputError:
            if not self._slots_text:
                raise
            self._serve(engine, self._slots_text)

    def _serve(self, engine: Engine, slots_text: bytes | None = None) -> None:
        """Make a version live with the file's slots, unless that breaks a slot that is in force."""
        file, text = self._slots_file.read(slots_text)
        with self._switching:
            faults, checks = self.in_force.faults, self.checks(engine)
            stored = [own for name, own in self.stored_slots.items() if name not in faults]
            for definition in Slots([*file.definitions.values(), *stored]).definitions.values():
                checks.require(definition)
            self.file_slots, self._slots_text = file, text
            self._arrange(Engines(engine, self.engines.by_version))
            self._announce()

    def _arrange(self, engines: Engines | None = None) -> None:
        """Serve these versions, with whichever slots they can answer."""
        with self._switching:
            live, loaded = engines = engines or self.engines
            by_version = {name: engine.recommender for name, engine in loaded.items()}
            checks = SlotChecks(live.recommender, by_version, self._settings.journal)
            in_force = checks.in_force(self.file_slots, self.stored_slots)
            in_force.faults.update(self._unreadable)
            for recommender in by_version.values():
                recommender.slots = in_force.slots
            before, self.in_force, self.engines = self.in_force, in_force, engines
            self._metrics.slot_faults.set(len(in_force.faults))
            for name, fault in in_force.faults.items() - before.faults.items():
                logging.write("warning", "A slot is not in force", slot=name, cause=fault)
            for slot in in_force.slots:
                registry = by_version.get(slot.version or "", live.recommender).registry
                model, mode = slot.defaults.get("model"), slot.defaults.get("mode")
                keys = {POPULAR, *(registry.choose(model, mode, question) for question in Question)}
                self._metrics.declare_slot(slot.name or "", slot.arm or "", keys)

    def _announce(self) -> None:
        """Tell the metrics, and any worker that starts later, what is now live."""
        if self._last_good:
            draft = self._last_good.with_suffix(f".{os.getpid()}")
            with suppress(OSError):  # A full disk must not stop a switch.
                draft.write_bytes(self.live.version.encode() + b"\n" + self._slots_text)
                draft.replace(self._last_good)
        recommender = self.live.recommender
        created = recommender.manifest.created.timestamp()
        self._metrics.set_version(self.live.version, recommender.runtime.device, created)
        self._metrics.declare_slot("", "", recommender.registry.scorers)

    def _note_experiments(self) -> None:
        """Tell pruning what the arms name. Another service's versions stay noted."""
        named = self.in_force.versions
        if named or self._noted != named:
            with suppress(OSError):  # In a read-only bundle, training asks the store instead.
                others = set() if self._noted is None else in_experiments(self.bundle) - self._noted
                note_experiments(self.bundle, named | others)
            self._noted = named

    def _is_due(self, version: str) -> bool:
        return version not in self._retries or time.monotonic() >= self._retries[version].at

    def _report(self, version: str, error: Exception, message: str) -> None:
        last = self._retries.get(version)
        seconds = min(2 * last.seconds, LAST_RETRY_SECONDS) if last else FIRST_RETRY_SECONDS
        self._retries[version] = Retry(time.monotonic() + seconds, seconds)
        if _is_out_of_files(error):
            message = "Out of file descriptors, so no new version can load. Raise `ulimit -n`"
        else:
            self._metrics.reloads["failed"].inc()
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
