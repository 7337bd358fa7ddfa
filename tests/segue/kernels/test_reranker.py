"""The rerank stage's loops equal plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.reranker import with_gains
from segue.ranking.reranker import Reranker, Weights
from segue.search.lists import parts


@given(st.integers(0, 10**6), st.integers(0, 9), st.sampled_from([0, 1, 64, 150]), st.booleans())
def test_scores_equal_the_formula_of_the_weights(seed, units, count, has_limits):
    rng = np.random.default_rng(seed)
    hidden, (bias, output) = rng.normal(size=(units, 5)), rng.normal(size=(2, units))
    linear, rows = rng.normal(size=5), rng.permutation(8)[:5]
    features, limit = rng.normal(size=(8, count)).astype("f4"), 1 if has_limits else np.inf
    weights = Weights(
        linear=linear.tolist(),
        hidden=hidden.tolist(),
        bias=bias.tolist(),
        output=output.tolist(),
        **({"low": [-1] * 5, "high": [1] * 5} if has_limits else {}),
    )
    x = features[rows].clip(-limit, limit)
    expected = linear @ x + output @ np.maximum(hidden @ x + bias[:, None], 0)
    found = Reranker(weights, rows)(features)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_array_equal(Reranker(weights, rows)(features[:, 3:]), found[3:])


@given(st.integers(0, 10**6))
def test_a_gain_is_added_to_an_items_probability(seed):
    rng, offsets = np.random.default_rng(seed), np.array([0, 4, 4, 11])
    scores, shares = 5 * rng.random(11, "f4"), rng.random(11, "f4")
    found = with_gains(offsets, scores, shares, 0.6)
    for own in parts(offsets):
        gains = np.exp(scores[own]).sum() * np.maximum(shares[own] - 0.6, 0)
        np.testing.assert_allclose(np.exp(found[own]), np.exp(scores[own]) + gains, rtol=1e-5)
