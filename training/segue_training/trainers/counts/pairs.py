"""Writing a sparse table from item to item, within a bound on memory and on the table's size."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

from segue.arrays import Array, Floats, Ints
from segue.bundle.publishing import Draft
from segue.scorers.counting import Neighbours

MOST_PAIRS = 16_000_000
"""A log with more keeps fewer for each item, so that a worker's tables stay small."""
PAIRS_AT_ONCE = 8_000_000


def write_pairs(
    draft: Draft,
    folder: str,
    count: Callable[[int, int], sparse.csr_array],
    work: Floats,
    strength: Callable[[Array, Ints], Floats],
    most: int,
    old: Neighbours | None,
) -> None:
    """Keep each item's `most` strongest neighbours.

    `count(low, high)` gives the rows of the items `low:high`, and `work` each item's pairs at most.
    A table of two columns is counted in complex numbers, as a sparse matrix has one number a cell.
    `strength` takes a row's counts and neighbours.
    """
    size = len(work)
    cuts = work.cumsum().searchsorted(np.arange(PAIRS_AT_ONCE, work.sum(), PAIRS_AT_ONCE))
    spans = list(pairwise(sorted({0, *cuts.tolist(), size})))
    earlier = None if old is None else _as_matrix(old, size)
    blocks = []
    for low, high in spans:
        block = count(low, high)
        if earlier is not None:
            block = block + earlier[low:high]
            block.data[block.data.real < 0] = 0  # A pair that was taken back had not been kept.
        room = MOST_PAIRS // len(spans) if earlier is None else MOST_PAIRS
        blocks.append(_strongest(block, strength, most, room))
    table = sparse.vstack(blocks, "csr")
    columns = 2 if np.iscomplexobj(table.data) else 1
    counts = table.data.astype(np.complex64 if columns == 2 else np.float32).view(np.float32)
    parts = (
        table.indptr.astype(np.int64),
        table.indices.astype(np.int32),
        counts.reshape(-1, columns),
    )
    for name, part in zip(Neighbours._fields, parts, strict=True):
        draft.save(f"{folder}/{name}", part)


def _as_matrix(table: Neighbours, size: int) -> sparse.csr_array:
    counts = np.array(table.counts, order="C")
    cells = counts.view(np.complex64) if counts.shape[1] == 2 else counts
    offsets = np.pad(table.offsets, (0, size + 1 - len(table.offsets)), "edge")
    return sparse.csr_array((cells.ravel(), np.array(table.items), offsets), (size, size))


def _strongest(
    block: sparse.csr_array, strength: Callable[[Array, Ints], Floats], most: int, room: int
) -> sparse.csr_array:
    block.eliminate_zeros()
    lengths = np.diff(block.indptr)
    with_more_than = len(lengths) - np.bincount(lengths, minlength=most).cumsum()[:most]
    most = max(1, int(with_more_than.cumsum().searchsorted(room, "right")))
    for row in (lengths > most).nonzero()[0].tolist():
        own = slice(block.indptr[row], block.indptr[row + 1])
        weakest = strength(block.data[own], block.indices[own]).argpartition(-most)[:-most]
        block.data[own][weakest] = 0
    block.eliminate_zeros()
    return block.sorted_indices()
