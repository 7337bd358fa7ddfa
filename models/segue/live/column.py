"""A column of the catalog that edits change, at a cost in proportion to the change."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from segue.arrays import Ints

REMEMBERED = 1 << 16
"""How many changes a column remembers. A cache that has missed more is built again."""
FEWEST_MERGED = 4_096
MERGED_SHARE = 32
"""Changed cells are merged into the column once they are 1 in this many of its rows."""

Value = TypeVar("Value")
Build = Callable[[pl.Series], Value]
Patch = Callable[[Value, Ints, pl.Series], Value]


class Column:
    """Row `i` is item `i`, and rows past the end are null. One thread may set while others read."""

    def __init__(self, series: pl.Series) -> None:
        self._state: tuple[pl.Series, dict[int, Any]] = series, {}
        """The column as it was last merged, and the cells that have changed since."""
        self.changes = 0
        self._changed = np.zeros(REMEMBERED, np.int32)
        """A ring of the items of the last changes."""

    @property
    def dtype(self) -> pl.DataType:
        return self._state[0].dtype

    def values(self, items: Ints) -> pl.Series:
        series, cells = self._state
        listed = items.tolist()
        if max(listed, default=0) < len(series):
            found = series.gather(items)
        else:
            found = series.gather(
                pl.Series([at if at < len(series) else None for at in listed], dtype=pl.Int64)
            )
        if cells.keys().isdisjoint(listed):
            return found
        return pl.Series(series.name, list(map(cells.get, listed, found.to_list())), series.dtype)

    def whole(self, rows: int) -> pl.Series:
        """With at least that many rows."""
        series, cells = self._state
        if not cells and rows <= len(series):
            return series
        cells = cells.copy()
        values = pl.Series(series.name, list(cells.values()), series.dtype)
        return _scattered(series, rows, np.fromiter(cells, np.int64), values)

    def set(self, items: Ints, values: pl.Series) -> None:
        """The column takes the values' type, which may be wider than its own."""
        series, cells = self._state
        most = max(FEWEST_MERGED, len(series) // MERGED_SHARE)
        if values.dtype != series.dtype or len(cells) + len(items) > most:
            self._state = _scattered(self.whole(0).cast(values.dtype), 0, items, values), {}
        else:
            cells.update(dict(zip(items.tolist(), values.to_list(), strict=True)))
        self.touch(items)

    def touch(self, items: Ints) -> None:
        """Have the caches read these items again."""
        self._changed[(self.changes + np.arange(len(items))) % REMEMBERED] = items
        self.changes += len(items)

    def changed(self, since: int, until: int) -> Ints | None:
        """The items that changed between two readings of `changes`. None if that is forgotten."""
        if until - since > REMEMBERED // 2:
            return None
        return np.unique(self._changed[np.arange(since, until) % REMEMBERED]).astype(np.int64)


class ColumnCache(Generic[Value]):
    """Something made of a column. Calling it gives that, brought up to date with the edits."""

    def __init__(
        self,
        find: Callable[[], tuple[Column, int]],
        build: Build[Value],
        patch: Patch[Value] | None,
    ) -> None:
        """`find` gives the column, and how many of its rows may be items with columns."""
        self._find, self._build, self._patch = find, build, patch
        self._made: tuple[Column, int, Value] | None = None

    def __call__(self) -> Value:
        (column, _), made = self._find(), self._made
        changes, items = column.changes, None
        if made and made[0] is column:
            if made[1] == changes:
                return made[2]
            items = column.changed(made[1], changes)
        if made and self._patch and items is not None:
            value = self._patch(made[2], items, column.values(items))
        else:  # The rows are counted after the changes, so none of those can lie beyond them.
            value = self._build(column.whole(self._find()[1]))
        self._made = column, changes, value
        return value


def _scattered(series: pl.Series, rows: int, items: Ints, values: pl.Series) -> pl.Series:
    """A copy of at least that many rows, with these values. Polars can't scatter into lists."""
    rows = max(rows, len(series), int(items.max(initial=-1)) + 1)
    if rows > len(series):
        series = pl.concat([series, series.clear(rows - len(series))], rechunk=True)
    if not len(items):
        return series
    places = np.arange(rows, dtype=np.uint32)
    places[items] = rows + np.arange(len(items))
    return pl.concat([series, values], rechunk=True).gather(places)
