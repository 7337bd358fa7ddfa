"""The blend's rerank stage: a small network scores each candidate from its features."""

import numpy as np

from segue.arrays import Floats
from segue.bundle.manifest import FrozenModel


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
    def __init__(self, weights: Weights) -> None:
        self._first = np.array([weights.linear, *weights.hidden], np.float32)
        self._floors = -np.array([np.inf, *weights.bias], np.float32)[:, None]
        self._output = np.array([1, *weights.output], np.float32)
        self._constant = np.float32(np.dot(weights.output, weights.bias))
        self._range = None
        if weights.low and weights.high:
            self._range = np.array([weights.low, weights.high], np.float32)[:, :, None]

    def __call__(self, features: Floats) -> Floats:
        """features: [features, candidates], which are overwritten. Gives each one's score."""
        if self._range is not None:
            np.maximum(features, self._range[0], out=features)
            np.minimum(features, self._range[1], out=features)
        layer = self._first @ features
        # relu(x + bias) is max(x, −bias) + bias, which takes one pass less.
        return self._output @ np.maximum(layer, self._floors, out=layer) + self._constant
