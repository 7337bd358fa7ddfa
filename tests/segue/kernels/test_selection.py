"""The compiled selections equal a plain sort."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.selection import sort_falling
from segue.search.lists import Lists, flatten
from segue.search.query import Allowed
from segue.search.selection import (
    Restrictions,
    best_allowed,
    best_of_catalog,
    first_allowed,
)

CASES = st.integers(0, 10**6), st.integers(1, 2_000), st.integers(1, 5)


def made_up(seed, size, queries):
    """Scores with ties and both signs, each query's k and restrictions, and its items in order."""
    rng = np.random.default_rng(seed)
    scores = (rng.integers(-40, 40, (queries, size)) + 0.5).astype(np.float32)
    masks = [None, rng.random(size) < 0.5, rng.random(size) < 0.01]
    each = [
        Allowed(rng.integers(size, size=rng.integers(20)), masks[rng.integers(3)]) for _ in scores
    ]
    in_order = [
        sorted(allowed.as_mask(size).nonzero()[0].tolist(), key=lambda item: -row[item])
        for row, allowed in zip(scores, each, strict=True)
    ]
    return scores, rng.choice([1, 10, 141, 3_000], queries), Restrictions.of(each), in_order


def assert_lists(found, scores, counts, in_order):
    for ranked, row, count, order in zip(found.ranked(), scores, counts, in_order, strict=True):
        assert ranked.items.tolist() == order[:count]
        assert ranked.scores.tolist() == row[order[:count]].tolist()


@given(*CASES)
def test_the_best_of_a_catalog_equal_a_stable_sort(seed, size, queries):
    scores, counts, allowed, in_order = made_up(seed, size, queries)
    found = best_of_catalog(scores.copy(), counts, allowed)
    assert_lists(found, scores, counts, in_order)


@given(*CASES)
def test_the_order_of_a_list_changes_nothing(seed, size, queries):
    scores, counts, allowed, in_order = made_up(seed, size, queries)
    shuffled, scratch = np.random.default_rng(seed).permutation(size), np.zeros(size, np.int32)
    lists = Lists(*flatten([shuffled] * queries), scores[:, shuffled].ravel())
    found = best_allowed(lists, counts, allowed, scratch)
    assert_lists(found, scores, counts, in_order)
    assert not scratch.any()


@given(*CASES)
def test_the_first_allowed_items_keep_their_order(seed, size, queries):
    _, counts, allowed, in_order = made_up(seed, size, queries)
    scratch = np.zeros(size, np.int32)
    found = first_allowed(np.arange(size)[::-1].copy(), counts, allowed, scratch).ranked()
    for ranked, count, items in zip(found, counts, in_order, strict=True):
        assert ranked.items.tolist() == sorted(items, reverse=True)[:count]
    assert not scratch.any()


@given(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=200))
def test_sort_falling_equals_a_reversed_sort(values):
    keys = np.array(values, np.int64)
    sort_falling(keys)
    assert keys.tolist() == sorted(values, reverse=True)
