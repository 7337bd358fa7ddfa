"""What the loops and the rest of Segue must agree on. Importing this does not load Numba."""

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
