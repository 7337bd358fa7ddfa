"""From a request's boosts to a factor for each item."""

import math
from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue.errors import RequestError
from segue.live.catalog import LiveCatalog
from segue.ranking.filters import Filters
from segue.ranking.mistakes import Mistake, nothing_matches, quoted
from segue.ranking.promotions import Boost
from segue.ranking.steering.boosts import Boosts

CACHE_BYTES = 64 << 20
WORTHLESS = -100
"""The log factor, against the lowest other, of an item whose value is zero or less."""

Built = tuple[Boosts | None, list[Mistake]]
"""None if the boosts change nothing."""


class Factors:
    """Builds each set of boosts once, as a slot's come with every request, and follows edits."""

    def __init__(self, catalog: LiveCatalog, filters: Filters) -> None:
        self._catalog, self._filters = catalog, filters
        self._most_cached = max(8, min(64, CACHE_BYTES // (4 * catalog.size)))
        self._built: dict[Hashable, tuple[list[object], Built]] = {}
        self._column_state = cache(lambda name: catalog.follow(name, "boost", lambda _: object()))

    def of(self, boosts: Sequence[Boost], now: float) -> Built:
        """Of those that apply at `now`. Raises `RequestError` if a column doesn't suit one."""
        numbered = {n: boost for n, boost in enumerate(boosts) if boost.applies(now)}
        key = tuple([boost.digest for boost in numbered.values()])
        state = [self._state(number, boost, now) for number, boost in numbered.items()]
        if (found := self._built.get(key)) is None or found[0] != state:
            if len(self._built) >= self._most_cached:
                self._built.clear()
            found = self._built[key] = state, self._build(numbered, now)
        return found[1]

    def _state(self, number: int, boost: Boost, now: float) -> object:
        """It changes with the boost's factors: by an edit, as "now" passes a date, or as a new item
        is met.
        """
        if boost.items is not None:
            return self._catalog.new.changes
        if boost.column is None:
            return self._filters.period(boost.filter or {}, now)
        if not self._catalog.dtype(boost.column, place := f"boost.{number}.column").is_numeric():
            raise RequestError(f"{place}: the column {boost.column!r} does not hold numbers.")
        return self._column_state(boost.column)()

    def _build(self, boosts: dict[int, Boost], now: float) -> Built:
        catalog, mistakes = self._catalog, []
        logs = np.zeros(catalog.size, np.float32)
        for number, boost in boosts.items():
            if boost.column is not None:
                if (own := self._column_logs(boost.column, boost.power)) is not None:
                    logs += own
                else:
                    message = f"no item has a value above 0 in {quoted(boost.column)}."
                    mistakes.append(Mistake("boost", message))
                continue
            if boost.items is not None:
                members = catalog.known(boost.items)
                if not len(members):
                    mistakes.append(Mistake("boost", f"none of {quoted(boost.items)} is known."))
            else:
                mask = np.ones(catalog.size, np.bool_)
                for one in self._filters.masks(boost.filter or {}, f"boost.{number}.filter", now):
                    mask &= one
                if not len(members := mask.nonzero()[0]):
                    mistakes.append(nothing_matches("boost", boost.filter or {}))
            logs[members] += math.log(boost.factor or 1)
        return Boosts(logs, float(logs.max())) if logs.any() else None, mistakes

    def _column_logs(self, name: str, power: float) -> Floats | None:
        """The log of each item's value to `power`, or None if no value is above 0.

        An item with no value counts as the median one. One that earns nothing goes last.
        """
        column = self._catalog.column(name, "boost")
        values = np.full(self._catalog.size, np.nan)
        values[: len(column)] = column.cast(pl.Float64).to_numpy()
        if not (is_positive := (values > 0) & np.isfinite(values)).any():
            return None
        known = power * np.log(values[is_positive])
        logs = np.where(values <= 0, known.min() + WORTHLESS * bool(power), np.median(known))
        logs[is_positive] = known
        return logs
