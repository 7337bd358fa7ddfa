"""One list of items for each query of a batch, as flat arrays with an offset for each query."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Floats, Ints, rows_of
from segue.kernels.lists import products
from segue.search.query import Ranked

NO_SCORES = np.zeros(0, np.float32)
"""For lists whose items are yet to be scored."""


class Lists(NamedTuple):
    offsets: Ints
    """[queries + 1]: query `i` has the items `offsets[i]:offsets[i + 1]`."""
    items: Ints
    scores: Floats

    @classmethod
    def of(cls, ranked: Sequence[Ranked]) -> Self:
        offsets, items = flatten([own.items for own in ranked])
        return cls(offsets, items, np.concatenate([own.scores for own in ranked], dtype=np.float32))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The lists of consecutive parts of a batch."""
        if len(parts) == 1:
            return parts[0]
        offsets, items, scores = zip(*parts, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, offsets)])
        return cls(lengths.cumsum(), np.concatenate(items), np.concatenate(scores))

    def ranked(self) -> list[Ranked]:
        return [Ranked(self.items[part], self.scores[part]) for part in parts(self.offsets)]

    def scored_by(self, table: Floats, vectors: Floats) -> "Lists":
        """The same items, each scored by its row's inner product with its query's vector."""
        scores = products(self.offsets, *readable_rows(table, self.items), vectors)
        return Lists(self.offsets, self.items, scores)


def flatten(lists: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Their offsets, and their items end to end."""
    offsets = np.array([0, *accumulate(map(len, lists))], np.int64)
    return offsets, np.concatenate(lists, dtype=np.int64)


def parts(offsets: Ints) -> Iterator[slice]:
    return (slice(start, end) for start, end in pairwise(offsets.tolist()))


def readable_rows(table: Floats, items: Ints) -> tuple[Floats, Ints]:
    """A table that a compiled loop can read, which has no 16-bit floats, and these items' rows."""
    if table.dtype == np.float32 and table.flags.c_contiguous:
        return table, items
    return rows_of(table, items), np.arange(len(items))
