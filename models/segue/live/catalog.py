"""A bundle's items as edits have changed them, and then the new items of edits and of events."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints
from segue.data.catalog import Catalog, as_read, search_text
from segue.live.column import Build, Column, ColumnCache, Patch, Value
from segue.live.edits import ID, ItemEdits, Kind
from segue.live.names import Names

ROOM = 1 << 16
"""Indices for items that only events have named. Three quarters can be in use at once."""
MOST_PUT = 100_000
"""Indices for the items that edits add."""
FEWEST_USERS = 3
"""An item that only events have named is offered once this many different users have taken it."""


class LiveCatalog(Catalog):
    """`len` and `frame` are of the bundle's own items, which are the rows of its tables. A new
    item has an index from there up to `size`.

    Requests read it with no lock, while one other thread folds events and applies edits.
    """

    def __init__(
        self, frame: pl.DataFrame, title_column: str | None = None, room: int = ROOM
    ) -> None:
        super().__init__(frame, title_column)
        self.size = len(frame) + room + MOST_PUT
        self.new = Names(self._index, self.ids, room)
        self.is_listed = np.arange(self.size) < len(frame)
        """[size]: the items that have columns, which are the bundle's and those that were put."""
        self.offered = self.is_listed.copy()
        """[size]: the listed items, and the others that have had users enough."""
        self.offered_new: Ints = np.zeros(0, np.int64)
        """The offered items that are not the bundle's."""
        self.has_vector = self.is_listed.copy()
        """[size]: the items that the networks know."""
        self.users: Ints = np.zeros(self.size, np.int32)
        """[size]: how many different users have taken each. The live counts keep it."""
        self.revision = 0
        """Rises with each edit."""
        self.after_edit: Callable[[ItemEdits, bool], None] = lambda edits, are_all: None
        self._columns = {column.name: Column(column) for column in frame}
        self._listed_end = len(frame)
        self._withheld: set[str] = set()
        self._offering = threading.Lock()

    def __len__(self) -> int:
        return self.new.first

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: Kind.of_column(column.dtype) for name, column in self._columns.items()}

    @property
    def room_for_puts(self) -> int:
        """An item whose edits were dropped holds its index until events need the room."""
        new = self.new
        return min(MOST_PUT - len(new.kept), self.size - len(self) - new.most_at_once - new.count)

    def dtype(self, name: str, field: str) -> pl.DataType:
        return self._find(name, field).dtype

    def column(self, name: str, field: str) -> pl.Series:
        """With a row for every listed item. Once there are edits, this copies the column."""
        return self._find(name, field).whole(self._listed_end)

    def values(self, name: str, items: Ints) -> pl.Series:
        if name == ID:
            return pl.Series(ID, [self.ids[item] for item in items.tolist()], pl.String)
        return self._find(name, "include").values(items)

    def follow(
        self, name: str, field: str, build: Build[Value], patch: Patch[Value] | None = None
    ) -> ColumnCache[Value]:
        """A cache of `build(column)`. After edits it is `patch(old, items, their values)`."""
        return ColumnCache(lambda: (self._find(name, field), self._listed_end), build, patch)

    def known(self, item_ids: Iterable[str]) -> Ints:
        found = super().known(item_ids)
        if isinstance(item_ids, pl.Series) and self.new.count:  # That searched only the frame.
            return np.append(found, super().known(self._others(item_ids)))
        return found

    def listed(self, item_ids: Iterable[str]) -> Ints:
        """Each ID's index, or -1 if it is neither the bundle's nor put."""
        items = self.lookup(item_ids)
        return np.where(self.is_listed[items], items, -1)

    def count_new(self, item_ids: Iterable[str]) -> int:
        """How many of these, which an answer has, are not the bundle's."""
        index, first = self._index, self.new.first
        return sum([index.get(id_, first) >= first for id_ in item_ids]) if self.new.count else 0

    def mask_of(self, items: Ints) -> Bools:
        mask = np.zeros(self.size, np.bool_)
        mask[items] = True
        return mask

    def padded(self, mask: Bools) -> Bools:
        """A mask over the first items as one over all. It leaves the others out."""
        if len(mask) == self.size:
            return mask
        return np.concatenate([mask, np.zeros(self.size - len(mask), np.bool_)])

    def edit(self, edits: ItemEdits, are_all: bool = False) -> None:
        """Apply these edits. With `are_all`, any earlier one that they lack is undone."""
        added = list(edits.cells.get(ID, ()))
        dropped: list[int] = []
        if are_all:
            dropped = list(self.new.kept - set(self.lookup(added).tolist()))
            self.is_listed[dropped] = self.has_vector[dropped] = False
            self.new.kept.difference_update(dropped)
        joining = [id_ for id_, item in zip(added, self.listed(added), strict=True) if item < 0]
        joined = self.new.keep(joining[: self.room_for_puts])
        self._listed_end = max(self._listed_end, int(joined.max(initial=0)) + 1)
        self.is_listed[joined] = True

        columns = {own.name: Column(own) for own in self.frame} if are_all else {**self._columns}
        for name, kind in edits.kinds.items():
            column = columns.get(name) or Column(kind.empty_column(name))
            ids, values = edits.typed(name, column.dtype)
            items, columns[name] = self.listed(ids), column
            column.set(items[items >= 0], values.filter(items >= 0))
        for column in columns.values():
            column.touch(joined)
        self._columns = columns
        self.revision += 1
        self.review(np.append(joined, np.array(dropped, np.int64)))
        self.after_edit(edits, are_all)

    def withhold(self, item_ids: pl.Series) -> None:
        """Offer none of these as a new item, even if it is named only later."""
        self._withheld = set(map(as_read, self._others(item_ids)))
        self.review(np.arange(len(self), len(self.ids)))

    @property
    def withholds(self) -> bool:
        return bool(self._withheld)

    def is_withheld(self, item_id: str) -> bool:
        """Whether this ID, which is not one of the bundle's, is unavailable or retired."""
        return as_read(item_id) in self._withheld

    def review(self, items: Ints) -> None:
        """Decide again whether each of these new items is offered."""
        with self._offering:
            is_offered = self.is_listed[items] | (self.users[items] >= FEWEST_USERS)
            if withheld := self._withheld:
                ready = items[is_offered].tolist()
                is_offered[is_offered.copy()] = [self.ids[item] not in withheld for item in ready]
            if (self.offered[items] != is_offered).any():
                self.offered[items] = is_offered
                self.offered_new = self.offered[len(self) : len(self.ids)].nonzero()[0] + len(self)

    def searchable(self) -> pl.Series:
        return self._searched() if self.revision else super().searchable()

    @cached_property
    def _searched(self) -> ColumnCache[pl.Series]:
        def build(_: pl.Series) -> pl.Series:
            names = filter(None, (self.title_column, ID))
            return search_text(pl.DataFrame([self.column(name, "q") for name in names]))

        return self.follow(self.title_column or ID, "q", build)

    def _find(self, name: str, field: str) -> Column:
        if (column := self._columns.get(name)) is None:
            raise self.no_such_column(name, field)
        return column

    def _others(self, item_ids: pl.Series) -> list[str]:
        return item_ids.filter(~item_ids.is_in(self.frame["item_id"].implode())).to_list()
