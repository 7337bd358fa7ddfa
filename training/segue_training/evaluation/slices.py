"""Groups of cases whose figures are reported apart."""

import math
from itertools import pairwise

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.data.visits import DAY
from segue_training.data.cases import Cases

HEAD, MIDDLE = 0.8, 0.3
"""Popularity percentiles among the items that had events."""
SAME_BASKET = "same time"
UNITS = {"days": DAY, "hours": 3_600}
GAPS = {
    "under an hour": 3_600,
    "an hour to a day": DAY,
    "1 to 30 days": 30 * DAY,
    "30 days or more": np.inf,
}


def slices(cases: Cases, counts: Ints, log_end: float | None) -> dict[str, dict[str, Bools]]:
    """For each way of splitting the cases, its groups that are not empty.

    `log_end` is the end of what the models know, if the cases all come after it.
    """
    ways = {
        "activity": _activity(cases),
        "popularity": _popularity(cases, counts),
        "gap": _gap(cases),
        "age": {} if log_end is None else _age(cases.times - log_end),
    }
    return {
        way: {name: members for name, members in groups.items() if members.any()}
        for way, groups in ways.items()
    }


def _activity(cases: Cases) -> dict[str, Bools]:
    lengths = cases.ends - cases.starts
    low, high = np.quantile(lengths, [1 / 3, 2 / 3], method="lower").tolist()
    return {
        f"up to {low} events": lengths <= low,
        f"{low + 1} to {high} events": (lengths > low) & (lengths <= high),
        f"over {high} events": lengths > high,
    }


def _popularity(cases: Cases, counts: Ints) -> dict[str, Bools]:
    """By the median popularity of a case's right items."""
    with_unknown = np.append(counts, 0)
    own = np.array([np.sort(with_unknown[items])[len(items) // 2] for items in cases.answers])
    middle, head = np.quantile(counts[counts > 0], [MIDDLE, HEAD]) if own.any() else (0, 0)
    return {
        "head": own > head,
        "middle": (own > middle) & (own <= head),
        "tail": (own > 0) & (own <= middle),
        "never seen": own == 0,
    }


def _age(ages: Floats) -> dict[str, Bools]:
    """By the time since the log's end. The spans grow, as scores fall fastest at first.

    They start at the youngest case, which for test cases is after the validation period.
    """
    unit, seconds = next(
        (own for own in UNITS.items() if np.ptp(ages) >= 8 * own[1]), ("minutes", 60)
    )
    first = max(math.ceil(ages.min() / seconds) - 1, 0)
    step = math.ceil((ages.max() / seconds - first) / 8) or 1
    edges = [first + step * n for n in (0, 1, 2, 4, 8)]
    return {
        f"{low} to {high} {unit}": (ages > low * seconds) & (ages <= high * seconds)
        for low, high in pairwise(edges)
    }


def _gap(cases: Cases) -> dict[str, Bools]:
    """By the time from a history's last event to the right answer."""
    has_history = cases.ends > cases.starts
    gaps = np.full(len(cases), np.nan)
    last_times = cases.timeline.events.times[cases.ends[has_history] - 1]
    gaps[has_history] = cases.times[has_history] - last_times
    groups, shorter = {"first visit": ~has_history, SAME_BASKET: gaps == 0}, 0.0
    for name, longest in GAPS.items():
        groups[name] = (gaps > 0) & (gaps >= shorter) & (gaps < longest)
        shorter = longest
    return groups
