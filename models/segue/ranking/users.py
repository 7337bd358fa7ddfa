"""The part of resolving that is the same for any list: a user's history and cart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from segue.arrays import Array, Floats, Ints
from segue.bundle.manifest import Manifest
from segue.data.catalog import Catalog
from segue.data.event_types import EventMeanings, Meaning
from segue.data.history import History
from segue.ranking.entries import Event
from segue.ranking.request import SeenItems, UserFields
from segue.search.query import NO_ITEMS, Allowed


@dataclass(slots=True)
class User:
    """In item indices. The rows of a page share one."""

    history: History
    """As the models read it: the events of interest up to `at`."""
    at: float
    cart: Ints
    disliked: Ints
    types: Ints
    """For each event of `history`, its place in `type_names`."""
    type_names: Sequence[str]
    unknown_items: list[str]

    def allowed(self, allowed: Allowed) -> Allowed:
        """Without what no list should offer this user."""
        return allowed.without(self.cart).without(self.disliked)

    def seen(self, which: SeenItems | None) -> Ints:
        if isinstance(which, list):
            wanted = np.array([bool(name) and name in which for name in self.type_names])
            return self.history.items[wanted[self.types]]
        return self.history.items if which else NO_ITEMS


class UserReader:
    def __init__(self, manifest: Manifest) -> None:
        self._has_times = manifest.data.first_timestamp is not None
        codes = {name: code for code, name in enumerate(manifest.event_types, 1)}
        self._meanings = EventMeanings.from_options(manifest.reading)
        self._read_types = lru_cache(16)(partial(_read_types, codes, self._meanings))

    def read(self, fields: UserFields, catalog: Catalog) -> User:
        at = math.nan if fields.at is None else fields.at
        history, type_names, unknown = _history(fields.history, at, catalog)
        cart = NO_ITEMS
        if fields.cart:
            cart = catalog.lookup(fields.cart)
            unknown = list(dict.fromkeys(unknown + unknown_ids(fields.cart, cart)))
            cart = np.unique(cart[cart >= 0])
        return self.of(history, at, cart, type_names, unknown)

    def of(
        self, history: History, at: float, cart: Ints, type_names: Sequence[str], unknown: list[str]
    ) -> User:
        """`history.types` index `type_names`, and `cart` is sorted."""
        (codes, meanings), disliked = self._read_types(*type_names), NO_ITEMS
        if meanings is not None:
            of_event = meanings[history.types]
            disliked = self._disliked(history, type_names, of_event)
            history = history.take(of_event == Meaning.INTEREST)
        # A list for a moment in the past must not know what came after it.
        if at == at and len(history.times) and history.times[-1] > at:
            history = history.take(slice(history.times.searchsorted(at, "right")))
        items, times, types = history
        if not self._has_times:  # Trained without times: they only order.
            times = np.full(len(times), np.nan)
        history = History(items, times, codes[types])
        return User(history, at, cart, disliked, types, type_names, unknown)

    def _disliked(self, history: History, type_names: Sequence[str], meanings: Array) -> Ints:
        """The items with a dislike that no later purchase or like has undone."""
        is_dislike = meanings == Meaning.DISLIKE
        affirms = np.array(list(map(self._meanings.affirms, type_names)))[history.types]
        verdicts = (is_dislike | affirms).nonzero()[0][::-1]
        last = verdicts[np.unique(history.items[verdicts], return_index=True)[1]]
        return history.items[last[is_dislike[last]]]


def _read_types(
    codes: Mapping[str, int], meanings: EventMeanings, *names: str
) -> tuple[Ints, Array | None]:
    """The bundle's code for each event type, and what each means unless all mean interest."""
    meant = np.array(list(map(meanings.of, names)))
    found = np.array([codes.get(name, 0) for name in names], np.int64)
    return found, None if (meant == Meaning.INTEREST).all() else meant


def _history(
    events: Sequence[Event], at: float, catalog: Catalog
) -> tuple[History, list[str], list[str]]:
    """The known events in order of time, the names of their types, and the unknown IDs."""
    ids = [event["item_id"] for event in events]
    stamps: list[Any] = [event.get("timestamp") for event in events]
    named = [event.get("event_type") for event in events]
    items, times = catalog.lookup(ids), np.array(stamps, np.float64)
    names, types = [""], np.zeros(len(ids), np.int64)
    if any(named):
        codes = {name: code for code, name in enumerate(dict.fromkeys(named))}
        names, types[:] = [name or "" for name in codes], list(map(codes.__getitem__, named))
    history, undated = History(items, times, types), stamps.count(None)
    if undated < len(stamps) and (undated or stamps != sorted(stamps)):
        history = history._replace(times=_all_dated(times, at))
        history = history.take(history.times.argsort(kind="stable"))
    if unknown := unknown_ids(ids, items):
        history = history.take(history.items >= 0)
    return history, names, unknown


def _all_dated(times: Floats, at: float) -> Floats:
    """An entry with no time keeps its place, and takes the time of the dated one before it.

    Those after the last dated entry happen at `at` or, with no `at`, with the newest.
    """
    dated = (times == times).nonzero()[0]
    before = dated.searchsorted(np.arange(len(times)), "right") - 1
    filled = times[dated[np.maximum(before, 0)]]
    filled[dated[-1] + 1 :] = filled.max() if math.isnan(at) else at
    return filled


def unknown_ids(ids: Sequence[str], items: Ints) -> list[str]:
    if -1 not in (found := items.tolist()):
        return []
    return list(dict.fromkeys(id_ for id_, item in zip(ids, found, strict=True) if item < 0))
