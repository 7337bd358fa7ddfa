"""The loops of the blend's rerank stage."""

import math

import numpy as np

from segue.kernels.compiling import Float32s, Int64s, Matrix, compiled
from segue.kernels.lanes import LANES, filled, larger, multiply_add, store
from segue.kernels.panels import four_rows

LOW, HIGH = range(2)
FLOOR, OUTPUT = range(2)


@compiled
def rerank(
    first: Matrix, units: Matrix, constant: float, limits: Matrix, rows: Int64s, features: Matrix
) -> Float32s:
    """`constant + units[OUTPUT] · max(first @ x, units[FLOOR])` for each column of `features`.

    x is these `rows` of the column, within `limits`. `first` has a multiple of four rows.
    """
    count = features.shape[1]
    scores = np.empty((1, count + LANES), np.float32)
    panel = np.zeros((len(rows), LANES), np.float32)
    for start in range(0, count, LANES):
        for feature, row in enumerate(rows):
            low, high, own = limits[LOW, feature], limits[HIGH, feature], features[row, start:]
            for lane in range(min(LANES, len(own))):
                value = own[lane] if own[lane] > low else low
                panel[feature, lane] = value if value < high else high
        total = filled(constant)
        for unit in range(0, len(first), 4):
            for at, sums in enumerate(four_rows(first, unit, panel, 0, len(rows))):
                active = larger(sums, filled(units[FLOOR, unit + at]))
                total = multiply_add(active, filled(units[OUTPUT, unit + at]), total)
        store(scores, 0, start, total)
    return scores[0, :count]


@compiled
def with_gains(offsets: Int64s, scores: Float32s, shares: Float32s, least: float) -> Float32s:
    """Add to each item's probability what its share has above `least`. Scores are logs."""
    found = np.empty(len(scores), np.float32)
    for query in range(len(offsets) - 1):
        top, total = -np.inf, 0.0
        for at in range(offsets[query], offsets[query + 1]):
            top = max(top, float(scores[at]))
        for at in range(offsets[query], offsets[query + 1]):
            found[at] = scores[at]
            if shares[at] > least:
                for other in range(offsets[query], offsets[query + 1] if total == 0 else 0):
                    total += math.exp(scores[other] - top)
                found[at] = top + math.log(
                    math.exp(scores[at] - top) + total * (shares[at] - least)
                )
    return found
