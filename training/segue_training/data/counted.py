"""The events that one count covers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.bundle.manifest import DataSummary
from segue.data.visits import visit_starts

QUIETEST_SHARE = 0.25
"""Counts fade by the calendar while events come at this share of the usual rate, or more."""
LEAST_KEPT = 1e-3
"""What an old event still counts for, so that items quiet of late keep an order."""


@dataclass(frozen=True)
class CountedEvents:
    """User after user, in order of time. Items are catalog indices."""

    items: Ints
    times: Floats
    users: Ints
    weights: Floats
    """0 for an event that an earlier count has covered. It is here as the context of new ones."""
    summary: DataSummary
    end: float
    """The time that ages count back from. NaN in a log without times."""

    @classmethod
    def none(cls, summary: DataSummary) -> Self:
        nothing = np.zeros(0, np.int64)
        return cls(nothing, np.zeros(0), nothing, np.zeros(0), summary, np.nan)

    @property
    def catalog_size(self) -> int:
        return self.summary.items

    @cached_property
    def visits(self) -> Ints:
        """Each event's visit, numbered from 0."""
        is_first: Bools = np.diff(self.users, prepend=-1) != 0
        return visit_starts(self.times, is_first, self.summary.by_day).cumsum() - 1

    def per_item(self, half_life: float = np.inf, factors: Floats | float = 1) -> Floats:
        """[catalog]: each item's events, each worth half as much after `half_life` seconds."""
        weights = self.weights * factors
        if half_life < np.inf:
            weights = weights * np.exp2(self._ages[:-1] / -half_life)
        return np.bincount(self.items, weights, self.catalog_size).astype(np.float64)

    def carried_over(self, old: Floats, half_life: float = np.inf) -> Floats:
        """An earlier count's figures, faded until `end`, with zeros for the items added since."""
        kept = max(np.exp2(self._ages[-1] / -half_life), LEAST_KEPT)
        return np.pad(old * kept, (0, self.catalog_size - len(old)))

    @cached_property
    def _ages(self) -> Floats:
        """Each event's age in seconds, and last that of the earlier count.

        Old events give way to new ones, and not to the calendar alone: the time since any moment
        counts for no more than its events would take to arrive at `QUIETEST_SHARE` of the usual
        rate. So a long silence fades next to nothing.
        """
        times = np.append(self.times, self.summary.counted_until or self.end)
        if np.isnan(self.end):
            return np.zeros(len(times))
        moments, places = np.unique(np.minimum(times, self.end), return_inverse=True)
        ends = np.full(len(moments), self.end)
        if rate := self.summary.event_rate:
            so_far = np.bincount(places[:-1], self.weights, len(moments)).cumsum()
            ends = np.minimum(ends, moments + (so_far[-1] - so_far) / (QUIETEST_SHARE * rate))
        return (np.minimum.accumulate(ends[::-1])[::-1] - moments)[places]


def usual_rate(times: Floats) -> float | None:
    """Events a second over the middle of a log, which a stray date at either end doesn't change."""
    first, last = np.quantile(times, [0.05, 0.95])
    return float(0.9 * len(times) / (last - first)) if last > first else None


def influence(events: Ints) -> Floats:
    """The weight of each event of each user: no user counts for much more than a busy person."""
    cap = max(200.0, 20 * float(np.median(events[events > 0])))
    return np.minimum(1, cap / np.maximum(events, 1))
