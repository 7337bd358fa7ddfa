"""The blend's rerank stage: a small network scores each candidate from its features."""

from functools import partial

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.manifest import FrozenModel
from segue.kernels.reranker import rerank


class Weights(FrozenModel):
    """A candidate scores `linear · x + output · relu(hidden @ x + bias)`, a log-likelihood."""

    linear: list[float]
    hidden: list[list[float]]
    bias: list[float]
    output: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    """Each feature is clipped to the range met in fitting, so a far-off `at` does no harm."""


class Reranker:
    def __init__(self, weights: Weights, rows: Ints | None = None) -> None:
        """`rows` says where each feature is in what it is called with, if they are out of order."""
        count, spare = len(weights.linear), (0, -(1 + len(weights.hidden)) % 4)
        first = np.pad(np.array([weights.linear, *weights.hidden], np.float32), (spare, (0, 0)))
        # relu(x + bias) is max(x, −bias) + bias, and the linear part is a unit with no floor.
        units = np.array([[-np.inf, *np.negative(weights.bias)], [1, *weights.output]], np.float32)
        limits = [weights.low or [-np.inf] * count, weights.high or [np.inf] * count]
        self._rerank = partial(
            rerank,
            first,
            np.pad(units, ((0, 0), spare)),
            float(np.dot(weights.output, weights.bias)),
            np.array(limits, np.float32),
            np.arange(count) if rows is None else rows,
        )

    def __call__(self, features: Floats) -> Floats:
        """features: [features, candidates]. Gives each one's score."""
        return self._rerank(np.ascontiguousarray(features, np.float32))
