"""One list of items for each query of a batch, as flat arrays with an offset for each query."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Floats, Ints, rows_of
from segue.kernels.lists import products, widened
from segue.search.query import NO_ITEMS, Ranked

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
        if len(ranked) == 1:
            return cls(offsets, items, np.ascontiguousarray(ranked[0].scores, np.float32))
        return cls(offsets, items, np.concatenate([own.scores for own in ranked], dtype=np.float32))

    @classmethod
    def of_some(cls, by_row: Mapping[int, Ranked], rows: int) -> Self:
        """The other rows' lists are empty."""
        return cls.of([by_row.get(row) or Ranked(NO_ITEMS, NO_SCORES) for row in range(rows)])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The lists of consecutive parts of a batch."""
        if len(parts) == 1:
            return parts[0]
        offsets, items, scores = zip(*parts, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, offsets)])
        return cls(lengths.cumsum(), np.concatenate(items), np.concatenate(scores))

    @classmethod
    def side_by_side(cls, several: Sequence[Self], queries: Sized) -> Self:
        """Each query's items from all these lists, repeats and all."""
        if len(several) == 1:
            return several[0]
        if not several:
            return cls(np.zeros(len(queries) + 1, np.int64), NO_ITEMS, NO_SCORES)
        by_query = list(zip(*(parts(own.offsets) for own in several), strict=True))
        pieces = [(own, part) for row in by_query for own, part in zip(several, row, strict=True)]
        return cls(
            np.add.reduce([own.offsets for own in several]),
            np.concatenate([own.items[part] for own, part in pieces]),
            np.concatenate([own.scores[part] for own, part in pieces]),
        )

    def ranked(self) -> list[Ranked]:
        if len(self.offsets) == 2:
            return [Ranked(self.items, self.scores)]
        return [Ranked(self.items[part], self.scores[part]) for part in parts(self.offsets)]

    def scored_by(self, table: Floats, vectors: Floats) -> "Lists":
        """The same items, each scored by its row's inner product with its query's vector."""
        scores = products(self.offsets, *readable_rows(table, self.items), vectors)
        return Lists(self.offsets, self.items, scores)


def flatten(lists: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Their offsets, and their items end to end."""
    if len(lists) == 1:
        return np.array((0, len(lists[0])), np.int64), np.ascontiguousarray(lists[0], np.int64)
    offsets = np.array([0, *accumulate(map(len, lists))], np.int64)
    return offsets, np.concatenate(lists, dtype=np.int64)


def parts(offsets: Ints) -> Iterator[slice]:
    return (slice(start, end) for start, end in pairwise(offsets.tolist()))


def readable_rows(table: Floats, items: Ints) -> tuple[Floats, Ints]:
    """A table that a compiled loop can read, which has no 16-bit floats, and these items' rows."""
    if table.dtype == np.float32 and table.flags.c_contiguous:
        return table, items
    return rows_in_32_bits(table, items), np.arange(len(items))


def rows_in_32_bits(table: Floats, items: Ints) -> Floats:
    """`rows_of`, but quick for a table of 16-bit floats."""
    if table.dtype == np.float16 and table.flags.c_contiguous and items.ndim == 1:
        return widened(table.view(np.int16), np.ascontiguousarray(items, np.int64))
    return rows_of(table, items)
