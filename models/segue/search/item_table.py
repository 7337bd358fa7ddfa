"""A bundle's table of item vectors, and the rows that are added or replaced while it serves."""

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.kernels.lists import overlaid, renumbered
from segue.search.byte_index import Basis, ByteIndex
from segue.search.exact_index import Index
from segue.search.lists import NO_SCORES, Lists, readable_rows, rows_in_32_bits
from segue.search.query import NO_ITEMS
from segue.search.selection import Restrictions, best_of_lists


class _Added:
    """The rows that were put. Its arrays take memory only as they fill, and never move."""

    def __init__(self, size: int, dim: int, basis: Basis | None) -> None:
        self.count, self.vectors = 0, np.zeros((size, dim), np.float32)
        self.items = np.zeros(size, np.int64)
        """[rows]: each one's item."""
        self.rows = np.zeros(size, np.int32)
        """[items]: 1 + each one's row, or 0. An item keeps its row."""
        self.is_put = np.zeros(size, np.bool_)
        self.removed_rows = NO_ITEMS
        self.is_current: Bools | None = None
        """[the bundle's items]: those whose own row still counts. None if all do."""
        self.index = ByteIndex(self.vectors, basis, filled=0) if basis else None

    def top(
        self, vectors: Floats, counts: Ints, allowed: Restrictions, boosts: Floats, rivals: Lists
    ) -> Lists:
        """The best of these rows, but for some that would not displace one of `rivals`."""
        assert self.index is not None
        items, (offsets, excluded, masks, mask_rows) = self.items[: self.count], allowed
        masks = masks.take(items, axis=1) if len(masks) else masks
        by_row = renumbered(offsets, excluded, self.rows, self.removed_rows)
        allowed = Restrictions(*by_row, masks, mask_rows)
        boosts = boosts[items] if len(boosts) else boosts
        pairs = zip(rivals.ranked(), counts.tolist(), strict=True)
        lasts = [own.scores[-1] if 0 < k == len(own.scores) else -np.inf for own, k in pairs]
        floors = np.array(lasts, np.float32)
        found = self.index.top(vectors, counts, allowed, len(items), boosts, floors)
        return Lists(found.offsets, items[found.items], found.scores)


class ItemTable:
    """One thread may `put` and `remove` while others read."""

    def __init__(self, own: Floats, index: Index | None = None) -> None:
        """`index` searches `own`, the bundle's table, which is never written to."""
        self.own, self._index = own, index
        self.size = len(own)
        """Every item is under this. Raise it before the first `put` of a new item."""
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
        rows = added.rows[items] - 1
        count = added.count + np.count_nonzero(rows < 0)
        rows[rows < 0] = np.arange(added.count, count)
        added.items[rows], added.vectors[rows] = items, vectors
        if added.index:
            added.index.encode(rows)
        added.rows[items], added.is_put[items] = rows + 1, True
        self._mark_current(added, items)
        added.removed_rows = np.setdiff1d(added.removed_rows, rows)
        added.count, self._added = int(count), added

    def remove(self, items: Ints) -> None:
        """Undo `put`. An item of the bundle's gets its own vector back."""
        if added := self._added:
            items = items[added.is_put[items]]
            added.removed_rows = np.union1d(added.removed_rows, added.rows[items] - 1)
            added.is_put[items] = False
            self._mark_current(added, items)

    def rows(self, items: Ints) -> Floats:
        """Their vectors, in 32 bits. A new item that has none gets zeros."""
        added, size = self._added, len(self.own)
        if added is None and items.max(initial=0) < size:
            return rows_in_32_bits(self.own, items)
        flat = np.ascontiguousarray(items, np.int64).ravel()
        table, rows = readable_rows(self.own, np.minimum(flat, size - 1))
        if added is None:
            found, is_absent = table[rows], flat >= size
        else:
            found = overlaid(table, rows, added.vectors, added.rows, added.is_put, flat)
            is_absent = (flat >= size) > added.is_put[flat]
        found[is_absent] = 0
        return found.reshape(*items.shape, self.own.shape[1])

    def readable(self, items: Ints) -> tuple[Floats, Ints]:
        """A matrix that a compiled loop can read, and these items' rows of it."""
        if self._is_readable and (self._added is None or self._are_own(items, self._added)):
            return self.own, items
        return self.gathered(items)

    def gathered(self, items: Ints) -> tuple[Floats, Ints]:
        """The same, in a matrix of only these items."""
        return self.rows(items.ravel()), np.arange(items.size).reshape(items.shape)

    @property
    def takes_boosts(self) -> bool:
        return isinstance(self._index, ByteIndex)

    def top(
        self, vectors: Floats, counts: Ints, allowed: Restrictions, boosts: Floats = NO_SCORES
    ) -> Lists:
        """As `Index.top`. Masks cover `size` items, as do `boosts`, which add to the scores."""
        index, added, of_own = self._index, self._added, allowed
        assert index is not None
        is_current = added.is_current if added else None
        if is_current is not None or not isinstance(index, ByteIndex):
            of_own = allowed.within(len(self.own), is_current)
        if isinstance(index, ByteIndex):
            best = index.top(vectors, counts, of_own, boosts=boosts)
        else:
            best = index.top(vectors, counts, of_own)
        if added is None:
            return best
        more = added.top(vectors, counts, allowed, boosts, best)
        if added.is_current is not is_current:  # An item that changed meanwhile may be in both.
            return self.top(vectors, counts, allowed, boosts)
        if not len(more.items):
            return best
        return best_of_lists(Lists.side_by_side([best, more], counts), counts)

    def _mark_current(self, added: _Added, changed: Ints) -> None:
        if (changed < len(self.own)).any():
            is_replaced = added.is_put[: len(self.own)]
            added.is_current = ~is_replaced if is_replaced.any() else None

    def _are_own(self, items: Ints, added: _Added) -> bool:
        return bool(items.max(initial=0) < len(self.own) and not added.is_put[items].any())

    def _basis(self) -> Basis | None:
        if isinstance(self._index, ByteIndex):
            return self._index.basis
        return None if self._index is None else Basis.of(self.own)
