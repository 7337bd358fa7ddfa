"""The sums over a sparse table of neighbours equal products with its dense form."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.neighbours import Count, count_followers, damped_votes
from segue.search.lists import flatten, parts

SIZE = 12
SEEDS = st.integers(0, 10**6)


def made_up(rng):
    """A table [item, neighbour, 2] and its sparse form, and three queries' weighted seeds."""
    present = rng.random((SIZE, SIZE)) < 0.3
    dense = (1 + rng.random((SIZE, SIZE, 2), "f4")) * present[..., None]
    sparse = np.append(0, present.sum(axis=1).cumsum()), present.nonzero()[1].astype("i4")
    starts, seeds = flatten([rng.integers(SIZE, size=rng.integers(1, 5)) for _ in range(3)])
    return dense, (*sparse, dense[present]), (starts, seeds, 1 + rng.random(len(seeds), "f4"))


def assert_tally(tally, expected):
    """expected: for each query, [columns, catalog]."""
    offsets, items, columns = tally
    for own, dense in zip(parts(offsets), expected, strict=True):
        assert sorted(items[own]) == dense[0].nonzero()[0].tolist()
        np.testing.assert_allclose(columns[:, own], np.array(dense)[:, items[own]], rtol=1e-5)


@given(SEEDS)
def test_follower_counts_equal_sums_of_dense_rows(seed):
    dense, table, (starts, seeds, weights) = made_up(np.random.default_rng(seed))
    scratch = np.zeros(SIZE, np.int32)

    def counts(own):
        after, before = dense[seeds[own]].transpose(2, 0, 1)
        columns = {
            Count.AFTER: after.sum(0),
            Count.BEFORE: before.sum(0),
            Count.AFTER_LAST: after[0],
            Count.BEFORE_LAST: before[0],
            Count.AFTER_BY_RECENCY: weights[own] @ after,
            Count.EITHER: (after + before).sum(0),
        }
        return [columns[column] for column in Count]

    found = count_followers(*table, starts, seeds, weights, scratch)
    assert_tally(found, map(counts, parts(starts)))
    assert not scratch.any()


@given(SEEDS)
def test_damped_votes_equal_a_weighted_mean_of_dense_rows(seed):
    rng = np.random.default_rng(seed)
    dense, table, (starts, seeds, weights) = made_up(rng)
    damping, scratch = 1 + rng.random(SIZE, "f4"), np.zeros(SIZE, np.int32)
    damped = dense[..., 0] * np.outer(damping, damping)

    def votes(own):
        terms = 100 * damped[seeds[own]] * weights[own, None] / weights[own].sum()
        return terms.sum(0), np.square(terms).sum(0)

    found = damped_votes(*table, damping, starts, seeds, weights, scratch)
    assert_tally(found, map(votes, parts(starts)))
    assert not scratch.any()
