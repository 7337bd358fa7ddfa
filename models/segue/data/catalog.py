"""The items of a bundle: the one place where IDs become indices."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl

from segue.arrays import Array, Floats, Ints
from segue.errors import RequestError


class Catalog:
    """Row `i` of `frame` is item `i` in every table of the bundle."""

    def __init__(self, frame: pl.DataFrame, title_column: str | None = None) -> None:
        self.frame = frame
        self.title_column = title_column
        self.ids: list[str] = frame["item_id"].to_list()
        self._index = {item_id: item for item, item_id in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.ids)

    def lookup(self, item_ids: Iterable[str]) -> Ints:
        """Each ID's index, or -1 for an ID that the catalog lacks."""
        ids = item_ids if isinstance(item_ids, list) else list(item_ids)
        items = list(map(self._index.get, ids, repeat(-1)))
        if -1 in items:
            pairs = zip(ids, items, strict=True)
            items = [self._index.get(as_read(id_), -1) if at < 0 else at for id_, at in pairs]
        return np.array(items, np.int64)

    def known(self, item_ids: Iterable[str]) -> Ints:
        """The indices of the IDs that the catalog has."""
        if isinstance(item_ids, pl.Series):  # A long list: polars lets other threads run.
            own = self.frame["item_id"]
            odd = item_ids.filter(item_ids.str.contains(r"^\s|\s$|[^\x00-\x7f]"))  # Slow to mend.
            listed = pl.concat([item_ids, odd.str.strip_chars().str.normalize("NFC")])
            listed = listed.filter(listed.is_in(own.implode()))
            return np.flatnonzero(own.is_in(listed.implode()).to_numpy())
        items = self.lookup(item_ids)
        return items[items >= 0]

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def column(self, name: str, field: str) -> pl.Series:
        """The item-file column that a request's `field` names."""
        if name not in self.columns:
            raise self.no_such_column(name, field)
        return self.frame[name]

    def no_such_column(self, name: str, field: str) -> RequestError:
        return RequestError(
            f"{field}: the item file has no column {name!r}. It has: {', '.join(self.columns)}."
        )

    def values(self, name: str, items: Ints) -> pl.Series:
        return self.frame[name].gather(items)

    def attributes(self, items: Ints, columns: Iterable[str]) -> list[dict[str, Any]]:
        """These items' values, as JSON can hold them."""
        values = {name: dates_as_text(self.values(name, items)).to_list() for name in columns}
        return [{name: values[name][row] for name in values} for row in range(len(items))]

    def search(self, text: str, limit: int, preference: Floats) -> Ints:
        """The items whose title or ID has every word of `text`, highest `preference` first."""
        haystack = self.searchable()
        found: Array = (haystack != "").arg_true().to_numpy().astype(np.int64)
        haystack = haystack.gather(found) if len(found) < len(haystack) else haystack
        for word in dict.fromkeys(text.lower().split()):
            matches = haystack.str.contains(word, literal=True)
            found, haystack = found[matches.to_numpy()], haystack.filter(matches)
        order = -preference[found]
        order[found == self._index.get(text.strip(), -1)] = -np.inf
        if len(found) > limit:
            best = np.sort(order.argpartition(limit)[:limit])
            found, order = found[best], order[best]
        return found[order.argsort(kind="stable")]

    def searchable(self) -> pl.Series:
        """Each item's `search_text`."""
        return self._searchable

    @cached_property
    def _searchable(self) -> pl.Series:
        return search_text(self.frame.select(filter(None, (self.title_column, "item_id"))))


def search_text(frame: pl.DataFrame) -> pl.Series:
    """Each row's cells in lower case, as one text."""
    text = pl.concat_str(pl.all(), separator=" ", ignore_nulls=True).str.to_lowercase()
    return frame.select(text).to_series()


def dates_as_text(column: pl.Series) -> pl.Series:
    """A column of dates, or of times in UTC, in ISO 8601. Any other is left as it is."""
    if not column.dtype.is_temporal():
        return column
    return column.dt.to_string("%F" if column.dtype == pl.Date else "%FT%T%.fZ")


def as_read(item_id: str) -> str:
    """The reader trims IDs and composes their accents, and a caller's may still be as exported."""
    return unicodedata.normalize("NFC", item_id.strip())
