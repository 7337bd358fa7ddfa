"""Reads, checks, changes and tries slots, for the routes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from typing_extensions import TypedDict

from segue.errors import BundleError, InputError, RequestError
from segue.ranking.recommendation import Recommendation
from segue.ranking.slots import SlotDefinition, Slots
from segue_service.errors import Failure
from segue_service.inference.chores import Step
from segue_service.inference.pending import Pending, with_stored
from segue_service.inference.reload import Versions
from segue_service.inference.slot_checks import require_versions
from segue_service.stores.slots import KEPT_REVISIONS, Revision, StoredSlots, Written

Trial = Callable[[Pending], tuple[Recommendation, list[str]]]


class SlotState(TypedDict):
    name: str
    source: Literal["stored", "file", "deleted"]
    in_file: bool
    revision: int
    """0 if nothing has been stored under this name."""
    changed_at: float | None
    slot: dict[str, Any] | None
    mistakes: list[str]
    fault: str | None
    """Why the slot, or its experiment, is not in force on the worker that answers."""


class SlotEditor:
    def __init__(self, versions: Versions, stored: StoredSlots, settle: Step) -> None:
        """`settle` waits for this worker to take up all that has been stored."""
        self._versions, self._stored, self._settle = versions, stored, settle

    async def listed(self) -> list[SlotState]:
        await self._stored.reread()
        names = sorted({*self._stored.latest, *self._versions.file_slots.definitions})
        return await asyncio.to_thread(lambda: list(map(self._state, names)))

    async def read(self, name: str) -> SlotState:
        await self._stored.reread()
        return await asyncio.to_thread(self._state, name)

    async def revisions(self, name: str) -> list[Revision]:
        found = await self._stored.revisions(name)
        if not found and name not in self._versions.file_slots.definitions:
            raise no_such_slot(name)
        return found

    async def put(self, name: str, slot: Written | None, replaces: int | None) -> SlotState:
        """None deletes the stored slot, which puts the file's back in force."""
        versions = self._versions
        if slot is None:
            definition = versions.file_slots.definitions.get(name)
        else:
            definition = await self._loaded(name, slot)

        def check() -> None:
            others = versions.file_slots.definitions | versions.stored_slots
            others.pop(name, None)
            if definition:
                Slots([*others.values(), definition])
                versions.checks().mistakes(definition)
            if definition and slot is not None:
                versions.checks().require_known_items(definition)

        with _as_request_fault():
            await self._stored.write(name, slot, replaces, lambda: asyncio.to_thread(check))
        return await asyncio.to_thread(self._state, name)

    async def delete(self, name: str, replaces: int | None) -> SlotState:
        source = (await self.read(name))["source"]
        if source == "file":
            raise Failure(404, f"The slot {name!r} is only in the --slots file. Remove it there.")
        if source == "deleted":
            raise no_such_slot(name)
        return await self.put(name, None, replaces)

    async def restore(self, name: str, number: int, replaces: int | None) -> SlotState:
        """Store an earlier revision as the newest. Revision 0 is that of no stored slot."""
        kept = {own["revision"]: own["slot"] for own in await self.revisions(name)}
        if number and number not in kept:
            raise RequestError(
                f"to: {name!r} has no revision {number}. The last {KEPT_REVISIONS} are kept."
            )
        return await self.put(name, kept.get(number), replaces)

    async def trial(self, name: str, slot: Written | None, arm: str | None) -> Trial:
        """What answers a request with this slot, or else with the one of this name."""
        if slot is None and (slot := (await self.read(name))["slot"]) is None:
            raise no_such_slot(name)
        definition = await self._loaded(name, slot)
        if arm not in definition.arms:
            raise RequestError(f"arm: the slot has no arm {arm!r}.")
        engines, checks = self._versions.engines, self._versions.checks()

        def answer(pending: Pending) -> tuple[Recommendation, list[str]]:
            with _as_request_fault():
                mistakes = checks.mistakes(definition)
            request, user_id = pending.request, pending.user_id
            own = definition.arms[arm] if arm else Slots([definition]).find(name, user_id)
            recommender = engines.by_version.get(own.version or "", engines.live).recommender
            if user_id is not None:
                request = with_stored(request, pending.stored, recommender.live)
            job = recommender.resolver.job_of_request(recommender.resolver.plan(request, own))
            return recommender.run([job])[0], mistakes

        return answer

    async def _loaded(self, name: str, slot: Written) -> SlotDefinition:
        """The slot, parsed, with the versions that it names ready to check it against."""
        with _as_request_fault():
            definition = await asyncio.to_thread(SlotDefinition.parse, name, slot)
            Slots([definition])  # Refuses too many versions before any is loaded.
            await asyncio.to_thread(require_versions, definition, self._versions.bundle)
            for version in definition.versions:
                await self._versions.load_on_trial(version)
        await self._settle()  # It may name an item that was just put through another worker.
        return definition

    def _state(self, name: str) -> SlotState:
        versions, latest = self._versions, self._stored.latest.get(name)
        definition, mistakes = versions.file_slots.definitions.get(name), list[str]()
        state = SlotState(
            name=name,
            source="file" if definition else "deleted",
            in_file=definition is not None,
            revision=latest["revision"] if latest else 0,
            changed_at=latest["changed_at"] if latest else None,
            slot=dict(definition.written) if definition else None,
            mistakes=mistakes,
            fault=versions.in_force.faults.get(name),
        )
        if latest and latest["slot"] is not None:
            state["source"], state["slot"] = "stored", latest["slot"]
            definition = versions.stored_slots.get(name)
        with suppress(InputError):  # That is its fault.
            mistakes += versions.checks().mistakes(definition) if definition else ()
        return state


def no_such_slot(name: str) -> Failure:
    return Failure(404, f"There is no slot {name[:80]!r}. GET /slots lists them.")


@contextmanager
def _as_request_fault() -> Iterator[None]:
    try:
        yield
    except (InputError, BundleError) as error:
        raise RequestError(str(error)) from None
