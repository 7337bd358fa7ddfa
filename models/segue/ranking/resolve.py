"""The first stage: a request is checked against a version, and its IDs become item indices."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from segue.arrays import Bools, Ints
from segue.bundle.opening import RETIRED, Version
from segue.data.catalog import Catalog
from segue.data.event_types import EventMeanings, Meaning
from segue.data.history import History
from segue.data.visits import Question
from segue.errors import RequestError
from segue.ranking.boosts import Boosts, Factor
from segue.ranking.entries import Event
from segue.ranking.filters import Filters
from segue.ranking.model_choice import POPULAR, SIMILAR, LoadedModels, ModelKey
from segue.ranking.request import Boost, Request, Rules, SeenItems, SimilarRequest
from segue.ranking.slots import Slot
from segue.search.query import NO_ITEMS, Allowed, Query

CACHED_BOOSTS = 32


@dataclass(slots=True)
class Plan:
    """All of a request that is the same for any user. A batch job makes it only once."""

    rules: Rules
    """The request, with its slot's defaults filled in."""
    slot: Slot
    allowed: Allowed
    boosts: Boosts | None
    pins: Sequence[tuple[int, int]]
    """The position and item of each pin that the catalog knows, by position."""
    unknown_candidates: list[str]


@dataclass(slots=True)
class Job:
    """A checked request, ready for `Recommender.run`."""

    plan: Plan
    query: Query
    question: Question | None
    """None when asking for similar items."""
    model_key: ModelKey
    """What will answer: `popular` in place of the model asked for, if no item is known."""
    fell_back: bool
    unknown_items: list[str] = field(default_factory=list)

    @property
    def rules(self) -> Rules:
        return self.plan.rules

    def without(self, items: Ints) -> "Job":
        """The same job, with these items excluded too."""
        return replace(self, query=replace(self.query, allowed=self.query.allowed.without(items)))


class Resolver:
    def __init__(self, version: Version, catalog: Catalog, registry: LoadedModels) -> None:
        self._manifest, self._catalog, self._registry = version.manifest, catalog, registry
        self._filters = Filters(catalog)
        self._type_codes = {name: code for code, name in enumerate(self._manifest.event_types, 1)}
        self._own_type_names = "", *self._manifest.event_types
        self._meanings = EventMeanings.from_options(self._manifest.reading)
        self._retired = version.table(RETIRED)
        self._boosts: dict[bytes, Boosts] = {}
        self.set_unavailable(())

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        gone = np.concatenate([self._retired, self._catalog.known(item_ids)])
        self._available = Allowed(gone).as_mask(len(self._catalog)) if len(gone) else None

    def plan(self, request: Rules, slot: Slot) -> Plan:
        """Raises `RequestError` if the request names a model or a column that the version lacks."""
        catalog, rules = self._catalog, slot.fill(request)
        if isinstance(rules, Request) and (rules.model or rules.mode):
            self._registry.choose(rules.model, rules.mode)
        for name in rules.max_per or ():
            catalog.column(name, "max_per")
        for name in rules.include or ():
            if catalog.column(name, "include").name == "score":
                raise RequestError("include: a column named 'score' would hide the item's score.")

        masks: list[Bools] = [] if (available := self._available) is None else [available]
        for conditions in filter(None, (*slot.filters, rules.filter)):
            masks += self._filters.masks(conditions)
        unknown: list[str] = []
        if rules.candidates is not None:
            candidates = catalog.lookup(rules.candidates)
            unknown = _unknown(rules.candidates, candidates)
            masks.append(self._mask_of(candidates[candidates >= 0]))
        excluded = catalog.known(rules.exclude) if rules.exclude else NO_ITEMS
        allowed = Allowed(excluded, reduce(operator.and_, masks) if masks else None)

        boosts = self._boosts_of(rules.boost) if rules.boost else None
        pins: list[tuple[int, int]] = []
        if rules.pin:
            items = catalog.lookup(pin.item_id for pin in rules.pin).tolist()
            pins = sorted(
                (pin.position, item)
                for pin, item in zip(rules.pin, items, strict=True)
                if item >= 0 and pin.position <= rules.k
            )
        return Plan(rules, slot, allowed, boosts, pins, unknown)

    def job_of_request(self, plan: Plan) -> Job:
        request, catalog = plan.rules, self._catalog
        if isinstance(request, SimilarRequest):
            history, _, unknown = self._history([{"item_id": request.item_id}])
            query = Query(history, request.k, plan.allowed.without(history.items))
            return Job(plan, query, None, POPULAR if unknown else SIMILAR, bool(unknown), unknown)
        assert isinstance(request, Request)
        history, type_names, unknown = self._history(request.history)
        cart = NO_ITEMS
        if request.cart:
            cart = catalog.lookup(request.cart)
            unknown = list(dict.fromkeys(unknown + _unknown(request.cart, cart)))
            cart = np.unique(cart[cart >= 0])
        at = math.nan if request.at is None else request.at
        return self.job(plan, history, at, cart, type_names, unknown)

    def job(
        self,
        plan: Plan,
        history: History,
        at: float = math.nan,
        cart: Ints = NO_ITEMS,
        type_names: Sequence[str] | None = None,
        unknown_items: list[str] | None = None,
    ) -> Job:
        """A plan for one user, whose history and sorted cart are already in item indices.

        `history.types` index `type_names`. By default, they are the bundle's own codes.
        """
        request, names = plan.rules, type_names or self._own_type_names
        assert isinstance(request, Request)
        allowed = plan.allowed.without(cart)
        meanings = list(map(self._meanings.of, type_names or ()))
        if meanings.count(Meaning.INTEREST) < len(meanings):
            of_event = np.array(meanings)[history.types]
            allowed = allowed.without(history.items[of_event == Meaning.DISLIKE])
            history = history.take(of_event == Meaning.INTEREST)
        only_seen = request.only_seen not in (None, False)
        if only_seen:
            allowed = allowed.within(self._mask_of(_seen(history, names, request.only_seen)))
        exclude_seen = request.exclude_seen
        if exclude_seen is None:
            exclude_seen = self._manifest.exclude_seen and not only_seen
        allowed = allowed.without(_seen(history, names, exclude_seen))

        if type_names is not None:
            codes = np.array([self._type_codes.get(name, 0) for name in names], np.int64)
            history = History(history.items, history.times, codes[history.types])
        # A list for a moment in the past must not know what came after it.
        if at == at and len(history.times) and history.times[-1] > at:
            history = history.take(slice(history.times.searchsorted(at, "right")))
        if self._manifest.data.first_timestamp is None:  # Trained without times: they only order.
            history = history._replace(times=np.full(len(history.times), np.nan))

        query = Query(history, request.k, allowed, request.explain, at, cart)
        question = query.question(self._manifest.data.by_day)
        key = self._registry.choose(request.model, request.mode, question)
        falls_back = key != POPULAR and not (len(history.items) or len(cart))
        key = POPULAR if falls_back else key
        return Job(plan, query, question, key, falls_back, unknown_items or [])

    def _history(self, events: Sequence[Event]) -> tuple[History, list[str] | None, list[str]]:
        """The known events in order of time, any names of their types, and the unknown IDs."""
        ids = [event["item_id"] for event in events]
        stamps: list[Any] = [event.get("timestamp") for event in events]
        named = [event.get("event_type") for event in events]
        items, times = self._catalog.lookup(ids), np.array(stamps, np.float64)
        names, types = None, np.zeros(len(ids), np.int64)
        if any(named):
            codes = {name: code for code, name in enumerate(dict.fromkeys(named))}
            names, types[:] = [name or "" for name in codes], list(map(codes.__getitem__, named))
        history, undated = History(items, times, types), stamps.count(None)
        if undated:
            undated_types = {name for name, at in zip(named, stamps, strict=True) if at is None}
            # One undated event voids all the times, unless it is left out of the history anyway.
            if Meaning.INTEREST in map(self._meanings.of, undated_types):
                times.fill(np.nan)
            history = history.take(times.argsort(kind="stable"))  # NaN sorts last.
        elif stamps != sorted(stamps):
            history = history.take(times.argsort(kind="stable"))
        if unknown := _unknown(ids, items):
            history = history.take(history.items >= 0)
        return history, names, unknown

    def _mask_of(self, items: Ints) -> Bools:
        mask = np.zeros(len(self._catalog), np.bool_)
        mask[items] = True
        return mask

    def _boosts_of(self, boosts: list[Boost]) -> Boosts | None:
        key = b"".join(boost.digest for boost in boosts)
        if (built := self._boosts.get(key)) is None:
            factors = [self._factor(boost, f"boost.{n}.filter") for n, boost in enumerate(boosts)]
            if not (factors := [factor for factor in factors if factor.value != 1]):
                return None
            if len(self._boosts) >= CACHED_BOOSTS:
                self._boosts.clear()
            built = self._boosts[key] = Boosts(factors, len(self._catalog))
        return built

    def _factor(self, boost: Boost, place: str) -> Factor:
        if boost.items is not None:
            return Factor(boost.factor, np.unique(self._catalog.known(boost.items)))
        masks = self._filters.masks(boost.filter or {}, place)
        return Factor(boost.factor, reduce(operator.and_, masks or [~self._mask_of(NO_ITEMS)]))


def _seen(history: History, type_names: Sequence[str], which: SeenItems | None) -> Ints:
    if isinstance(which, list):
        wanted = np.array([bool(name) and name in which for name in type_names])
        return history.items[wanted[history.types]]
    return history.items if which else NO_ITEMS


def _unknown(ids: Sequence[str], items: Ints) -> list[str]:
    if -1 not in (found := items.tolist()):
        return []
    return list(dict.fromkeys(id_ for id_, item in zip(ids, found, strict=True) if item < 0))
