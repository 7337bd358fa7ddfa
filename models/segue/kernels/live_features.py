"""The loops behind `ranking/features/of_live.py`, which names their rows."""

import math
from typing import Any

import numpy as np

from segue.kernels.compiling import (
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    Matrix,
    Scratch,
    compilable,
    compiled,
)
from segue.kernels.elementary import F, take_logs, tanh
from segue.kernels.fold import ALL, INSIDE, OPENING, SPANS
from segue.kernels.lists import look_up
from segue.kernels.live import Counts, Keys, Totals, lifts
from segue.kernels.visits import is_new_visit, last_time

RARE = 0.2
"""Added to a count before its log is taken."""


@compiled
def of_lists(
    offsets: Int64s,
    items: Int64s,
    scores: Float32s,
    first_offsets: Int64s,
    first: Int64s,
    first_scores: Float32s,
    vote_offsets: Int64s,
    voted: Int64s,
    votes: Matrix,
    starts: Int64s,
    events: Int64s,
    slots: Scratch,
) -> Matrix:
    """The logs of the `votes`. Then 3 rows from the first list, and 2 from the history."""
    found, row = look_up(vote_offsets, voted, votes, offsets, items, slots), len(votes)
    columns = np.zeros((row + 5, len(items)), F)
    for kind in range(row):
        factor = F(100 if kind >= 2 * SPANS else 1)  # The shares, as percentages.
        for at in range(len(items)):
            columns[kind, at] = found[kind, at] * factor
    for query in range(len(offsets) - 1):
        start, length = first_offsets[query], first_offsets[query + 1] - first_offsets[query]
        for at in range(offsets[query], offsets[query + 1]):
            slots[items[at]] = at + 1
            columns[row + 1, at] = scores[at] - (first_scores[start] if length else F(0))
        for place in range(length):
            to = slots[first[start + place]] - 1
            if to >= 0:
                columns[row, to], columns[row + 2, to] = length / (place + 1) - 1, 1
        for event in range(starts[query], starts[query + 1]):
            to = slots[events[event]] - 1
            if to >= 0:
                columns[row + 3, to], columns[row + 4, to] = 1, 1 / (starts[query + 1] - event)
        for at in range(offsets[query], offsets[query + 1]):
            slots[items[at]] = 0
    take_logs(columns, 0, row + 1, 1.0)
    return columns


@compilable
def _pause(last: float, at: float, clock: float) -> tuple[float, bool]:
    """The seconds since the user's last event, and whether that ends a visit.

    With no `at`, it is the newest event of all. A history with no times is of the visit under way.
    """
    if at != at:
        at = last if last > clock else clock
    return at - last if at > last else 0.0, last == last and is_new_visit(last, at, False)


@compiled
def of_counts(
    offsets: Int64s,
    items: Int64s,
    keys: Keys,
    counts: Counts,
    totals: Totals,
    taken: Matrix,
    units: Float64s,
    leaders: Float64s,
    users: Int32s,
    first_met: Float64s,
    trained_shares: Float32s,
    catalog_size: int,
    clock: float,
    half_life: float,
    starts: Int64s,
    cart_sizes: Int64s,
    times: Float64s,
    ats: Float64s,
) -> Any:
    """`SPANS` rows of counts and of visit lifts, then nine more. `half_life` is the shortest."""
    row, groups = 2 * SPANS, np.empty((len(ats), 1), np.int64)
    columns = np.zeros((row + 9, len(items)), F)
    for query in range(len(ats)):
        length = starts[query + 1] - starts[query]
        away, has_paused = _pause(last_time(starts, cart_sizes, times, query), ats[query], clock)
        away = math.log1p(away / half_life)
        opens = not length or (has_paused and not cart_sizes[query])
        groups[query, 0] = OPENING if opens else INSIDE
        for at in range(offsets[query], offsets[query + 1]):
            item = items[at]
            age = (clock - first_met[item]) / half_life if users[item] else 0.0
            columns[row, at] = trained_shares[item] * F(catalog_size)
            columns[row + 1, at], columns[row + 2, at] = age if age > 0 else 0, length
            columns[row + 3, at], columns[row + 4, at] = leaders[0] / units[0], away
            columns[row + 5, at], columns[row + 6, at] = opens, trained_shares[item] == 0

    by_visit = lifts(keys, counts, totals, taken, units, groups, offsets, items)
    for span in range(SPANS):
        unit, leader = F(units[span]), F(leaders[span] / units[span] + RARE)
        total = F(totals[ALL, span] / units[span] + 1)
        for at, item in enumerate(items):
            count = taken[item, span] / unit
            columns[span, at] = (count + F(RARE)) / leader
            columns[SPANS + span, at] = by_visit[span, at]
            surge = (count - F(2) * math.sqrt(count)) / total - trained_shares[item]
            if span < SPANS - 1 and surge > columns[row + 7, at]:
                columns[row + 7, at] = surge
    take_logs(columns, 0, row, 0.0)
    take_logs(columns, row, row + 4, 1.0)
    for at in range(len(items)):
        columns[row + 8, at] = tanh(columns[row + 4, at] - columns[row + 1, at])
    return columns
