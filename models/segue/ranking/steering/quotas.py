"""A request's `max_per`: at most n items with one value of a column."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from segue.arrays import Ints, owners, ranges
from segue.live.catalog import LiveCatalog
from segue.ranking.steering.search import Search
from segue.search.query import NO_ITEMS, Allowed, Query, Ranked

HEADROOM = 4
"""How many times k to rank at first, and how fast that grows while quotas leave too few."""
CHUNK = 128
"""Items taken one by one, before those that can no longer fit are dropped all at once."""


class _Lists(NamedTuple):
    """Key `i` has the values `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    values: Ints

    @classmethod
    def of(cls, keys: Ints, values: Ints, size: int) -> "_Lists":
        offsets = np.append(0, np.bincount(keys, minlength=size).cumsum())
        return cls(offsets.astype(np.int32), values[keys.argsort(kind="stable")])

    def under(self, keys: Ints) -> tuple[Ints, Ints]:
        """These keys' values, laid end to end, and how many each key has."""
        counts = self.offsets[keys + 1] - self.offsets[keys]
        return self.values[ranges(self.offsets[keys], counts)], counts


class _Column(NamedTuple):
    """A column with its distinct values numbered. An item with no value is under no limit."""

    values_of_item: _Lists
    items_of_value: _Lists


class Room:
    """How much of each quota the items taken so far have used."""

    def __init__(self, columns: list[_Column], limits: list[int], catalog_size: int) -> None:
        self._columns, self._limits = columns, limits
        self._used: Counter[int] = Counter()
        self._full: set[int] = set()
        self.fits = np.ones(catalog_size, np.bool_)
        """[catalog]: false for an item that has a value whose quota is full."""

    def take(self, items: Ints, most: int) -> Ints:
        """Take up to `most` of these in order, skipping any that don't fit. Gives their places."""
        taken: list[int] = []
        waiting = np.arange(len(items))
        while len(taken) < most and len(waiting := waiting[self.fits[items[waiting]]]):
            chunk, waiting = waiting[:CHUNK], waiting[CHUNK:]
            taken += chunk[self._take_chunk(items[chunk], most - len(taken))].tolist()
        return np.array(taken, np.int64)

    def _take_chunk(self, items: Ints, most: int) -> list[int]:
        width, taken = len(self._columns), list[int]()
        was_full = set(self._full)
        for place, quotas in enumerate(self._quotas_of(items)):
            if len(taken) < most and self._full.isdisjoint(quotas):
                taken.append(place)
                self._used.update(quotas)
                self._full.update(q for q in quotas if self._used[q] == self._limits[q % width])
        values, columns = np.divmod(np.array(list(self._full - was_full), np.int64), width)
        for column in set(columns.tolist()):
            sharing, _ = self._columns[column].items_of_value.under(values[columns == column])
            self.fits[sharing] = False
        return taken

    def _quotas_of(self, items: Ints) -> list[list[int]]:
        """A quota is one value of one column, numbered `value × columns + column`."""
        places, quotas = [], []
        for number, column in enumerate(self._columns):
            values, counts = column.values_of_item.under(items)
            places.append(owners(counts))
            quotas.append(values.astype(np.int64) * len(self._columns) + number)
        offsets, flat = _Lists.of(np.concatenate(places), np.concatenate(quotas), len(items))
        bounds, listed = offsets.tolist(), flat.tolist()
        return [listed[bounds[place] : bounds[place + 1]] for place in range(len(items))]


class Quotas:
    """Numbers the values of each column once."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self._column = cache(self._number_values)

    def room(self, limits: Mapping[str, int]) -> Room:
        """For one list, with nothing taken yet."""
        return Room(list(map(self._column, limits)), list(limits.values()), self._catalog.size)

    def _number_values(self, name: str) -> _Column:
        column = self._catalog.column(name, "max_per")
        pairs = column.alias("value").to_frame().with_row_index("item")
        if isinstance(column.dtype, pl.List):
            pairs = pairs.explode("value").unique(maintain_order=True)
        pairs = pairs.drop_nulls().with_columns(pl.col("value").rank("dense")).cast(pl.Int32)
        items, values = pairs["item"].to_numpy(), pairs["value"].to_numpy()
        return _Column(_Lists.of(items, values, self._catalog.size), _Lists.of(values, items, 1))


Take = Callable[[Ranked, int, Room], Ranked]
"""Takes at most so many of a list's items, which must fit the room."""


def take_in_order(ranked: Ranked, most: int, room: Room) -> Ranked:
    places = room.take(ranked.items, most)
    return Ranked(ranked.items[places], ranked.scores[places])


def fill(query: Query, depth: int, search: Search, room: Room, take: Take) -> Ranked:
    """k items that fit. It ranks `depth` at first, and more while the quotas leave too few."""
    asked, wanted, parts = query.searching(depth, query.allowed), query.k, []
    while True:
        ranked = search(asked)
        parts.append(take(ranked, wanted, room))
        wanted -= len(parts[-1].items)
        if not wanted or len(ranked.items) < asked.k:
            break
        mask = asked.allowed.without(ranked.items).as_mask(len(room.fits)) & room.fits
        if not mask.any():
            break
        asked = replace(asked, k=asked.k * HEADROOM, allowed=Allowed(NO_ITEMS, mask), explain=False)
    # A beam search may score a later round higher, and replies are best first.
    falling = np.minimum.accumulate(np.concatenate([part.scores for part in parts]))
    return Ranked(np.concatenate([part.items for part in parts]), falling)
