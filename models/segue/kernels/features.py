"""The loops behind `ranking/features/`, which names their rows. Each gives [rows, candidates].

An item past the end of the bundle's tables was added while serving, and has no events there.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import (
    Float32s,
    Float64s,
    Int64s,
    Matrix,
    Scratch,
    array,
    compilable,
    compiled,
)
from segue.kernels.definitions import DAY, TREND_SCALE, WINDOW, Stat
from segue.kernels.elementary import F, take_logs
from segue.kernels.lanes import read_ahead
from segue.kernels.lists import look_up, products
from segue.kernels.visits import Own, last_time

RECENT = 50
"""How many of the newest events `times_seen` counts in."""


@compilable
def _period(trend_times: Float64s, time: float) -> int:
    """An unknown time means the log's end."""
    period = 0
    for end in trend_times:
        period += not time < end
    return period


@compiled
def item_counts(
    offsets: Int64s,
    items: Int64s,
    item_stats: Matrix,
    units: Float32s,
    trends: Annotated[NDArray[Any], array(types.uint8, 2)],
    trend_times: Float64s,
    starts: Int64s,
    times: Float64s,
    ats: Float64s,
) -> Matrix:
    """Each `Stat` up to `IS_NEW`. Then popularity at the last event and at `at`, and all events."""
    first = Stat.IS_NEW.value + 1
    columns = np.zeros((first + 3, len(items)), F)
    for query in range(len(ats)):
        then = _period(trend_times, times[starts[query + 1] - 1])
        now = _period(trend_times, ats[query])
        for at in range(offsets[query], offsets[query + 1]):
            item = items[at]
            if item >= len(item_stats):
                columns[Stat.IS_NEW.value, at] = 1
                continue
            for stat in range(first):
                columns[stat, at] = item_stats[item, stat] / units[stat]
            columns[first, at] = trends[then, item] / TREND_SCALE
            columns[first + 1, at] = trends[now, item] / TREND_SCALE
            columns[first + 2, at] = trends[len(trends) - 1, item] / TREND_SCALE
    take_logs(columns, 0, Stat.REPEAT_RATE.value, 1.0)
    take_logs(columns, Stat.INTERVAL.value, Stat.INTERVAL.value + 1, 1.0)
    return columns


@compiled
def neighbour_counts(
    offsets: Int64s,
    items: Int64s,
    follower_offsets: Int64s,
    followers: Int64s,
    follower_counts: Matrix,
    together_offsets: Int64s,
    together: Int64s,
    together_votes: Matrix,
    also_offsets: Int64s,
    also_bought: Int64s,
    also_votes: Matrix,
    slots: Scratch,
) -> Matrix:
    """Logs of five follower counts, the basket's vote and its peak, and the favourites' vote."""
    of_newest = look_up(follower_offsets, followers, follower_counts[:5], offsets, items, slots)
    of_basket = look_up(together_offsets, together, together_votes, offsets, items, slots)
    of_favourites = look_up(also_offsets, also_bought, also_votes[:1], offsets, items, slots)
    columns = np.empty((8, len(items)), F)
    for at in range(len(items)):
        for row in range(5):
            columns[row, at] = of_newest[row, at]
        columns[5, at], columns[6, at] = of_basket[0, at], math.sqrt(of_basket[1, at])
        columns[7, at] = of_favourites[0, at]
    take_logs(columns, 0, len(columns), 1.0)
    return columns


@compiled
def log_probabilities(
    offsets: Int64s,
    table: Matrix,
    rows: Int64s,
    users: Matrix,
    best_offsets: Int64s,
    best: Float32s,
    most: int,
) -> Float32s:
    """Each row's score, normalised over the first `most` of its query's `best` scores."""
    scores = products(offsets, table, rows, users)
    for query in range(len(users)):
        first, total = best_offsets[query], 0.0
        for at in range(first, min(first + most, best_offsets[query + 1])):
            total += math.exp(best[at] - best[first])
        log_total = F(best[first] + math.log(total) if total else 0.0)
        for at in range(offsets[query], offsets[query + 1]):
            scores[at] -= log_total
    return scores


@compiled
def text_likeness(
    offsets: Int64s, text: Matrix, rows: Int64s, starts: Int64s, seen_text: Matrix, seen: Int64s
) -> Matrix:
    """The cosine with the last item, the highest with the last five, and the mean of ten."""
    columns, width = np.empty((3, len(rows)), F), text.shape[1]
    for query in range(len(offsets) - 1):
        last_event = starts[query + 1] - 1
        count = min(starts[query + 1] - starts[query], 2 * WINDOW)
        probes = np.zeros((WINDOW + 1, width), F)
        for back in range(max(count, WINDOW)):
            row, share = seen[last_event - min(back, count - 1)], F((back < count) / count)
            for axis in range(width):
                probes[WINDOW, axis] += seen_text[row, axis] * share
            for axis in range(width if back < WINDOW else 0):
                probes[back, axis] = seen_text[row, axis]
        for at in range(offsets[query], offsets[query + 1]):
            # Six sums in one loop, so that the candidate's text is read only once.
            last = second = third = fourth = fifth = mean = F(0)
            row = rows[at]
            read_ahead(text, rows, at)
            for axis in range(width):
                value = text[row, axis]
                last += value * probes[0, axis]
                second += value * probes[1, axis]
                third += value * probes[2, axis]
                fourth += value * probes[3, axis]
                fifth += value * probes[4, axis]
                mean += value * probes[5, axis]
            columns[0, at], columns[2, at] = last, mean
            columns[1, at] = max(max(max(last, second), max(third, fourth)), fifth)
    return columns


@compilable
def _overdue(days_since: float, interval: float, at: float) -> float:
    """The log of days since the last purchase ÷ the usual interval: 0 when the item is due."""
    if interval <= 0 or at != at:
        return 0.0
    return min(max(math.log((days_since + 0.01) / (interval + 0.01)), -4.0), 4.0)


@compilable
def _own_purchases(
    own: Matrix,
    usual: float,
    visits: int,
    away: float,
    at: float,
    columns: Matrix,
    slot: int,
    to: int,
) -> None:
    """Rows 0 to 11, of an item that the user has bought. `usual` is everyone's interval for it."""
    times, ago = own[Own.VISITS.value, slot], own[Own.VISITS_AGO.value, slot]
    last_age, first_age = own[Own.LAST_AGE.value, slot], own[Own.FIRST_AGE.value, slot]
    days_since, interval = last_age + away, (first_age - last_age) / max(times - 1, 1.0)
    columns[0, to], columns[1, to], columns[2, to] = 1, times / (visits + 1), ago == 0
    columns[3, to] = _overdue(days_since, interval, at)
    columns[4, to] = _overdue(days_since, usual, at)
    for row in range(Own.VISITS_AGO.value + 1):
        columns[5 + row, to] = own[row, slot]
    columns[10, to], columns[11, to] = days_since, interval


@compiled
def of_user(
    offsets: Int64s,
    items: Int64s,
    own_offsets: Int64s,
    own_items: Int64s,
    own: Matrix,
    visits: Int64s,
    item_stats: Matrix,
    starts: Int64s,
    cart_sizes: Int64s,
    events: Int64s,
    times: Float64s,
    ats: Float64s,
    slots: Scratch,
) -> Matrix:
    """12 rows from the user's purchases, 2 from their newest events, and 9 of the request."""
    columns, request = np.zeros((23, len(items)), F), np.empty(9, F)
    for query, at in enumerate(ats):
        start, end = starts[query], starts[query + 1]
        last = last_time(starts, cart_sizes, times, query)
        away, lines, repeats = (at - last) / DAY if at > last else 0.0, 0.0, 0.0
        for to in range(offsets[query], offsets[query + 1]):
            slots[items[to]] = to + 1
        for slot in range(own_offsets[query], own_offsets[query + 1]):
            item, count = own_items[slot], own[Own.VISITS.value, slot]
            lines, repeats = lines + count, repeats + count - 1
            if slots[item]:
                usual = item_stats[item, Stat.INTERVAL.value] if item < len(item_stats) else 0.0
                _own_purchases(own, usual, visits[query], away, at, columns, slot, slots[item] - 1)
        for event in range(max(start, end - RECENT), end):
            if slots[events[event]]:
                columns[12, slots[events[event]] - 1] += 1
                columns[13, slots[events[event]] - 1] += event == end - 1
        gap = times[end - 1] - times[max(end - 2, start)]
        request[0], request[1], request[2] = end - start, gap if gap > 0 else 0, visits[query]
        request[3], request[4], request[5] = lines / max(visits[query], 1), away, cart_sizes[query]
        request[6], request[7], request[8] = repeats / (lines + 1), last == last, at == at
        for to in range(offsets[query], offsets[query + 1]):
            slots[items[to]] = 0
            for row in range(len(request)):
                columns[14 + row, to] = request[row]
    take_logs(columns, 5, 20, 1.0)
    return columns
