"""A bundle's table of item vectors, and the rows that are added or replaced while it serves."""

from collections.abc import Callable

import numpy as np

from segue.arrays import Floats, Ints
from segue.search.byte_index import Basis, ByteIndex
from segue.search.exact_index import Index
from segue.search.lists import Lists, flatten, parts, rows_in_32_bits
from segue.search.query import NO_ITEMS
from segue.search.selection import Restrictions, best_of_lists

MOST_ADDED = 1 << 18
"""How far past the bundle's own an item's index may lie."""


class _Added:
    """The rows that were put. Its arrays take memory only as they fill, and never move."""

    def __init__(self, size: int, dim: int, basis: Basis | None) -> None:
        self.count, self.vectors = 0, np.zeros((size, dim), np.float32)
        self.items = np.zeros(size, np.int64)
        """[rows]: each one's item."""
        self.rows = np.zeros(size, np.int32)
        """[items]: 1 + each one's row, or 0. An item keeps its row."""
        self.is_put = np.zeros(size, np.bool_)
        self.replaced, self.removed_rows = NO_ITEMS, NO_ITEMS
        self.index = ByteIndex(self.vectors, basis, filled=0) if basis else None


class ItemTable:
    """One thread may `put` and `remove` while others read."""

    def __init__(self, own: Floats, index: Index | None = None) -> None:
        """`index` searches `own`, the bundle's table, which is never written to."""
        self.own, self._index = own, index
        self.size = len(own) + MOST_ADDED
        self._is_readable = own.dtype == np.float32 and own.flags.c_contiguous
        self._added: _Added | None = None

    def __len__(self) -> int:
        return len(self.own)

    @property
    def is_changed(self) -> bool:
        return self._added is not None

    def put(self, items: Ints, vectors: Floats) -> None:
        """Give these distinct items these vectors. They may be new, or the bundle's."""
        if not len(items):
            return
        added = self._added or _Added(self.size, self.own.shape[1], self._basis())
        new = items[added.rows[items] == 0]
        count = added.count + len(new)
        added.items[added.count : count] = new
        rows = added.rows[items] - 1
        rows[rows < 0] = np.arange(added.count, count)
        added.vectors[rows] = vectors
        if added.index:
            added.index.encode(rows)
        added.rows[items], added.is_put[items] = rows + 1, True
        added.replaced = np.union1d(added.replaced, items[items < len(self.own)])
        added.removed_rows = np.setdiff1d(added.removed_rows, rows)
        added.count, self._added = count, added

    def remove(self, items: Ints) -> None:
        """Undo `put`. An item of the bundle's gets its own vector back."""
        if added := self._added:
            items = items[added.is_put[items]]
            added.removed_rows = np.union1d(added.removed_rows, added.rows[items] - 1)
            added.replaced, added.is_put[items] = np.setdiff1d(added.replaced, items), False

    def rows(self, items: Ints) -> Floats:
        """Their vectors, in 32 bits. A new item that has none gets zeros."""
        if (added := self._added) is None:
            return rows_in_32_bits(self.own, items)
        found = rows_in_32_bits(self.own, np.minimum(items, len(self.own) - 1))
        is_other = added.is_put[items] | (items >= len(self.own))
        others = items[is_other]
        found[is_other] = added.vectors[added.rows[others] - 1] * added.is_put[others, None]
        return found

    def readable(self, items: Ints) -> tuple[Floats, Ints]:
        """A matrix that a compiled loop can read, and these items' rows of it."""
        if self._is_readable and (self._added is None or self._are_own(items, self._added)):
            return self.own, items
        return self.gathered(items)

    def gathered(self, items: Ints) -> tuple[Floats, Ints]:
        """The same, in a matrix of only these items."""
        return self.rows(items.ravel()), np.arange(items.size).reshape(items.shape)

    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        """As `Index.top`. An item past the end of a query's mask is not allowed."""
        assert self._index is not None
        size, added = len(self.own), self._added
        of_own = allowed.within(size)
        if added is None:
            return self._index.top(vectors, counts, of_own)
        of_own = _excluding(of_own, lambda own: np.append(own[own < size], added.replaced))
        best = self._index.top(vectors, counts, of_own)
        return best_of_lists(
            Lists.side_by_side([best, _top_added(added, vectors, counts, allowed)], counts), counts
        )

    def _are_own(self, items: Ints, added: _Added) -> bool:
        return bool(items.max(initial=0) < len(self.own) and not added.is_put[items].any())

    def _basis(self) -> Basis | None:
        if isinstance(self._index, ByteIndex):
            return self._index.basis
        return None if self._index is None else Basis.of(self.own)


def _top_added(added: _Added, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
    assert added.index is not None
    items, masks = added.items[: added.count], allowed.masks

    def rows(excluded: Ints) -> Ints:
        own = added.rows[excluded] - 1
        own = np.append(own[own >= 0], added.removed_rows)
        return own[own < len(items)]

    if len(masks):
        is_covered = items < masks.shape[1]
        allowed = allowed._replace(masks=masks.take(items, axis=1, mode="clip") & is_covered)
    offsets, found, scores = added.index.top(vectors, counts, _excluding(allowed, rows), len(items))
    return Lists(offsets, items[found], scores)


def _excluding(allowed: Restrictions, change: Callable[[Ints], Ints]) -> Restrictions:
    """With each query's excluded items changed."""
    excluded = flatten([change(allowed.excluded[own]) for own in parts(allowed.offsets)])
    return Restrictions(*excluded, allowed.masks, allowed.mask_rows)
