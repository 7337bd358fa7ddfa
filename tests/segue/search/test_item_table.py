"""A table with rows put in it equals a plain table that has those rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.search.byte_index import Basis, ByteIndex
from segue.search.exact_index import ExactIndex
from segue.search.item_table import ItemTable
from segue.search.query import Allowed
from segue.search.selection import Restrictions

OWN, SIZE, DIM = 70, 200, 6


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from(["f2", "f4"]))
def test_after_any_puts_and_removals_rows_and_searches_equal_a_plain_table(seed, in_bytes, kind):
    rng = np.random.default_rng(seed)
    own = rng.normal(size=(OWN, DIM)).astype(kind)
    original = np.pad(own, ((0, SIZE - OWN), (0, 0))).astype("f4")
    plain, index = original.copy(), ExactIndex(original[:OWN])
    table = ItemTable(own, ByteIndex(own, Basis.of(own)) if in_bytes else index)
    table.size = SIZE
    for _ in range(5):
        items = rng.permutation(np.arange(rng.choice([0, OWN]), SIZE))[: rng.integers(60)]
        if rng.random() < 0.6:
            plain[items] = rng.normal(size=(len(items), DIM))
            table.put(items, plain[items])
        else:
            plain[items] = original[items]
            table.remove(items)
        asked = rng.integers(SIZE if table.is_changed else OWN, size=(2, 9))
        matrix, rows = table.readable(asked)
        np.testing.assert_array_equal(matrix[rows], plain[asked])

        vectors, counts = rng.normal(size=(3, DIM)).astype("f4"), rng.choice([1, 10, 500], 3)
        masks = rng.permutation(np.array([None, None, rng.random(SIZE) < 0.5], object))
        each = [Allowed(rng.integers(SIZE, size=30), mask) for mask in masks]
        found = table.top(vectors, counts, Restrictions.of(each)).ranked()
        for vector, count, allowed, ranked in zip(vectors, counts, each, found, strict=True):
            order = np.argsort(-plain @ vector)
            best = order[(allowed.as_mask(SIZE) & plain.any(axis=1))[order]][:count]
            assert allowed.keeps(ranked.items).all()
            np.testing.assert_allclose(ranked.scores, plain[best] @ vector, atol=1e-5)
            np.testing.assert_allclose(ranked.scores, plain[ranked.items] @ vector, atol=1e-5)
