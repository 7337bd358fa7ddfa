"""What a log's ties, a user's events that share a time, say of it."""

import numpy as np

from segue.arrays import Bools
from segue.data.event_log import EventLog

COMMON_TIES = 0.1
"""Where a smaller share of the events are tied, each measure here shrinks in proportion."""
ORDERED, UNORDERED = 0.25, 0.5
"""The evidence against the ties' order at which shuffling begins, and at which it is complete."""


def find_ties(log: EventLog) -> Bools:
    """Which events have the same user and time as the one before."""
    assert log.times is not None
    ties = np.diff(log.times, prepend=np.nan) == 0
    ties[log.offsets[:-1]] = False
    return ties


def basket_share(log: EventLog, visit_starts: Bools) -> float:
    """Of the visits with several events, the share that happened all at once, as an invoice does.

    Ratings and plays often share a second too, but seldom for a whole visit.
    """
    ties, visits = find_ties(log), visit_starts.cumsum() - 1
    steps, tied = np.bincount(visits) - 1, np.bincount(visits, ties)
    return float((tied == steps)[steps > 0].mean() * _commonness(ties)) if ties.any() else 0.0


def tie_noise(log: EventLog, baskets: float) -> float:
    """From 0, where the ties' order is that of the events, to 1, where it is only the file's.

    It is only the file's among the lines of a basket, and where an export has sorted them by item.
    """
    ties = find_ties(log)
    steps = np.flatnonzero(ties[1:] & (np.diff(log.items) != 0))
    as_text = log.item_ids.rank("ordinal").to_numpy().astype(np.int64)
    as_numbers = log.item_ids.str.len_bytes().to_numpy().astype(np.int64) * len(as_text) + as_text
    rises = (np.sign(np.diff(ranks[log.items])[steps]).sum() for ranks in (as_text, as_numbers))
    sortedness = max(map(abs, rises)) / max(len(steps), 1) * _commonness(ties)
    return float(np.interp(max(baskets, sortedness), [ORDERED, UNORDERED], [0, 1]))


def _commonness(ties: Bools) -> float:
    return min(1.0, float(ties.mean()) / COMMON_TIES)
