import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.index import ExactIndex
from segue.query import Allowed, Query


@given(
    st.integers(0, 10**6),
    st.integers(1, 900),
    st.integers(1, 40),
    st.sampled_from([None, 0.01, 0.5]),
)
def test_top_equals_a_full_sort_of_the_allowed_items(seed, size, k, share):
    rng = np.random.default_rng(seed)
    table = rng.integers(-9, 10, (size, 3)).astype(np.float32)  # Whole numbers, so many ties.
    vector = np.array([[1, 2, 3]], np.float32)
    mask = None if share is None else rng.random(size) < share
    excluded = rng.integers(size, size=5)
    [ranked] = ExactIndex(table).top(vector, [Query(None, k, Allowed(excluded, mask))])

    allowed = [i for i in range(size) if i not in excluded and (mask is None or mask[i])]
    assert ranked.items.tolist() == sorted(allowed, key=lambda i: -table[i] @ vector[0])[:k]
    assert ranked.scores.tolist() == (table[ranked.items] @ vector[0]).tolist()
