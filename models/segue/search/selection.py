"""Choosing each query's best allowed items, for a whole batch in one call.

Of items with equal scores, the one that is first in the catalog wins.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.kernels import selection
from segue.search.lists import Lists, flatten
from segue.search.query import Allowed

NO_MASKS = np.zeros((0, 0), np.bool_)
NO_ROW, ROW_0 = np.array([[-1], [0]], np.int64)


class Restrictions(NamedTuple):
    """The `Allowed` of every query of a batch."""

    offsets: Ints
    excluded: Ints
    masks: Bools
    """[distinct, catalog]. Queries mostly share their mask."""
    mask_rows: Ints
    """[queries]: each one's row of `masks`, or -1."""

    @classmethod
    def of(cls, allowed: Sequence[Allowed]) -> Self:
        if len(allowed) == 1:
            mask, excluded = allowed[0].mask, flatten([allowed[0].excluded])
            return (
                cls(*excluded, NO_MASKS, NO_ROW)
                if mask is None
                else cls(*excluded, mask[None], ROW_0)
            )
        distinct = {id(own.mask): own.mask for own in allowed if own.mask is not None}
        rows, masks = {key: row for row, key in enumerate(distinct)}, list(distinct.values())
        stacked = np.stack(masks) if len(masks) > 1 else masks[0][None] if masks else NO_MASKS
        mask_rows = np.array([rows.get(id(own.mask), -1) for own in allowed], np.int64)
        return cls(*flatten([own.excluded for own in allowed]), stacked, mask_rows)

    def within(self, size: int, mask: Bools | None = None) -> "Restrictions":
        """Of only the first `size` items or, with a `mask` over those, of only its items."""
        offsets, excluded, masks, rows = self
        if excluded.max(initial=0) >= size:
            is_kept = excluded < size
            offsets, excluded = np.append(0, is_kept.cumsum())[offsets], excluded[is_kept]
        masks = masks[:, :size]
        if mask is not None:
            masks, rows = np.vstack([mask, masks & mask]) if len(masks) else mask[None], rows + 1
        return Restrictions(offsets, excluded, np.ascontiguousarray(masks), rows)

    def of_rows(self, start: int, end: int) -> "Restrictions":
        return Restrictions(
            self.offsets[start : end + 1], self.excluded, self.masks, self.mask_rows[start:end]
        )

    def of_query(self, row: int) -> Allowed:
        mask = self.masks[at] if (at := self.mask_rows[row]) >= 0 else None
        return Allowed(self.excluded[self.offsets[row] : self.offsets[row + 1]], mask)


def best_of_lists(lists: Lists, counts: Ints, in_order: bool = True) -> Lists:
    """Each list's `counts` highest scores. An item that scores minus infinity is left out."""
    return Lists(*selection.best_of_lists(*lists, counts, in_order))


def best_of_catalog(scores: Floats, counts: Ints, allowed: Restrictions) -> Lists:
    """The same of scores [queries, catalog], which are overwritten."""
    return Lists(*selection.best_of_catalog(scores, counts, *allowed))


def best_allowed(
    lists: Lists, counts: Ints, allowed: Restrictions, scratch: Ints, in_order: bool = True
) -> Lists:
    """The same of the lists' allowed items."""
    offsets, items, scores = lists
    found = selection.best_allowed(offsets, items, scores, counts, in_order, *allowed, scratch)
    return Lists(*found)


def first_allowed(order: Ints, counts: Ints, allowed: Restrictions, scratch: Ints) -> Lists:
    """For each query, the first items of `order` that it allows, scoring 0."""
    return Lists(*selection.first_allowed(order, counts, *allowed, scratch))
