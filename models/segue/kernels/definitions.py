"""What the loops and the rest of Segue must agree on. Importing this does not load Numba."""

from enum import IntEnum
from typing import Any

POSITIONS = 4
"""H, the codes in a semantic ID."""
MASK = -1
"""In a partly resolved semantic ID, a position that is still open."""

LONGEST_PAUSE = 1_800
"""Seconds between two events of one visit, at most."""
DAY = 86_400
SHORTEST_DAY = DAY - 3_600
"""The day on which clocks go forward."""
SPANS = 4
"""How many half-lives each live count is kept at."""

UNKNOWN, FIRST = -1.0, -2.0
"""In place of a pause between events: a time is missing, or the event starts its history."""
NEXT_EVENT, NEXT_VISIT, BASKET = range(3)
"""How ISDSRec is told the question."""
WIDEST_GAP = 4.0
"""In standard deviations. To ISDSRec, a pause far longer than any in training is a long one."""

WINDOW = 5
"""How many later events count as followers, and how many of a history's items are looked up."""
TREND_SCALE = 16
"""The blend's trends hold log(1 + count) in bytes, as this many steps a unit."""


class Stat(IntEnum):
    """The columns of the blend's table of item statistics."""

    SALES_SHORT = 0
    SALES_MEDIUM = 1
    SALES_LONG = 2
    BASKETS_SHORT = 3
    """Sales, with a line of a large basket counting for less."""
    BASKETS_MEDIUM = 4
    BASKETS_LONG = 5
    RETURNERS_SHORT = 6
    """Sales to users who had visited before, with a frequent visitor counting for less."""
    RETURNERS_MEDIUM = 7
    RETURNERS_LONG = 8
    EVENTS = 9
    BUYERS = 10
    REPEAT_RATE = 11
    """The share of an item's buyers who bought it again."""
    INTERVAL = 12
    """The typical days between one user's purchases of it, or 0 if that is unknown."""
    IS_NEW = 13
    """1 for an item that `segue refresh` added, until its first event is counted."""
    DRIFT = 14
    """The log of the item's share of popularity now ÷ at training. `refresh --log` sets it, but
    only for a blend with no live half.
    """


def is_new_visit(before: Any, after: Any, by_day: bool) -> Any:
    """Whether a user's event at `after` starts a visit, given their previous one at `before`.

    The times are numbers or arrays. In a log dated by the day, a visit is a day. Where either time
    is unknown (NaN), events can't be grouped, so each is a visit of its own.
    """
    pause = after - before
    same = pause <= LONGEST_PAUSE
    if by_day:
        same |= (pause < SHORTEST_DAY) & (after // DAY == before // DAY)
    return same ^ True  # A negation that suits arrays and plain numbers alike.
