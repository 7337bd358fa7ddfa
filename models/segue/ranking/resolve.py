"""The first stage: a request is checked against a version, and its IDs become item indices."""

import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from segue.arrays import Array, Bools, Floats, Ints
from segue.bundle.opening import RETIRED, Version
from segue.data.event_types import EventMeanings, Meaning
from segue.data.history import History
from segue.data.visits import Question
from segue.errors import RequestError
from segue.ranking.boosts import Boosts, Factor
from segue.ranking.entries import Event
from segue.ranking.filters import Filters
from segue.ranking.model_choice import (
    LIVE_POPULAR,
    POPULAR,
    SIMILAR,
    TRENDING,
    LoadedModels,
    ModelKey,
)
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
    def __init__(self, version: Version, registry: LoadedModels) -> None:
        self._manifest, self._registry = version.manifest, registry
        self._catalog = registry.live.catalog
        self._filters = Filters(self._catalog)
        self._type_codes = {name: code for code, name in enumerate(self._manifest.event_types, 1)}
        self._meanings = EventMeanings.from_options(self._manifest.reading)
        self._retired = version.table(RETIRED)
        self._retired_ids = pl.Series([*version.retired_ids()], dtype=pl.String)
        self._boosts: dict[Hashable, Boosts] = {}
        self.set_unavailable(())

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        listed = item_ids if isinstance(item_ids, pl.Series) else pl.Series([*item_ids], dtype=str)
        gone = np.concatenate([self._retired, self._catalog.known(listed)])
        # A new item's index may come to mean another, so those are withheld by their IDs.
        gone = gone[gone < len(self._catalog)]
        self._available = Allowed(gone).as_mask(self._catalog.size) if len(gone) else None
        self._registry.live.withhold(pl.concat([listed, self._retired_ids]))

    def plan(self, request: Rules, slot: Slot) -> Plan:
        """Raises `RequestError` if the request names a model or a column that the version lacks."""
        catalog, rules = self._catalog, slot.fill(request)
        now = rules.at if isinstance(rules, Request) else None
        if isinstance(rules, Request) and (rules.model or rules.mode):
            self._registry.choose(rules.model, rules.mode)
        for name in rules.max_per or ():
            catalog.column(name, "max_per")
        for name in rules.include or ():
            if catalog.column(name, "include").name == "score":
                raise RequestError("include: a column named 'score' would hide the item's score.")

        masks: list[Bools] = [] if (available := self._available) is None else [available]
        for conditions in filter(None, (*slot.filters, rules.filter)):
            masks += map(catalog.padded, self._filters.masks(conditions, "filter", now))
        unknown: list[str] = []
        if rules.candidates is not None:
            candidates = self._offered(rules.candidates)
            unknown = _unknown(rules.candidates, candidates)
            masks.append(catalog.mask_of(candidates[candidates >= 0]))
        excluded = catalog.known(rules.exclude) if rules.exclude else NO_ITEMS
        allowed = Allowed(excluded, reduce(operator.and_, masks) if masks else None)

        boosts = self._boosts_of(rules.boost, now) if rules.boost else None
        pins: list[tuple[int, int]] = []
        if rules.pin:
            items = self._offered(pin.item_id for pin in rules.pin).tolist()
            pins = sorted(
                (pin.position, item)
                for pin, item in zip(rules.pin, items, strict=True)
                if item >= 0 and pin.position <= rules.k
            )
        return Plan(rules, slot, allowed, boosts, pins, unknown)

    def job_of_request(self, plan: Plan) -> Job:
        request, catalog = plan.rules, self._catalog
        if isinstance(request, SimilarRequest):
            history, *_ = self._history([{"item_id": request.item_id}], math.nan)
            unknown = [] if self._has_bundle_item(history.items) else [request.item_id]
            query = Query(history, request.k, plan.allowed.without(history.items))
            return Job(plan, query, None, POPULAR if unknown else SIMILAR, bool(unknown), unknown)
        assert isinstance(request, Request)
        at = math.nan if request.at is None else request.at
        history, type_names, unknown = self._history(request.history, at)
        cart = NO_ITEMS
        if request.cart:
            cart = catalog.lookup(request.cart)
            unknown = list(dict.fromkeys(unknown + _unknown(request.cart, cart)))
            cart = np.unique(cart[cart >= 0])
        return self.job(plan, history, at, cart, type_names, unknown_items=unknown)

    def job(
        self,
        plan: Plan,
        history: History,
        at: float,
        cart: Ints,
        type_names: Sequence[str],
        context: Mapping[str, str] | None = None,
        unknown_items: list[str] | None = None,
    ) -> Job:
        """A plan for one user, whose history and sorted cart are already in item indices.

        `history.types` index `type_names`. `context` is laid over the request's.
        """
        request = plan.rules
        assert isinstance(request, Request)
        allowed = plan.allowed.without(cart)
        meanings = list(map(self._meanings.of, type_names))
        if meanings.count(Meaning.INTEREST) < len(meanings):
            of_event = np.array(meanings)[history.types]
            allowed = allowed.without(self._disliked(history, type_names, of_event))
            history = history.take(of_event == Meaning.INTEREST)
        # A list for a moment in the past must not know what came after it.
        if at == at and len(history.times) and history.times[-1] > at:
            history = history.take(slice(history.times.searchsorted(at, "right")))

        only_seen = request.only_seen not in (None, False)
        if only_seen:
            seen = _seen(history, type_names, request.only_seen)
            allowed = allowed.within(self._catalog.mask_of(seen))
        exclude_seen = request.exclude_seen
        if exclude_seen is None:
            exclude_seen = self._manifest.exclude_seen and not only_seen
        allowed = allowed.without(_seen(history, type_names, exclude_seen))

        items, times, types = history
        if self._manifest.data.first_timestamp is None:  # Trained without times: they only order.
            times = np.full(len(times), np.nan)
        codes = np.array([self._type_codes.get(name, 0) for name in type_names], np.int64)
        context = {**(request.context or {}), **(context or {})}
        history = History(items, times, codes[types])
        query = Query(history, request.k, allowed, request.explain, at, cart, context)
        question = query.question(self._manifest.data.by_day)
        key = self._registry.choose(request.model, request.mode, question)
        if falls_back := not self._can_answer(key, query):
            key = LIVE_POPULAR if self._registry.is_live(LIVE_POPULAR, query) else POPULAR
        return Job(plan, query, question, key, falls_back, unknown_items or [])

    def _can_answer(self, key: ModelKey, query: Query) -> bool:
        if key.model in (POPULAR.model, TRENDING.model):
            return True
        if self._has_bundle_item(query.history.items) or self._has_bundle_item(query.cart):
            return True
        has_new_item = len(query.history.items) + len(query.cart) > 0
        return has_new_item and self._registry.is_live(key, query)

    def _has_bundle_item(self, items: Ints) -> bool:
        size = len(self._catalog)
        return bool(len(items) and (items[0] < size or items.min() < size))

    def _disliked(self, history: History, type_names: Sequence[str], meanings: Array) -> Ints:
        """The items with a dislike that no later purchase or like has undone."""
        is_dislike = meanings == Meaning.DISLIKE
        affirms = np.array(list(map(self._meanings.affirms, type_names)))[history.types]
        verdicts = (is_dislike | affirms).nonzero()[0][::-1]
        last = verdicts[np.unique(history.items[verdicts], return_index=True)[1]]
        return history.items[last[is_dislike[last]]]

    def _history(self, events: Sequence[Event], at: float) -> tuple[History, list[str], list[str]]:
        """The known events in order of time, the names of their types, and the unknown IDs."""
        ids = [event["item_id"] for event in events]
        stamps: list[Any] = [event.get("timestamp") for event in events]
        named = [event.get("event_type") for event in events]
        items, times = self._catalog.lookup(ids), np.array(stamps, np.float64)
        names, types = [""], np.zeros(len(ids), np.int64)
        if any(named):
            codes = {name: code for code, name in enumerate(dict.fromkeys(named))}
            names, types[:] = [name or "" for name in codes], list(map(codes.__getitem__, named))
        history, undated = History(items, times, types), stamps.count(None)
        if undated < len(stamps) and (undated or stamps != sorted(stamps)):
            history = history._replace(times=_all_dated(times, at))
            history = history.take(history.times.argsort(kind="stable"))
        if unknown := _unknown(ids, items):
            history = history.take(history.items >= 0)
        return history, names, unknown

    def _offered(self, item_ids: Iterable[str]) -> Ints:
        """Each ID's index, or -1 if it is unknown, or new and not yet offered."""
        items = self._catalog.lookup(item_ids)
        return np.where(self._catalog.offered[items], items, -1)

    def _boosts_of(self, boosts: list[Boost], now: float | None) -> Boosts | None:
        # What a boost covers changes as "now" passes a date, or as one of its items becomes known.
        key = tuple(
            (boost.digest, self._filters.period(boost.filter, now))
            if boost.filter
            else (boost.digest, self._catalog.new.changes)
            for boost in boosts
        )
        if (built := self._boosts.get(key)) is None:
            factors = [
                self._factor(boost, f"boost.{n}.filter", now) for n, boost in enumerate(boosts)
            ]
            if not (factors := [factor for factor in factors if factor.value != 1]):
                return None
            if len(self._boosts) >= CACHED_BOOSTS:
                self._boosts.clear()
            built = self._boosts[key] = Boosts(factors, self._catalog.size)
        return built

    def _factor(self, boost: Boost, place: str, now: float | None) -> Factor:
        if boost.items is not None:
            return Factor(boost.factor, np.unique(self._catalog.known(boost.items)))
        masks = list(map(self._catalog.padded, self._filters.masks(boost.filter or {}, place, now)))
        everything = ~self._catalog.mask_of(NO_ITEMS)
        return Factor(boost.factor, reduce(operator.and_, masks, everything))


def _all_dated(times: Floats, at: float) -> Floats:
    """An entry with no time keeps its place, and takes the time of the dated one before it.

    Those after the last dated entry happen at `at` or, with no `at`, with the newest.
    """
    dated = (times == times).nonzero()[0]
    before = dated.searchsorted(np.arange(len(times)), "right") - 1
    filled = times[dated[np.maximum(before, 0)]]
    filled[dated[-1] + 1 :] = filled.max() if math.isnan(at) else at
    return filled


def _seen(history: History, type_names: Sequence[str], which: SeenItems | None) -> Ints:
    if isinstance(which, list):
        wanted = np.array([bool(name) and name in which for name in type_names])
        return history.items[wanted[history.types]]
    return history.items if which else NO_ITEMS


def _unknown(ids: Sequence[str], items: Ints) -> list[str]:
    if -1 not in (found := items.tolist()):
        return []
    return list(dict.fromkeys(id_ for id_, item in zip(ids, found, strict=True) if item < 0))
