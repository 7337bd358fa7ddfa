"""The slots that were put over HTTP, and each one's earlier revisions. They never expire."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from typing_extensions import TypedDict

from segue.errors import RequestError
from segue.ranking.slots import MAX_FILE_BYTES, MAX_SLOTS
from segue_service.errors import Failure
from segue_service.stores.feed import edit_line
from segue_service.stores.store import Store, StoreError, Writes

EDIT = "slots"
"""The name of a change's record in the feed."""
LATEST = "slots"
"""Each name's latest `Revision`, as one JSON object, in order of change."""
KEPT_REVISIONS = 50
KEPT_DELETED = 200
"""So many deleted slots can be restored. An older one is forgotten, with its revisions."""
MAX_SLOT_BYTES = 256 << 10

Written = Mapping[str, Any]
"""A slot as JSON."""


class Revision(TypedDict):
    revision: int
    changed_at: float
    slot: dict[str, Any] | None
    """None for a deletion."""


Latest = dict[str, Revision]


async def read_slots(store: Store) -> Latest:
    return _decoded((await store.read([LATEST]))[0])


class StoredSlots:
    def __init__(self, store: Store, apply: Callable[[Latest], None]) -> None:
        """`apply` is called in a thread, with all of them, whenever one has changed."""
        self._store, self._apply = store, apply
        self._applied: bytes | None = None
        self._rereading = asyncio.Lock()
        self.latest: Latest = {}
        self.is_known = False
        """False until the store has answered once."""

    async def reread(self) -> None:
        """Take up any change."""
        async with self._rereading:
            [value] = await self._store.read([LATEST])
            if value != self._applied:
                latest = _decoded(value)
                await asyncio.to_thread(self._apply, latest)
                self._applied, self.latest = value, latest
            self.is_known = True

    async def revisions(self, name: str) -> list[Revision]:
        """Newest first."""
        await self.reread()
        values = await self._store.read(_kept_keys(name, _number(self.latest, name)))
        return await asyncio.to_thread(lambda: [orjson.loads(own) for own in values if own])

    async def write(
        self,
        name: str,
        slot: Written | None,
        replaces: int | None,
        check: Callable[[], Awaitable[None]],
    ) -> None:
        """Store a new revision, or a deletion. To repeat a write changes nothing.

        `replaces` is the revision that the editor has seen, or 0 if they saw no stored slot.
        `check` runs once this worker has all the other slots as they will stand beside this one.
        """
        if len(_encoded(slot)) > MAX_SLOT_BYTES:
            raise RequestError(f"slots.{name}: is over {MAX_SLOT_BYTES:,} bytes.")
        while True:
            await self.reread()
            before, latest = self._applied, self.latest
            stored, number = latest[name]["slot"] if name in latest else None, _number(latest, name)
            if _encoded(slot) == _encoded(stored):
                return
            if replaces not in (None, number, 0 if stored is None else number):
                raise Failure(
                    409,
                    f"The slot {name!r} is at revision {number}, and this change was made to "
                    f"revision {replaces}. Read it again, and redo the change.",
                    "conflict",
                )
            writes = _writes(latest, name, slot)
            await check()
            if await self._store.update([LATEST], partial(_if_still, before, writes)):
                break
        with suppress(StoreError):  # The change is stored, and the feed will bring it back.
            await self.reread()


def _writes(latest: Latest, name: str, slot: Written | None) -> Writes:
    number = _number(latest, name) + 1
    written = None if slot is None else dict(slot)
    revision = Revision(revision=number, changed_at=time.time(), slot=written)
    latest = {other: own for other, own in latest.items() if other != name} | {name: revision}
    deleted = [other for other, own in latest.items() if own["slot"] is None]
    if len(latest) - len(deleted) > MAX_SLOTS:
        raise RequestError(f"slots: at most {MAX_SLOTS} can be stored. Delete one first.")
    gone = [_revision_key(name, number - KEPT_REVISIONS)] if number > KEPT_REVISIONS else []
    for other in deleted[:-KEPT_DELETED]:
        gone += _kept_keys(other, latest.pop(other)["revision"])
    value = _encoded(latest)
    if slot is not None and len(value) > MAX_FILE_BYTES:
        raise RequestError(f"slots: together they would be over {MAX_FILE_BYTES:,} bytes.")
    values = dict.fromkeys(gone) | {LATEST: value, _revision_key(name, number): _encoded(revision)}
    return Writes(values, feed=[edit_line(EDIT)])


def _if_still(
    before: bytes | None, writes: Writes, values: list[bytes | None]
) -> tuple[Writes, bool]:
    """Write, unless another worker has changed a slot since `before`."""
    return (writes, True) if values[0] == before else (Writes(), False)


def _number(latest: Latest, name: str) -> int:
    return latest[name]["revision"] if name in latest else 0


def _revision_key(name: str, number: int) -> str:
    return f"slot:{name}:{number}"


def _kept_keys(name: str, newest: int) -> list[str]:
    return [_revision_key(name, n) for n in range(newest, max(newest - KEPT_REVISIONS, 0), -1)]


def _encoded(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        raise RequestError(f"body: can't be stored. {error}.") from None


def _decoded(value: bytes | None) -> Latest:
    latest: Latest = orjson.loads(value or b"{}")
    return latest
