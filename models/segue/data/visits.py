"""Visits, and the three questions that they give rise to. Training and serving share these."""

from enum import StrEnum
from typing import Any

import numpy as np

from segue.arrays import Bools, Floats

LONGEST_PAUSE = 1_800
"""Seconds between two events of one visit, at most."""
DAY = 86_400
SHORTEST_DAY = DAY - 3_600
"""The day on which clocks go forward."""


class Question(StrEnum):
    NEXT_EVENT = "next_event"
    NEXT_VISIT = "next_visit"
    BASKET = "basket"


def is_new_visit(before: Floats | float, after: Floats | float, by_day: bool) -> Any:
    """Whether a user's event at `after` starts a visit, given their previous one at `before`.

    In a log dated by the day, a visit is a day. Where either time is unknown (NaN), events can't
    be grouped, so each is a visit of its own.
    """
    pause = after - before
    same = pause <= LONGEST_PAUSE
    if by_day:
        same |= (pause < SHORTEST_DAY) & (after // DAY == before // DAY)
    return same ^ True  # A negation that suits arrays and plain numbers alike.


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
    """The time of a log's last event, leaving aside a few mistyped dates far past all the rest."""
    first, nearly_last = np.quantile(times, [0.001, 0.999], method="lower")
    return float(times[times <= nearly_last + max(30 * DAY, (nearly_last - first) / 10)].max())
