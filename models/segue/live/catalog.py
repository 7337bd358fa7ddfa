"""A bundle's items, and after them the new items that live events have named."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints
from segue.data.catalog import Catalog
from segue.live.names import Names

ROOM = 1 << 16
"""Indices for new items. Three quarters of them can be in use at once."""
FEWEST_USERS = 3
"""A new item is offered once this many different users have taken it."""


class LiveCatalog(Catalog):
    """`len` counts the bundle's own items, which are the rows of its tables. A new item has an
    index from there up to `size`, and no columns.
    """

    def __init__(
        self, frame: pl.DataFrame, title_column: str | None = None, room: int = ROOM
    ) -> None:
        super().__init__(frame, title_column)
        self.size = len(frame) + room
        self.new = Names(self._index, self.ids, room)
        self.offered = np.arange(self.size) < len(frame)
        """[size]: the bundle's items, and the new ones that have had users enough."""
        self._withheld: set[str] = set()

    def __len__(self) -> int:
        return len(self.frame)

    def known(self, item_ids: Iterable[str]) -> Ints:
        found = super().known(item_ids)
        if isinstance(item_ids, pl.Series) and self.new.count:  # That searched only the frame.
            return np.append(found, super().known(self._others(item_ids)))
        return found

    def attributes(self, items: Ints, columns: Iterable[str]) -> list[dict[str, Any]]:
        is_new = items >= len(self)
        rows = super().attributes(np.where(is_new, 0, items), columns)
        for row in is_new.nonzero()[0]:
            own = {"item_id": self.ids[items[row]]}
            rows[row] = {name: own.get(name) for name in rows[row]}
        return rows

    def mask_of(self, items: Ints) -> Bools:
        mask = np.zeros(self.size, np.bool_)
        mask[items] = True
        return mask

    def padded(self, mask: Bools) -> Bools:
        """A mask over the bundle's items as one over all. It leaves the new ones out."""
        return np.concatenate([mask, np.zeros(self.size - len(mask), np.bool_)])

    def withhold(self, item_ids: pl.Series, users: Ints) -> None:
        """Offer none of these as a new item, even if events name it only later."""
        self._withheld = set(self._others(item_ids))
        self.offered[len(self) :] = False
        self.offer(np.arange(len(self), len(self.ids)), users)

    def offer(self, items: Ints, users: Ints) -> None:
        """Offer those of these items that have come to deserve it. `users` is by item."""
        ready = items[~self.offered[items] & (users[items] >= FEWEST_USERS)]
        self.offered[ready] = [self.ids[item] not in self._withheld for item in ready.tolist()]

    def _others(self, item_ids: pl.Series) -> list[str]:
        return item_ids.filter(~item_ids.is_in(self.frame["item_id"].implode())).to_list()
