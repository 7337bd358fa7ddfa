"""The part of resolving that is the same for any user: what is allowed, and how it is steered."""

import operator
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints
from segue.bundle.opening import RETIRED, Version
from segue.errors import RequestError
from segue.ranking.conditions import Filter
from segue.ranking.filters import Filters
from segue.ranking.mistakes import Mistake, nothing_matches
from segue.ranking.model_choice import LoadedModels
from segue.ranking.promotions import MAX_ITEMS, Pin
from segue.ranking.request import ListRequest, Request
from segue.ranking.slots import Slot
from segue.ranking.steering.candidates import CandidateOrder
from segue.ranking.steering.diversity import Diversifier, ItemVectors
from segue.ranking.steering.factors import Factors
from segue.ranking.steering.pins import Progress, place_pins, unplaced
from segue.ranking.steering.quotas import Quotas
from segue.ranking.steering.steering import Steering
from segue.ranking.users import unknown_ids
from segue.search.query import NO_ITEMS, Allowed


@dataclass(slots=True)
class Plan:
    """All of a request that is the same for any user. A batch job makes it only once."""

    request: ListRequest
    """With its slot's defaults filled in."""
    slot: Slot
    allowed: Allowed
    steering: Steering | None
    unknown_candidates: list[str]
    mistakes: list[Mistake]


class Planner:
    def __init__(self, version: Version, registry: LoadedModels) -> None:
        self._registry, self._catalog = registry, registry.live.catalog
        self._filters = Filters(self._catalog)
        self._factors, self._quotas = Factors(self._catalog, self._filters), Quotas(self._catalog)
        self.vectors = ItemVectors(registry.put_items.text, registry.put_items.directions)
        self._retired = version.table(RETIRED)
        self._retired_ids = pl.Series([*version.retired_ids()], dtype=pl.String)
        self.set_unavailable(())

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        listed = (
            item_ids if isinstance(item_ids, pl.Series) else pl.Series("", [*item_ids], pl.String)
        )
        gone = np.concatenate([self._retired, self._catalog.known(listed)])
        # A new item's index may come to mean another, so those are withheld by their IDs.
        gone = gone[gone < len(self._catalog)]
        self._available = Allowed(gone).as_mask(self._catalog.size) if len(gone) else None
        self._registry.live.withhold(pl.concat([listed, self._retired_ids]))

    def plan(self, sent: ListRequest, slot: Slot) -> Plan:
        """Raises `RequestError` if the request names a model or a column that the version lacks."""
        catalog, request = self._catalog, slot.fill(sent)
        self._check(request)
        if sent.candidate_weight is not None and request.candidates is None:
            raise RequestError("candidate_weight: needs `candidates`, whose order it weighs.")
        now = time.time() if request.at is None else request.at
        mistakes: list[Mistake] = []
        masks: list[Bools] = [] if (available := self._available) is None else [available]
        if filters := [*slot.filters, request.filter] if request.filter else slot.filters:
            masks.append(self._matching(filters, now, mistakes))
        unknown: list[str] = []
        order = None
        if request.candidates is not None:
            candidates = self._offered(request.candidates)
            unknown = unknown_ids(request.candidates, candidates)
            masks.append(catalog.mask_of(candidates[candidates >= 0]))
            if request.candidates and request.candidate_weight is not None:
                items = _in_order(request.candidates, candidates, unknown)
                order = CandidateOrder(items, request.candidate_weight)
        excluded = catalog.known(request.exclude) if request.exclude else NO_ITEMS
        allowed = Allowed(excluded, reduce(operator.and_, masks) if masks else None)

        boosts = None
        if request.boost:
            boosts, of_boosts = self._factors.of(request.boost, now)
            mistakes += of_boosts
        pins = self._pins(request.pin, allowed, now, mistakes) if request.pin else {}
        diversity, limits, steering = request.diversity, request.max_per, None
        if order or boosts or diversity or limits or pins:
            new_diversifier = partial(Diversifier, self.vectors, diversity) if diversity else None
            new_room = partial(self._quotas.room, limits) if limits else None
            in_index = self._registry.put_items.vectors.takes_boosts
            steering = Steering(order, boosts, new_diversifier, new_room, pins, in_index)
        return Plan(request, slot, allowed, steering, unknown, mistakes)

    def mistakes(self, slot: Slot) -> list[Mistake]:
        """A slot's, for any user: now, and as each of its later boosts and pins begins.

        Raises `RequestError` as `plan` does, so that no sale breaks its slot as it begins.
        """
        now, found = time.time(), list[Mistake]()
        promotions = [*slot.defaults.get("boost", ()), *slot.defaults.get("pin", ())]
        for at in sorted({now, *(max(own.period[0], now) for own in promotions)}):
            found += self.mistakes_of(Request().model_copy(update={"at": at}), slot)
        return list(dict.fromkeys(found))

    def mistakes_of(self, request: ListRequest, slot: Slot) -> list[Mistake]:
        """Those that a request has for every user."""
        plan = self.plan(request, slot)
        if not (steering := plan.steering):
            return plan.mistakes
        room = steering.new_room() if steering.new_room else None
        progress = Progress(0) if plan.request.cursor else None
        pins = place_pins(steering.pins, plan.allowed, plan.request.length, room, progress)
        return [*plan.mistakes, *pins.mistakes]

    def _check(self, request: ListRequest) -> None:
        if isinstance(request, Request) and (request.model or request.mode):
            self._registry.choose(request.model, request.mode)
        for name in request.max_per or ():
            self._catalog.dtype(name, "max_per")
        for name in request.include or ():
            self._catalog.dtype(name, "include")
            if name == "score":
                raise RequestError("include: a column named 'score' would hide the item's score.")
        if request.candidate_weight is not None and len(request.candidates or ()) > MAX_ITEMS:
            raise RequestError(f"candidates: with candidate_weight, send at most {MAX_ITEMS:,}.")

    def _matching(self, filters: Sequence[Filter], now: float, mistakes: list[Mistake]) -> Bools:
        masks = [mask for own in filters for mask in self._filters.masks(own, "filter", now)]
        if not (matching := reduce(operator.and_, masks)).any():
            conditions = [{name: own[name]} for own in filters for name in own]
            alone = [own for own, mask in zip(conditions, masks, strict=True) if not mask.any()]
            mistakes += [nothing_matches("filter", own) for own in alone]
            mistakes += [] if alone else [nothing_matches("filter", *conditions)]
        return matching

    def _pins(
        self, written: Sequence[Pin], allowed: Allowed, now: float, mistakes: list[Mistake]
    ) -> dict[int, Pin]:
        """Those that apply at `now` and that some user could be shown, by item."""
        due = sorted((pin for pin in written if pin.applies(now)), key=lambda pin: pin.position)
        items, pins = self._catalog.lookup([pin.item_id for pin in due]), dict[int, Pin]()
        for pin, item in zip(due, items.tolist(), strict=True):
            if item < 0 or not self._catalog.offered[item]:
                mistakes.append(unplaced(pin, "is not in the catalog"))
            elif self._available is not None and not self._available[item]:
                mistakes.append(unplaced(pin, "is unavailable"))
            elif not allowed.has(item):
                mistakes.append(unplaced(pin, "is ruled out by filter, exclude or candidates"))
            elif pins and next(reversed(pins.values())).position == pin.position:
                # A slot's pins come first. Refusing would let an edit to it break its callers.
                mistakes.append(unplaced(pin, "gives way to the slot's pin there"))
            elif pins.setdefault(item, pin) is not pin:
                mistakes.append(unplaced(pin, "is pinned higher up too"))
        return pins

    def _offered(self, item_ids: Iterable[str]) -> Ints:
        """Each ID's index, or -1 if it is unknown, or new and not yet offered."""
        items = self._catalog.lookup(item_ids)
        return np.where(self._catalog.offered[items], items, -1)


def _in_order(ids: Sequence[str], items: Ints, unknown: Sequence[str]) -> Ints:
    """Each candidate once, with `~n` for the nth unknown one."""
    stand_ins = {item_id: ~number for number, item_id in enumerate(unknown)}
    pairs = zip(ids, items.tolist(), strict=True)
    return np.array([*dict.fromkeys(stand_ins.get(item_id, item) for item_id, item in pairs)])
