"""Exact search beside a table that lives on a device. Only the top k come back to the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from segue.arrays import Array, Bools, Floats, Ints, owners
from segue.search.lists import Lists
from segue.search.selection import Restrictions

SCORES_AT_ONCE = 1 << 26
"""Bounds the device memory of a large batch on a large catalog, at about 16 bytes for each."""
FLOOR = -1e30
"""Finite, as ONNX Runtime's CUDA TopK can return wrong indices from rows that hold -inf."""


class SearchInputs(NamedTuple):
    """What a search on a device takes beside its vectors."""

    excluded: Ints
    """[pairs, 2]: each a row of the batch and an item."""
    penalties: Floats
    """[pairs]: FLOOR, for each of those to score."""
    banned: Bools
    """[1 + masks, catalog], or [1, 1] with no masks. Row 0 bans nothing."""
    banned_rows: Ints
    """[batch]."""
    most: Ints
    """[1]: the largest k."""


class DeviceIndex:
    """`graph` takes its own inputs and then `SearchInputs`. It gives scores and items [batch, k],
    and then any outputs of its own. Its own inputs are the vectors, or what makes them there.
    """

    def __init__(self, graph: Callable[..., Sequence[Array]], catalog_size: int) -> None:
        self._graph, self._size = graph, catalog_size

    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        return self.run([vectors], counts, allowed)[0]

    def run(
        self, inputs: Sequence[Array], counts: Ints, allowed: Restrictions
    ) -> tuple[Lists, list[Array]]:
        """Each input, and each of the graph's own outputs, has a row for each query."""
        step, found, outputs = max(1, SCORES_AT_ONCE // self._size), [], []
        for start in range(0, len(counts), step):
            rows = slice(start, start + step)
            search = self._search_inputs(counts[rows], allowed.of_rows(rows.start, rows.stop))
            scores, items, *own = self._graph(*(part[rows] for part in inputs), *search)
            kept = (scores > FLOOR / 2) & (np.arange(scores.shape[1]) < counts[rows, None])
            found.append(Lists(np.append(0, kept.sum(axis=1).cumsum()), items[kept], scores[kept]))
            outputs.append(own)
        return Lists.join(found), list(map(np.concatenate, zip(*outputs, strict=True)))

    def _search_inputs(self, counts: Ints, allowed: Restrictions) -> SearchInputs:
        items = allowed.excluded[allowed.offsets[0] : allowed.offsets[-1]]
        # A new item is not in the table. CUDA's ScatterND would take it for the last one there.
        pairs = np.column_stack([owners(np.diff(allowed.offsets)), items])[items < self._size]
        banned = np.zeros((1 + len(allowed.masks), allowed.masks.shape[1] or 1), np.bool_)
        if len(allowed.masks):
            np.logical_not(allowed.masks, out=banned[1:])
        return SearchInputs(
            pairs,
            np.full(len(pairs), FLOOR, np.float32),
            banned,
            allowed.mask_rows + 1,
            np.array([min(counts.max(), self._size)], np.int64),
        )
