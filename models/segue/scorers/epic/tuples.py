"""`network.TupleEncoder` in NumPy, for the items that are put while a bundle serves."""

from collections.abc import Mapping

import numpy as np

from segue.arrays import Floats, Ints
from segue.kernels.definitions import POSITIONS

ENCODER = "adapter.tuples"


def encode_tuples(weights: Mapping[str, Floats], sids: Ints, vectors: Floats) -> Floats:
    """From `Epic.state_dict()`. sids: [n, 4]. vectors: [n, vector_dim], standardised."""

    def linear(name: str, x: Floats) -> Floats:
        return x @ weights[f"{ENCODER}.{name}.weight"].T + weights.get(f"{ENCODER}.{name}.bias", 0)

    def norm(name: str, x: Floats) -> Floats:
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return x * weights[f"{ENCODER}.{name}.weight"] + weights[f"{ENCODER}.{name}.bias"]

    vocabulary = weights["backbone.codes.weight"]
    tokens = sids + len(vocabulary) // POSITIONS * np.arange(POSITIONS)
    codes = vocabulary[tokens] + weights[f"{ENCODER}.positions"]
    heads = linear("pair_input", codes)
    pairs = (heads.sum(axis=1) ** 2 - (heads**2).sum(axis=1)) / (POSITIONS * (POSITIONS - 1))
    hidden = linear("whole.1", norm("whole.0", codes.reshape(len(sids), -1)))
    encoded = linear("whole.3", hidden * (1 + np.tanh(hidden / 2)) / 2)
    of_pairs = linear("pair_output.1", norm("pair_output.0", pairs))
    encoded += np.tanh(weights[f"{ENCODER}.pair_scale"]) * of_pairs
    if f"{ENCODER}.vectors.weight" in weights:
        encoded += linear("vectors", vectors)
    return encoded / np.maximum(np.linalg.norm(encoded, axis=1, keepdims=True), 1e-12)
