"""Checks slots against the versions that would answer them, and settles which are in force."""

import os
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from segue.bundle.opening import Bundle
from segue.errors import InputError, RequestError
from segue.ranking.recommender import Recommender
from segue.ranking.slots import Slot, SlotDefinition, Slots
from segue_service.telemetry import logging

NEEDS_JOURNAL = "max_shown: needs `segue serve --journal`."

_passed: WeakKeyDictionary[SlotDefinition, set[tuple[str | None, str]]] = WeakKeyDictionary()
"""Each arm with a version that it suits, so that a change to one slot checks only that one."""


class InForce(NamedTuple):
    slots: Slots
    faults: dict[str, str]
    """By name: why a stored slot is left out, or why a slot runs without its experiment."""
    versions: set[str]
    """Those that arms name, whether or not they are loaded."""


def require_versions(definition: SlotDefinition, bundle: Bundle) -> None:
    """Raises `InputError` if an arm names a version that the bundle lacks."""
    for slot in definition.arms.values():
        if slot.version and slot.version not in (versions := bundle.versions()):
            raise InputError(
                f"{definition.place(slot.arm)}: version: the bundle has no {slot.version!r}. "
                f"Its newest are: {', '.join(versions[-5:])}."
            )


class SlotChecks:
    def __init__(
        self, live: Recommender, by_version: Mapping[str, Recommender], has_journal: bool
    ) -> None:
        self._live, self._by_version, self._has_journal = live, by_version, has_journal

    def mistakes(self, definition: SlotDefinition) -> list[str]:
        """Its rules that do nothing. Raises `InputError` if it can't be answered at all.

        An arm whose version is not loaded is passed over.
        """
        found: dict[str, str] = {}
        for slot, recommender in self._answering(definition):
            for mistake in self._mistakes(definition, slot, recommender):
                # An arm has its slot's mistakes too, which are named once.
                found.setdefault(mistake, f"{definition.place(slot.arm)}: {mistake}")
        return list(found.values())

    def require_known_items(self, definition: SlotDefinition) -> None:
        """Raises `InputError` if a pin or a boost names an item that the catalog lacks."""
        for slot, recommender in self._answering(definition):
            pinned = [pin.item_id for pin in slot.defaults.get("pin", ())]
            boosted = [id_ for own in slot.defaults.get("boost", ()) for id_ in own.items or ()]
            for rule, ids in (("pin", pinned), ("boost", boosted)):
                if len(unknown := (recommender.catalog.lookup(ids) < 0).nonzero()[0]):
                    named = ", ".join(repr(ids[at]) for at in unknown[:5])
                    raise InputError(
                        f"{definition.place(slot.arm)}: {rule}: the catalog has no item {named}. "
                        "Check the ID, or add the item with PUT /items first."
                    )

    def require(self, definition: SlotDefinition, of_version: str | None = None) -> None:
        """Raises `InputError` unless this version, or the live one, can answer its arms."""
        recommender = self._by_version.get(of_version) if of_version else self._live
        if recommender is None:
            raise InputError(f"{definition.place()}: version {of_version} is not loaded.")
        passed, new = _passed.setdefault(definition, set()), dict[str, str]()
        for slot in definition.arms.values():
            key = slot.arm, recommender.manifest.version
            if slot.version == of_version and key not in passed:
                for mistake in self._mistakes(definition, slot, recommender):
                    new.setdefault(mistake, f"{definition.place(slot.arm)}: {mistake}")
                passed.add(key)
        for mistake in new.values():
            logging.write("warning", "A slot has a mistake", cause=mistake, pid=os.getpid())

    def in_force(self, file: Slots, stored: Mapping[str, SlotDefinition]) -> InForce:
        """A stored slot overrides the file's, unless it can't be answered.

        An experiment waits until all its versions can answer, so that no arm is credited with
        another version's lists, or starts later than the rest.
        """
        faults, slots = dict[str, str](), Slots()
        for name in (*(name for name in file.definitions if name not in stored), *stored):
            for choice in filter(None, (stored.get(name), file.definitions.get(name))):
                try:
                    self.require(choice)
                    slots = Slots([*slots.definitions.values(), choice])
                    break
                except InputError as error:
                    faults.setdefault(name, str(error))
        chosen = dict(slots.definitions)
        for name, definition in slots.definitions.items():
            try:
                for version in definition.versions:
                    self.require(definition, version)
            except InputError as error:
                faults.setdefault(name, f"{error} Meanwhile the slot runs without its experiment.")
                chosen[name] = definition.without_experiment()
        return InForce(Slots(chosen.values()), faults, slots.versions)

    def _answering(self, definition: SlotDefinition) -> list[tuple[Slot, Recommender]]:
        return [
            (slot, self._by_version[slot.version] if slot.version else self._live)
            for slot in definition.arms.values()
            if slot.version is None or slot.version in self._by_version
        ]

    def _mistakes(
        self, definition: SlotDefinition, slot: Slot, recommender: Recommender
    ) -> list[str]:
        try:
            if "max_shown" in slot.defaults and not self._has_journal:
                raise RequestError(NEEDS_JOURNAL)
            return list(map(str, recommender.resolver.planner.mistakes(slot)))
        except RequestError as error:
            raise InputError(f"{definition.place(slot.arm)}: {error}") from None
