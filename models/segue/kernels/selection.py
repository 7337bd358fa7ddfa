"""Choosing each query's best allowed items.

Of items with equal scores, the one that is first in the catalog wins. To that end a score and its
item are packed into one integer, a key, and keys are compared. A batch's restrictions are the four
arrays of `search.selection.Restrictions`.
"""

from typing import Annotated

import numpy as np
from numba import types

from segue.kernels.compiling import (
    Float32s,
    Int64s,
    Masks,
    Matrix,
    Scratch,
    array,
    compilable,
    compiled,
)

Scores = Annotated[Matrix, array(types.float32, 2, writable=True)]
Keys = Annotated[Int64s, array(types.int64, writable=True)]

LOW_BITS = 0x7FFFFFFF


@compilable
def _sortable(bits: int) -> int:
    """A float's bits as an integer that sorts as the float does. It is its own inverse."""
    return bits ^ ((bits >> 31) & LOW_BITS)


@compilable
def _key(bits: int, item: int) -> int:
    return int(_sortable(bits)) << 32 | LOW_BITS - int(item)


@compiled
def _keep_largest(keys: Keys, count: int) -> None:
    """Quickselect: move the largest keys to the front. They must be distinct."""
    low, high = 0, len(keys)
    while low < count < high:
        middle, edge = (low + high) // 2, low
        pivot, keys[middle] = keys[middle], keys[high - 1]
        for at in range(low, high - 1):
            # Swapping every time is quicker than a branch that can't be predicted.
            key, keys[at] = keys[at], keys[edge]
            keys[edge] = key
            edge += key > pivot
        keys[high - 1] = keys[edge]
        keys[edge] = pivot
        low, high = (edge + 1, high) if edge < count else (low, edge)


@compiled
def sort_falling(keys: Keys) -> None:
    """Shell's sort, as Numba's own takes seconds to compile."""
    gap = len(keys)
    while gap > 1:
        gap = gap // 4 | 1
        for at in range(gap, len(keys)):
            key = keys[at]
            while at >= gap and keys[at - gap] < key:
                keys[at] = keys[at - gap]
                at -= gap
            keys[at] = key


@compiled
def _unpack(keys: Int64s) -> tuple[Int64s, Float32s]:
    items, bits = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32)
    for at, key in enumerate(keys):
        items[at], bits[at] = LOW_BITS - (key & LOW_BITS), _sortable(key >> 32)
    return items, bits.view(np.float32)


@compiled
def best_of_lists(
    offsets: Int64s, items: Int64s, scores: Float32s, counts: Int64s, in_order: bool
) -> tuple[Int64s, Int64s, Float32s]:
    bits, keys = scores.view(np.int32), np.empty(len(items) + 1, np.int64)
    kept = np.zeros(len(offsets), np.int64)
    for query, count in enumerate(counts):
        start = end = kept[query]
        for at in range(offsets[query], offsets[query + 1]):
            keys[end] = _key(bits[at], items[at])
            end += scores[at] != -np.inf
        _keep_largest(keys[start:end], count)
        kept[query + 1] = end = min(end, start + count)
        if in_order:
            sort_falling(keys[start:end])
    return kept, *_unpack(keys[: kept[-1]])


@compiled
def best_of_catalog(
    scores: Scores, counts: Int64s, offsets: Int64s, excluded: Int64s, masks: Masks, rows: Int64s
) -> tuple[Int64s, Int64s, Float32s]:
    """A row is dealt into columns. At least `count` items reach the count-th best column's best,
    so only those items, of only those columns, need comparing.
    """
    size, room = scores.shape[1], scores.shape[1]
    for count in counts:
        room += min(count, size)
    keys, kept = np.empty(room + 1, np.int64), np.zeros(len(counts) + 1, np.int64)
    bests = np.empty(size, np.float32)
    for query, count in enumerate(counts):
        own, start = scores[query], kept[query]
        for item in excluded[offsets[query] : offsets[query + 1]]:
            own[item] = -np.inf
        if rows[query] >= 0:
            mask = masks[rows[query]]
            for item in range(size):
                own[item] = own[item] if mask[item] else -np.inf

        width = min(64 * (count // 20 + 3), size)
        for column in range(width):
            bests[column] = own[column]
        for first in range(width, size, width):
            part = own[first : first + width]
            for column in range(len(part)):
                bests[column] = part[column] if part[column] > bests[column] else bests[column]
        bits = bests.view(np.int32)
        for column in range(width):
            keys[start + column] = _key(bits[column], column)
        _keep_largest(keys[start : start + width], count)
        floor = np.float32(np.inf)
        for key in keys[start : start + min(count, width)]:
            floor = min(floor, bests[LOW_BITS - (key & LOW_BITS)])

        bits, end = own.view(np.int32), start
        for column in range(width):
            if bests[column] >= floor:
                for item in range(column, size, width):
                    keys[end] = _key(bits[item], item)
                    end += (own[item] >= floor) & (own[item] != -np.inf)
        _keep_largest(keys[start:end], count)
        kept[query + 1] = min(end, start + count)
    return kept, *_unpack(keys[: kept[-1]])


@compiled
def only_allowed(
    offsets: Int64s,
    items: Int64s,
    scores: Float32s,
    starts: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> Float32s:
    kept = np.empty(len(items), np.float32)
    for query, row in enumerate(rows):
        own = excluded[starts[query] : starts[query + 1]]
        for item in own:
            is_excluded[item] = 1
        for at in range(offsets[query], offsets[query + 1]):
            is_allowed = not is_excluded[items[at]] and (row < 0 or masks[row, items[at]])
            kept[at] = scores[at] if is_allowed else -np.inf
        for item in own:
            is_excluded[item] = 0
    return kept


@compiled
def first_allowed(
    order: Int64s,
    counts: Int64s,
    starts: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> tuple[Int64s, Int64s, Float32s]:
    room = 0
    for count in counts:
        room += min(count, len(order))
    offsets, items, end = np.zeros(len(counts) + 1, np.int64), np.empty(room, np.int64), 0
    for query, row in enumerate(rows):
        own = excluded[starts[query] : starts[query + 1]]
        for item in own:
            is_excluded[item] = 1
        for item in order:
            if end - offsets[query] == counts[query]:
                break
            if not is_excluded[item] and (row < 0 or masks[row, item]):
                items[end] = item
                end += 1
        offsets[query + 1] = end
        for item in own:
            is_excluded[item] = 0
    return offsets, items[:end], np.zeros(end, np.float32)
