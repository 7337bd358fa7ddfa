"""Names for the NumPy arrays that pass between modules, and the ragged-array idioms on them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def rows_of(table: Floats, items: Ints) -> Floats:
    """These items' vectors in 32 bits. A large catalog stores some of its tables in 16."""
    return table.take(items, axis=0).astype(np.float32, copy=False)


def products(table: Floats, items: Ints, vectors: Floats) -> Floats:
    """Each vector's inner product with its own items. items: [batch, n]. vectors: [batch, dim]."""
    return (rows_of(table, items) @ vectors[:, :, None])[..., 0]


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Join `arange(start, start + count)` for each pair."""
    before = counts.cumsum() - counts
    return np.arange(counts.sum()) + (starts - before).repeat(counts)


def owners(counts: Ints) -> Ints:
    """Give each element of consecutive groups, `counts` long, the number of its group."""
    return np.arange(len(counts)).repeat(counts)


def places(groups: Ints) -> Ints:
    """Each element's place within its group, for sorted group numbers."""
    counts = np.bincount(groups)
    return np.arange(len(groups)) - (counts.cumsum() - counts)[groups]


def is_in(values: Ints, sorted_set: Ints) -> Bools:
    """`np.isin` for a sorted set. On short arrays, that spends longer choosing its method."""
    if not len(sorted_set):
        return np.zeros(len(values), np.bool_)
    return sorted_set.take(sorted_set.searchsorted(values), mode="clip") == values
