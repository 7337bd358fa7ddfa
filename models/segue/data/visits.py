"""Visits, and the three questions that they give rise to. Training and serving share these."""

from enum import StrEnum

import numpy as np

from segue.arrays import Bools, Floats
from segue.kernels.definitions import DAY as DAY
from segue.kernels.definitions import LONGEST_PAUSE as LONGEST_PAUSE
from segue.kernels.definitions import SHORTEST_DAY as SHORTEST_DAY
from segue.kernels.definitions import is_new_visit as is_new_visit


class Question(StrEnum):
    NEXT_EVENT = "next_event"
    NEXT_VISIT = "next_visit"
    BASKET = "basket"


def visit_starts(times: Floats, is_first: Bools, by_day: bool) -> Bools:
    """Which events start a visit. `is_first` marks each user's first event."""
    starts = is_first.copy()
    starts[1:] |= is_new_visit(times[:-1], times[1:], by_day)
    return starts


def question_of(last_event: float, at: float, has_cart: bool, by_day: bool) -> Question:
    """What a request asks. `last_event` and `at` are NaN where they are unknown."""
    if has_cart:
        return Question.BASKET
    if at == at and is_new_visit(last_event, at, by_day):
        return Question.NEXT_VISIT
    return Question.NEXT_EVENT


def log_end(times: Floats) -> float:
    """The time of a log's last event, leaving aside a few that are dated ahead of all the rest.

    Those are among its last thousandth, and follow a far longer silence than is usual of late.
    """
    first, recent, nearly_last = np.quantile(times, [0.001, 0.9, 0.999], method="lower")
    moments = np.unique(times[times >= recent])
    usual = np.diff(moments[moments <= nearly_last]).max(initial=DAY)
    longest = min(3 * usual, max(30 * DAY, (nearly_last - first) / 10))
    last = moments[moments >= nearly_last]
    return float(last[np.argmax(np.diff(last, append=np.inf) > longest)])
