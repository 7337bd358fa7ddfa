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
VOTERS = 10
"""How many of a history's newest items vote."""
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
    events: Int64s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Matrix]:
    """What each query's newest items, the seeds, say of other items. A seed weighs 1 / its age."""
    offsets, end = np.zeros(len(starts), np.int64), 0
    items = np.empty(min(len(events), VOTERS * (len(starts) - 1)) * keys.shape[1], np.int64)
    columns = np.zeros((4 * SPANS, len(items)), np.float32)
    factors = np.empty(4 * SPANS, np.float32)
    for query in range(len(starts) - 1):
        for back in range(min(VOTERS, starts[query + 1] - starts[query])):
            seed, weight = events[starts[query + 1] - 1 - back], (back < FOLLOW_WINDOW) / (back + 1)
            for span in range(SPANS):
                whole = taken[seed, span] + SHRINKAGE * units[span]
                factors[FOLLOWS + span] = weight / units[span]
                factors[FOLLOWS_LAST + span] = (back == 0) / units[span]
                factors[FOLLOWS_SHARE + span] = weight / whole
                factors[TOGETHER_SHARE + span] = 1 / whole
            row = pair_rows[seed] - 1
            for slot in range(keys.shape[1] if row >= 0 else 0):
                item = keys[row, slot] - 1
                if item < 0:
                    continue
                if not slots[item]:
                    items[end] = item
                    end += 1
                    slots[item] = end
                at = slots[item] - 1
                for kind in range(0 if weight else TOGETHER_SHARE, 4 * SPANS):
                    column = kind % SPANS + SPANS * (kind >= TOGETHER_SHARE)
                    columns[kind, at] += counts[row, slot, column] * factors[kind]
        for at in range(offsets[query], end):
            slots[items[at]] = 0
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
