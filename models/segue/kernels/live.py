"""Reading the live counts that `fold.py` writes. What these loops give has been faded."""

from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import (
    Float64s,
    Int32s,
    Int64Matrix,
    Int64s,
    Matrix,
    Scratch,
    array,
    compiled,
)
from segue.kernels.fold import ALL, FOLLOW_WINDOW, SPANS, WAYS, bucket

Keys = Annotated[NDArray[Any], array(types.int32, 2)]
Counts = Annotated[NDArray[Any], array(types.float32, 3)]
Totals = Annotated[NDArray[Any], array(types.float64, 2)]

FOLLOWS, FOLLOWS_LAST, FOLLOWS_SHARE, TOGETHER_SHARE = range(0, 4 * SPANS, SPANS)
"""The first of `SPANS` rows of `votes`."""
SHRINKAGE = 5
"""Added to a seed's count, so that what one user did next doesn't look certain."""
PRIOR_EVENTS = 2
"""How many events' worth of doubt a lift starts with."""


@compiled
def votes(
    pair_rows: Int32s,
    keys: Keys,
    counts: Counts,
    taken: Matrix,
    units: Float64s,
    starts: Int64s,
    seeds: Int64s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Matrix]:
    """What each query's newest items, the seeds, say of other items. A seed weighs 1 / its age."""
    offsets, end = np.zeros(len(starts), np.int64), 0
    items = np.empty(len(seeds) * keys.shape[1], np.int64)
    columns = np.zeros((4 * SPANS, len(items)), np.float32)
    for query in range(len(starts) - 1):
        for back, seed in enumerate(seeds[starts[query] : starts[query + 1]]):
            row, is_near = pair_rows[seed] - 1, back < FOLLOW_WINDOW
            for slot in range(keys.shape[1] if row >= 0 else 0):
                item = keys[row, slot] - 1
                if item < 0:
                    continue
                if not slots[item]:
                    items[end] = item
                    end += 1
                    slots[item] = end
                at = slots[item] - 1
                for span in range(SPANS):
                    follows = counts[row, slot, span] / (back + 1)
                    whole = taken[seed, span] + SHRINKAGE * units[span]
                    columns[FOLLOWS + span, at] += follows * is_near / units[span]
                    columns[FOLLOWS_LAST + span, at] += follows * (back == 0) / units[span]
                    columns[FOLLOWS_SHARE + span, at] += follows * is_near / whole
                    columns[TOGETHER_SHARE + span, at] += counts[row, slot, SPANS + span] / whole
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns


@compiled
def lifts(
    keys: Keys,
    counts: Counts,
    totals: Totals,
    taken: Matrix,
    units: Float64s,
    groups: Int64Matrix,
    offsets: Int64s,
    items: Int64s,
) -> Matrix:
    """[columns of `groups` × SPANS, items]: an item's count in its query's group ÷ the count that
    its share of all events would give it there.

    Where events are few, the longest half-life's lift is near 1, and the others are near that one.
    """
    found = np.ones((groups.shape[1] * SPANS, len(items)), np.float32)
    shares = np.empty(SPANS)
    for query in range(len(groups)):
        for column, group in enumerate(groups[query]):
            if group < 0:
                continue
            for span in range(SPANS):
                shares[span] = totals[group, span] / max(totals[ALL, span], units[span])
            for at in range(offsets[query], offsets[query + 1]):
                item, own, is_full = items[at], -1, True
                first = bucket(item, keys.shape[1])
                for slot in range(first, first + WAYS):
                    own = slot if keys[group, slot] == item + 1 else own
                    is_full &= keys[group, slot] != 0
                if own < 0 and is_full:  # The item may have lost its slot, so nothing is known.
                    continue
                prior = 1.0
                for span in range(SPANS - 1, -1, -1):
                    local = counts[group, own, span] if own >= 0 else 0.0
                    doubt = PRIOR_EVENTS * units[span]
                    lift = (local + doubt * prior) / (taken[item, span] * shares[span] + doubt)
                    found[column * SPANS + span, at] = lift
                    prior = lift if span == SPANS - 1 else prior
    return found
