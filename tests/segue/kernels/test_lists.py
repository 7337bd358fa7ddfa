"""The loops over a batch's lists equal plain NumPy, one list at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.lists import look_up, merge, newest, products, renumbered, widened
from segue.search.lists import flatten, parts

SIZE, QUERIES = 12, 3
SEEDS = st.integers(0, 10**6)


def some_lists(rng):
    """Distinct items for each query, perhaps none."""
    return [rng.permutation(SIZE)[: rng.integers(SIZE)] for _ in range(QUERIES)]


@given(SEEDS)
def test_products_equal_a_matrix_product(seed):
    rng = np.random.default_rng(seed)
    lists, table, vectors = (
        some_lists(rng),
        rng.random((SIZE, 5), "f4"),
        rng.random((QUERIES, 5), "f4"),
    )
    offsets, items = flatten(lists)
    expected = np.concatenate([table[own] @ vectors[row] for row, own in enumerate(lists)])
    np.testing.assert_allclose(products(offsets, table, items, vectors), expected, rtol=1e-5)


@given(SEEDS)
def test_look_up_equals_indexing_a_dense_table(seed):
    rng, scratch = np.random.default_rng(seed), np.zeros(SIZE, np.int32)
    counted, wanted = some_lists(rng), some_lists(rng)
    dense = np.zeros((QUERIES, 2, SIZE), np.float32)
    for row, own in enumerate(counted):
        dense[row][:, own] = rng.random((2, len(own)))

    def columns(lists):
        return np.hstack([dense[row][:, own] for row, own in enumerate(lists)]).copy()

    found = look_up(*flatten(counted), columns(counted), *flatten(wanted), scratch)
    np.testing.assert_array_equal(found, columns(wanted))
    assert not scratch.any()


@given(SEEDS)
def test_merge_equals_a_maximum_over_dense_scores(seed):
    rng, scratch = np.random.default_rng(seed), np.zeros(SIZE, np.int32)
    scored, others = some_lists(rng), [rng.integers(SIZE, size=size) for size in (0, 3, 20)]
    starts, listed = flatten(scored)
    scores = rng.random(len(listed), "f4")
    offsets, items, merged = merge(starts, listed, scores, *flatten(others), 0.5, scratch)
    for row, (own, found) in enumerate(zip(parts(starts), parts(offsets), strict=True)):
        dense, rest = np.full(SIZE, -1.0), others[row]
        dense[scored[row]] = scores[own]
        dense[rest] = np.maximum(dense[rest], 0.5)
        assert items[found].tolist() == list(dict.fromkeys([*scored[row], *rest]))
        np.testing.assert_array_equal(merged[found], dense[items[found]])
    assert not scratch.any()


@given(SEEDS, st.integers(1, 6))
def test_newest_equals_a_reversed_slice(seed, most):
    lists = some_lists(np.random.default_rng(seed))
    offsets, items, weights = newest(*flatten(lists), most)
    for own, found in zip(lists, parts(offsets), strict=True):
        assert items[found].tolist() == own[::-1][:most].tolist()
        np.testing.assert_allclose(weights[found], 1 / np.arange(1, len(own[:most]) + 1), rtol=1e-6)


def test_widening_equals_a_cast_for_every_finite_half_float():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    table = halves[np.isfinite(halves)].reshape(-1, 8)
    rows = np.random.default_rng(0).permutation(len(table))
    np.testing.assert_array_equal(widened(table.view(np.int16), rows), table[rows].astype("f4"))


@given(SEEDS)
def test_renumbering_equals_indexing(seed):
    rng = np.random.default_rng(seed)
    lists, numbers, shared = some_lists(rng), rng.integers(4, size=SIZE, dtype="i4"), np.arange(2)
    offsets, found = renumbered(*flatten(lists), numbers, shared)
    for own, part in zip(lists, parts(offsets), strict=True):
        assert found[part].tolist() == [*numbers[own][numbers[own] > 0] - 1, *shared]
