"""Choosing each query's best allowed items.

Of items with equal scores, the one that is first in the catalog wins. To that end a score and its
item are packed into one integer, a key, and keys are compared. A batch's restrictions are the four
arrays of `search.selection.Restrictions`. They may also name items past a table's end.
"""

from typing import Annotated, Any

import numpy as np
from numba import types

from segue.kernels.compiling import (
    Columns,
    Float32s,
    Int64s,
    Masks,
    Scratch,
    array,
    compilable,
    compiled,
)

Scores = Annotated[Float32s, array(types.float32, writable=True)]
Keys = Annotated[Int64s, array(types.int64, writable=True)]

LOW_BITS = 0x7FFFFFFF
LOWEST = np.finfo(np.float32).min


@compilable
def _sortable(bits: Any) -> int:
    """A float's bits as an integer that sorts as the float does. It is its own inverse."""
    return bits ^ ((bits >> 31) & LOW_BITS)


@compilable
def score_key(score: Any, item: int) -> int:
    return _sortable(np.int64(np.float32(score).view(np.int32))) << 32 | LOW_BITS - item


@compilable
def key_item(key: int) -> int:
    return LOW_BITS - (key & LOW_BITS)


@compilable
def _key_score(key: int) -> Any:
    return np.int32(_sortable(key >> 32)).view(np.float32)


@compilable
def mark(slots: Scratch, items: Int64s, start: int, end: int, value: int) -> None:
    for at in range(start, end):
        if items[at] < len(slots):
            slots[items[at]] = value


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
def best_of_lists(
    offsets: Int64s, items: Int64s, scores: Float32s, counts: Int64s, in_order: bool
) -> tuple[Int64s, Int64s, Float32s]:
    """Each list's `counts` highest scores. An item that scores minus infinity is left out."""
    keys, kept = np.empty(offsets[-1] + 1, np.int64), np.zeros(len(offsets), np.int64)
    for query, count in enumerate(counts):
        start = end = kept[query]
        for at in range(offsets[query], offsets[query + 1]):
            keys[end] = score_key(scores[at], items[at])
            end += scores[at] != -np.inf
        _keep_largest(keys[start:end], count)
        kept[query + 1] = end = min(end, start + count)
        if in_order:
            sort_falling(keys[start:end])
    best = np.empty(kept[-1], np.float32)
    for at in range(len(best)):
        keys[at], best[at] = key_item(keys[at]), _key_score(keys[at])
    return kept, keys[: len(best)], best


@compiled
def leaders(
    scores: Scores, count: int, margin: float, excluded: Int64s, masks: Masks, row: int, found: Keys
) -> int:
    """List in `found` a few allowed items, among them all that come within `margin` of the
    count-th best. Returns how many. The scores of the items that aren't allowed are overwritten.

    The scores are dealt into columns. At least `count` items reach the count-th best column's best,
    so only the columns that come near that need a second look.
    """
    size = len(scores)
    for item in excluded:
        if item < size:
            scores[item] = -np.inf
    for item in range(size if row >= 0 else 0):
        scores[item] = scores[item] if masks[row, item] else np.float32(-np.inf)
    width = min(64 * (count // 20 + 3), size)
    bests = np.empty(width, np.float32)
    for column in range(width):
        bests[column] = scores[column]
    for first in range(width, size, width):
        part = scores[first : first + width]
        for column in range(len(part)):
            bests[column] = part[column] if part[column] > bests[column] else bests[column]
    for column in range(width):
        found[column] = score_key(bests[column], column)
    _keep_largest(found[:width], count)
    floor, end = np.float32(np.inf), 0
    for at in range(min(count, width)):
        floor = min(floor, _key_score(found[at]))
    floor = max(np.float32(floor - margin), LOWEST)
    near = 0
    for column in range(width):
        near += bests[column] >= floor
    # Where most columns come near, it is quicker to read the scores in order, as one column.
    step = 1 if 2 * near > width else width
    for column in range(step):
        for item in range(column, size if step == 1 or bests[column] >= floor else 0, step):
            found[end] = item
            end += scores[item] >= floor
    return end


@compiled
def best_of_catalog(
    scores: Columns, counts: Int64s, starts: Int64s, excluded: Int64s, masks: Masks, rows: Int64s
) -> tuple[Int64s, Int64s, Float32s]:
    offsets = np.zeros(len(counts) + 1, np.int64)
    items, own = np.empty(scores.size, np.int64), np.empty(scores.size, np.float32)
    for query, count in enumerate(counts):
        start, banned = offsets[query], excluded[starts[query] : starts[query + 1]]
        end = start + leaders(scores[query], count, 0.0, banned, masks, rows[query], items[start:])
        for at in range(start, end):
            own[at] = scores[query, items[at]]
        offsets[query + 1] = end
    return best_of_lists(offsets, items, own, counts, True)


@compiled
def best_allowed(
    offsets: Int64s,
    items: Int64s,
    scores: Float32s,
    counts: Int64s,
    in_order: bool,
    starts: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> tuple[Int64s, Int64s, Float32s]:
    kept = np.empty(len(items), np.float32)
    for query, row in enumerate(rows):
        mark(is_excluded, excluded, starts[query], starts[query + 1], 1)
        for at in range(offsets[query], offsets[query + 1]):
            item = items[at]
            is_kept = row < 0 or masks[row, item]
            kept[at] = scores[at] if is_kept and not is_excluded[item] else -np.inf
        mark(is_excluded, excluded, starts[query], starts[query + 1], 0)
    return best_of_lists(offsets, items, kept, counts, in_order)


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
        mark(is_excluded, excluded, starts[query], starts[query + 1], 1)
        for item in order:
            if end - offsets[query] == counts[query]:
                break
            if not is_excluded[item] and (row < 0 or masks[row, item]):
                items[end] = item
                end += 1
        offsets[query + 1] = end
        mark(is_excluded, excluded, starts[query], starts[query + 1], 0)
    return offsets, items[:end], np.zeros(end, np.float32)
