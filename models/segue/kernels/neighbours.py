"""Summing what a few seed items say of their neighbours.

A table of neighbours is sparse: item `i` has the entries `rows[i]:rows[i + 1]` of `neighbours` and
`counts`. A seed past the end of the table has none.
"""

from enum import IntEnum

import numpy as np

from segue.kernels.compiling import (
    Float32s,
    Int32s,
    Int64s,
    Matrix,
    Scratch,
    compilable,
    compiled,
)


class Count(IntEnum):
    """The columns of `count_followers`: how often an item came after, or before, the seeds."""

    AFTER = 0
    BEFORE = 1
    AFTER_LAST = 2
    BEFORE_LAST = 3
    AFTER_BY_RECENCY = 4
    EITHER = 5


@compilable
def _entries(rows: Int64s, seed: int) -> range:
    return range(rows[min(seed, len(rows) - 1)], rows[min(seed + 1, len(rows) - 1)])


@compilable
def _most_neighbours(rows: Int64s, seeds: Int64s) -> int:
    total = 0
    for seed in seeds:
        total += len(_entries(rows, seed))
    return total


@compiled
def count_followers(
    rows: Int64s,
    neighbours: Int32s,
    counts: Matrix,
    starts: Int64s,
    seeds: Int64s,
    weights: Float32s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Matrix]:
    """Each query's distinct neighbours, with the columns of `Count`. Seeds are newest first."""
    room = _most_neighbours(rows, seeds)
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(room, np.int64), 0
    columns = np.zeros((Count.EITHER.value + 1, room), np.float32)
    for query in range(len(starts) - 1):
        for at in range(starts[query], starts[query + 1]):
            for row in _entries(rows, seeds[at]):
                item, after, before = neighbours[row], counts[row, 0], counts[row, 1]
                if not slots[item]:
                    items[end] = item
                    end += 1
                    slots[item] = end
                slot = slots[item] - 1
                columns[Count.AFTER.value, slot] += after
                columns[Count.BEFORE.value, slot] += before
                columns[Count.AFTER_BY_RECENCY.value, slot] += after * weights[at]
                columns[Count.EITHER.value, slot] += after + before
                if at == starts[query]:
                    columns[Count.AFTER_LAST.value, slot] = after
                    columns[Count.BEFORE_LAST.value, slot] = before
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns


@compiled
def damped_votes(
    rows: Int64s,
    neighbours: Int32s,
    counts: Matrix,
    damping: Float32s,
    starts: Int64s,
    seeds: Int64s,
    weights: Float32s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Matrix]:
    """Each query's distinct neighbours, with the sum of their votes and of the votes' squares."""
    room = _most_neighbours(rows, seeds)
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(room + 1, np.int64), 0
    columns = np.zeros((2, room), np.float32)
    for query in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[query], starts[query + 1]):
            total += weights[at]
        for at in range(starts[query], starts[query + 1]):
            of_seed = damping[seeds[at]] if seeds[at] < len(damping) else 0.0
            weight = np.float32(100 * weights[at] / total * of_seed)
            for row in _entries(rows, seeds[at]):
                # Written without a branch on whether the item is new, which can't be predicted.
                items[end] = item = neighbours[row]
                is_new = slots[item] == 0
                end += is_new
                slots[item] = slot = slots[item] + is_new * end
                vote = weight * counts[row, 0] * damping[item]
                columns[0, slot - 1] += vote
                columns[1, slot - 1] += vote * vote
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns
