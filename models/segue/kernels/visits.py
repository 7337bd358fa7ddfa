"""Loops that divide each query's history into visits. A query's cart follows its history."""

from enum import IntEnum

import numpy as np

from segue.kernels import definitions
from segue.kernels.compiling import (
    Float32s,
    Float64s,
    Int64s,
    Matrix,
    Scratch,
    compilable,
    compiled,
)
from segue.kernels.definitions import DAY
from segue.kernels.selection import sort_falling

is_new_visit = compilable(definitions.is_new_visit)

KEPT_EACH_VISIT = 0.8
MOST_SEEDS = 20
"""Of a larger cart or visit, this many items are looked up."""


class Own(IntEnum):
    """The columns of `purchases`."""

    VISITS = 0
    FADED_MEDIUM = 1
    FADED_LONG = 2
    FADED_BY_VISIT = 3
    VISITS_AGO = 4
    LAST_AGE = 5
    """Days from the item's last purchase to the history's last event."""
    FIRST_AGE = 6


@compilable
def last_time(starts: Int64s, cart_sizes: Int64s, times: Float64s, query: int) -> float:
    """Of the last event of a query's history, or NaN."""
    last = starts[query + 1] - cart_sizes[query] - 1
    return times[last] if last >= starts[query] else np.nan


@compiled
def purchases(
    starts: Int64s,
    cart_sizes: Int64s,
    events: Int64s,
    times: Float64s,
    by_day: bool,
    medium: float,
    long: float,
    longest_absence: float,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Matrix, Int64s]:
    """Each history's distinct items with the columns of `Own`, and its number of visits.

    A pause between two visits fades the earlier ones as if it had lasted `longest_absence` at most.
    """
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(len(events), np.int64), 0
    columns = np.zeros((Own.FIRST_AGE.value + 1, len(events)), np.float32)
    counts, counted_in = np.zeros(len(cart_sizes), np.int64), np.empty(len(events), np.int64)
    for query in range(len(cart_sizes)):
        last, visits_ago, by_visit = starts[query + 1] - cart_sizes[query] - 1, 0, 1.0
        skipped = 0.0
        for at in range(last, starts[query] - 1, -1):
            if at < last and is_new_visit(times[at], times[at + 1], by_day):
                visits_ago, by_visit = visits_ago + 1, by_visit * KEPT_EACH_VISIT
                if times[at + 1] - times[at] > longest_absence:
                    skipped += times[at + 1] - times[at] - longest_absence
            counts[query] = visits_ago + 1
            age = times[last] - times[at] if times[last] > times[at] else 0.0
            slot = slots[events[at]] - 1
            if slot < 0:
                slot, items[end] = end, events[at]
                end += 1
                slots[events[at]] = end
                columns[Own.VISITS_AGO.value, slot] = visits_ago
                columns[Own.LAST_AGE.value, slot] = age / DAY
            elif counted_in[slot] == visits_ago:
                continue
            counted_in[slot] = visits_ago
            columns[Own.VISITS.value, slot] += 1
            columns[Own.FADED_MEDIUM.value, slot] += np.exp2(min(skipped - age, 0.0) / medium)
            columns[Own.FADED_LONG.value, slot] += np.exp2(min(skipped - age, 0.0) / long)
            columns[Own.FADED_BY_VISIT.value, slot] += by_visit
            columns[Own.FIRST_AGE.value, slot] = age / DAY
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns, counts


@compiled
def baskets(
    starts: Int64s, cart_sizes: Int64s, events: Int64s, times: Float64s, by_day: bool
) -> tuple[Int64s, Int64s, Float32s]:
    """Each query's cart or, where it has none, its last visit: at most MOST_SEEDS items."""
    offsets, items = np.zeros(len(starts), np.int64), np.empty(len(events), np.int64)
    for query, cart_size in enumerate(cart_sizes):
        last, start = starts[query + 1] - 1, offsets[query]
        size = cart_size or 1
        while not cart_size and last - size >= starts[query]:
            if is_new_visit(times[last - size], times[last - size + 1], by_day):
                break
            size += 1
        # In catalog order, so that the order of the events can't change which are looked up.
        basket, distinct = items[start : start + size], 0
        for at in range(size):
            basket[at] = -events[last - at]
        sort_falling(basket)
        for item in basket:
            if not distinct or basket[distinct - 1] != -item:
                basket[distinct] = -item
                distinct += 1
        end = start
        for at in range(0, distinct, distinct // (MOST_SEEDS + 1) + 1):
            items[end] = basket[at]
            end += 1
        offsets[query + 1] = end
    return offsets, items[: offsets[-1]], np.ones(offsets[-1], np.float32)
