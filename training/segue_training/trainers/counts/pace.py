"""Choosing the live counts' half-lives from how fast the log's demand moves."""

import math

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.manifest import DataSummary
from segue.data.half_lives import half_lives_between
from segue.data.visits import DAY

MOST_EVENTS = 200_000
TRIED = 15 * 2.0 ** np.arange(19)
"""In seconds: from a quarter of a minute to 45 days."""


def choose_half_lives(items: Ints, times: Floats, summary: DataSummary) -> list[float]:
    """For events in order of time.

    The shortest is half the one whose counts best predict each next event, but at most a day, so
    that a calm shop still sees a sudden rise. The longest is twice that of the bundle's popularity.
    """
    longest = 2 * summary.half_life
    shortest = float(DAY)
    if not summary.by_day:
        items, times = items[-MOST_EVENTS:], times[-MOST_EVENTS:] - times[-1]
        lasting = _shares(items, times, longest) + 1 / summary.trained_items
        fits = [np.log(_shares(items, times, tried) + lasting).mean() for tried in TRIED]
        shortest = min(shortest, TRIED[np.argmax(fits)] / 2, max(longest / 16, TRIED[0]))
    return half_lives_between(shortest, longest)


def _shares(items: Ints, times: Floats, half_life: float) -> Floats:
    """Each event's item's share of the faded count of all earlier events."""
    order = items.argsort(kind="stable")
    own = np.empty(len(items))
    # Each item's events are moved so far from the last item's that nothing is left of those.
    apart = times[order] + items[order] * (np.ptp(times) + 50 * half_life)
    own[order] = _faded_counts(apart, half_life)
    return own / (_faded_counts(times, half_life) + 1)


def _faded_counts(times: Floats, half_life: float) -> Floats:
    logs = times * (math.log(2) / half_life)
    totals = np.append(-np.inf, np.logaddexp.accumulate(logs))
    return np.exp(totals[times.searchsorted(times)] - logs)
