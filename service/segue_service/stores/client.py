"""How commands and Python programs consult the service's store, with no event loop of their own."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from segue.data.event_log import EventLog
from segue.errors import InputError
from segue.live.edits import ItemEdits, Kind
from segue.ranking.slots import SlotDefinition, Slots
from segue_service.settings import StoreSettings
from segue_service.stores import opened_store
from segue_service.stores.activity import read_workers
from segue_service.stores.availability import read_unavailable
from segue_service.stores.default_folder import existing_state_dir
from segue_service.stores.erasures import Erasures, last_erasure, without_erased
from segue_service.stores.errors import StoreError, UnusableStoreError
from segue_service.stores.item_edits import read_edits, read_kinds
from segue_service.stores.slots import read_slots
from segue_service.stores.sqlite import FILE
from segue_service.stores.store import Result, Store


class StoreClient:
    """The store that `segue serve` would open with these flags and the `SEGUE_*` variables.

    A bundle that has never been served has no store: nobody is erased, and nothing is unavailable.
    A copy that has never been served consults the store of the bundle that it was copied from.
    """

    def __init__(
        self,
        bundle: str | Path,
        state_dir: str | Path | None = None,
        redis_url: str | None = None,
        redis_prefix: str | None = None,
    ) -> None:
        flags = {"state_dir": state_dir, "redis_url": redis_url, "redis_prefix": redis_prefix}
        given = {name: value for name, value in flags.items() if value is not None}
        self._settings = StoreSettings(bundle=bundle, **given)

    def without_erased(self, log: EventLog) -> EventLog:
        """The log without the events from before their user's erasure."""
        kept = self.run(lambda store: without_erased(store, log))
        if kept is None:
            return log
        if len(log.items) and not len(kept.items):
            raise InputError("Every event of the log is of a user who has been erased.")
        return kept

    def last_erasure(self) -> float | None:
        """When someone was last erased, in Unix seconds. None if nobody ever was."""
        return self.run(last_erasure)

    def unavailable_items(self) -> list[str]:
        items = self.run(read_unavailable)
        return [] if items is None else items.to_list()

    def item_edits(self) -> ItemEdits:
        return self.run(read_edits) or ItemEdits()

    def slots(self, file: str | Path | None = None) -> Slots:
        """The slots of a file, if one is given, overridden by those that are stored."""
        of_file = Slots.load(file).definitions.values() if file else ()
        stored = [
            SlotDefinition.parse(name, latest["slot"])
            for name, latest in (self.run(read_slots) or {}).items()
            if latest["slot"] is not None
        ]
        return Slots([*of_file, *stored])

    def arm_versions(self) -> set[str]:
        """The versions that arms name, in stored slots or in the service's slots file."""
        workers = (self.run(read_workers) or {}).values()
        return self.slots().versions.union(*(worker["arm_versions"] for worker in workers))

    def run(self, work: Callable[[Store], Awaitable[Result]]) -> Result | None:
        """Run `work` on the store. None if no store was named and the bundle has no default one."""
        settings = self._settings
        if not settings.redis_url:
            folder = settings.state_dir or existing_state_dir(settings.bundle)
            if folder is None:
                return None
            if not (folder / FILE).exists():
                # Opening it would make an empty store, in which nobody has been erased.
                raise InputError(
                    f"--state-dir {folder} holds no store. Give the service's --state-dir."
                )
            settings = settings.model_copy(update={"state_dir": folder})
        return _run(settings, work)


def check_store(settings: StoreSettings) -> None:
    """Refuse a store that can never work with these settings. One that is only down passes."""

    async def check(store: Store) -> None:
        try:
            await Erasures(store).read_key()
        except UnusableStoreError:
            raise
        except StoreError:
            pass

    _run(settings, check)


def edited_columns(settings: StoreSettings) -> dict[str, Kind]:
    """None, if the store is down."""
    with suppress(StoreError):
        return _run(settings, read_kinds)
    return {}


def _run(settings: StoreSettings, work: Callable[[Store], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        async with opened_store(settings) as store:
            return await work(store)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # As in a notebook, whose own thread can't run a second loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()
    return asyncio.run(run())
