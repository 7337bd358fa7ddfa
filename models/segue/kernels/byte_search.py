"""Search in two passes: every item roughly, from bytes, and then the leaders exactly."""

import math
from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import Float32s, Int64s, Masks, Matrix, array, compiled
from segue.kernels.lanes import LANES, filled, load, multiply_add, read_ahead, store
from segue.kernels.panels import one_row
from segue.kernels.selection import best_of_lists, leaders

Codes = Annotated[NDArray[Any], array(types.int8, 2)]

DEVIATIONS, LONG_DEVIATIONS = 5.0, 3.0
"""An item is rescored if its rough score is within this many standard errors of the k-th best.

The second is for a narrow pass that seeks over `MOST_NARROWED` items, whose last matters little.
"""
MOST_NARROWED, ITEMS_EACH = 20, 400
"""A list is short if it has at most so many items, or one for each so many of the table's.

For a longer one, rescoring would cost more than a narrow pass saves.
"""


@compiled
def best_by_codes(
    table: Matrix,
    codes: Codes,
    scales: Matrix,
    to_weights: Matrix,
    narrow: int,
    rounding: float,
    boosts: Float32s,
    floors: Float32s,
    vectors: Matrix,
    counts: Int64s,
    starts: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
) -> tuple[Int64s, Int64s, Float32s]:
    """codes: panels of the items' coordinates, each of variance 1. scales: [1, items], padded.

    `to_weights` turns a vector into the weight of each coordinate. A short list with no mask and
    no boosts reads only the first `narrow` of them. `rounding` is the variance that rounding adds
    to one. `boosts`, unless empty, are added to the items' scores. `floors`, unless empty, are
    the rough scores under which each query has no use for an item.
    """
    size, dim = table.shape
    weights, rough = np.empty((1, dim), np.float32), np.empty((1, size + LANES), np.float32)
    offsets, items = np.zeros(len(counts) + 1, np.int64), np.empty(size, np.int64)
    scores, room = np.empty(size, np.float32), 0
    for count in counts:
        room += min(count, size)
    best, best_scores = np.empty(room, np.int64), np.empty(room, np.float32)
    for query, count in enumerate(counts):
        is_short = count <= max(MOST_NARROWED, size // ITEMS_EACH)
        width = narrow if is_short and rows[query] < 0 and not len(boosts) else dim
        variance = 0.0
        for coordinate in range(dim):
            weight = np.float32(0)
            for axis in range(dim):
                weight += to_weights[coordinate, axis] * vectors[query, axis]
            weights[0, coordinate] = weight
            variance += float(weight) * float(weight) * (rounding if coordinate < width else 1.0)
        for panel in range((size + LANES - 1) // LANES):
            sums = one_row(weights, 0, codes, panel * dim, width)
            scaled = multiply_add(sums, load(scales, 0, panel * LANES), filled(0))
            store(rough, 0, panel * LANES, scaled)
        for item in range(size if len(boosts) else 0):
            rough[0, item] += boosts[item]

        deviations = LONG_DEVIATIONS if width < dim and count > MOST_NARROWED else DEVIATIONS
        margin, own = deviations * math.sqrt(variance), excluded[starts[query] : starts[query + 1]]
        ends = np.zeros(2, np.int64)
        ends[1] = leaders(rough[0, :size], count, margin, own, masks, rows[query], items)
        if len(floors):
            leading, ends[1] = ends[1], 0
            for at in range(leading):
                items[ends[1]] = item = items[at]
                ends[1] += rough[0, item] >= floors[query] - margin
        for at in range(ends[1]):
            read_ahead(table, items[: ends[1]], at)
            item, score = items[at], np.float32(0)
            for axis in range(dim):
                score += table[item, axis] * vectors[query, axis]
            scores[at] = score + boosts[item] if len(boosts) else score
        _, kept, kept_scores = best_of_lists(ends, items, scores, counts[query : query + 1], True)
        for at in range(len(kept)):
            best[offsets[query] + at], best_scores[offsets[query] + at] = kept[at], kept_scores[at]
        offsets[query + 1] = offsets[query] + len(kept)
    return offsets, best[: offsets[-1]], best_scores[: offsets[-1]]
