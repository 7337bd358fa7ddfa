"""From a request's boosts to a factor for each item."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue.errors import RequestError
from segue.live.catalog import LiveCatalog
from segue.ranking.filters import Filters
from segue.ranking.mistakes import Mistake, nothing_matches, quoted
from segue.ranking.promotions import Boost
from segue.ranking.steering.boosts import Boosts
from segue.search.query import NO_ITEMS

CACHE_BYTES = 64 << 20
WORTHLESS = -100
"""The log factor, against the lowest other, of an item whose value is zero or less."""

Built = tuple[Boosts | None, list[Mistake]]
"""None if the boosts change nothing."""


class Factors:
    """Builds each set of boosts once, as a slot's come with every request."""

    def __init__(self, catalog: LiveCatalog, filters: Filters) -> None:
        self._catalog, self._filters = catalog, filters
        self._most_cached = max(8, min(64, CACHE_BYTES // (4 * catalog.size)))
        self._built: dict[Hashable, Built] = {}

    def of(self, boosts: Sequence[Boost], now: float) -> Built:
        """Of those that apply at `now`. Raises `RequestError` if a column doesn't suit one."""
        numbered = {n: boost for n, boost in enumerate(boosts) if boost.applies(now)}
        key = tuple((boost.digest, self._state(boost, now)) for boost in numbered.values())
        if (built := self._built.get(key)) is None:
            if len(self._built) >= self._most_cached:
                self._built.clear()
            built = self._built[key] = self._build(numbered, now)
        return built

    def _state(self, boost: Boost, now: float) -> Hashable:
        """What a boost covers changes as "now" passes a date, or as one of its items is met."""
        if boost.items is not None:
            return self._catalog.new.changes
        return self._filters.period(boost.filter or {}, now)

    def _build(self, boosts: dict[int, Boost], now: float) -> Built:
        catalog, mistakes = self._catalog, []
        logs, highests = np.zeros(catalog.size, np.float32), []
        for number, boost in boosts.items():
            if boost.column is not None:
                own = self._column_logs(boost.column, boost.power, f"boost.{number}.column")
                if own is None:
                    message = f"no item has a value above 0 in {quoted(boost.column)}."
                    mistakes.append(Mistake("boost", message))
                elif boost.power:
                    logs += own
                    highests.append(float(own.max()))
                continue
            if boost.items is not None:
                members = catalog.known(boost.items)
                if not len(members):
                    mistakes.append(Mistake("boost", f"none of {quoted(boost.items)} is known."))
            else:
                mask = ~catalog.mask_of(NO_ITEMS)
                for own in self._filters.masks(boost.filter or {}, f"boost.{number}.filter", now):
                    mask &= catalog.padded(own)
                if not len(members := mask.nonzero()[0]):
                    mistakes.append(nothing_matches("boost", boost.filter or {}))
            if len(members) and (log := math.log(boost.factor or 1)):
                logs[members] += log
                highests.append(max(log, 0))
        return Boosts(logs, sum(highests)) if highests else None, mistakes

    def _column_logs(self, name: str, power: float, place: str) -> Floats | None:
        """The log of each item's value to `power`, or None if no value is above 0.

        An item with no value counts as the median one. One that earns nothing goes last.
        """
        column = self._catalog.column(name, place)
        if not column.dtype.is_numeric():
            raise RequestError(f"{place}: the column {name!r} does not hold numbers.")
        values = np.full(self._catalog.size, np.nan)
        values[: len(column)] = column.cast(pl.Float64).to_numpy()
        if not (is_positive := (values > 0) & np.isfinite(values)).any():
            return None
        known = power * np.log(values[is_positive])
        logs = np.where(values <= 0, known.min() + WORTHLESS, np.median(known))
        logs[is_positive] = known
        return logs
