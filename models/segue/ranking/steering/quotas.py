"""A request's `max_per`: at most n items with one value of a column."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints, ranges
from segue.live.catalog import LiveCatalog
from segue.ranking.steering.search import Search
from segue.search.query import NO_ITEMS, Allowed, Query, Ranked

HEADROOM = 4
"""How many times k to rank at first, and how fast that grows while quotas leave too few."""
CHUNK = 128
"""Items taken one by one, before those that can no longer fit are dropped all at once."""


class _Pairs(NamedTuple):
    """In order of key. A key may have any number of values."""

    keys: Ints
    values: Ints

    @classmethod
    def of(cls, keys: Ints, values: Ints) -> Self:
        order = keys.argsort()
        return cls(keys[order], values[order])

    def under(self, keys: Ints) -> Ints:
        starts = self.keys.searchsorted(keys)
        return self.values[ranges(starts, self.keys.searchsorted(keys, "right") - starts)]

    def merged(self, kept: Bools, new: Self) -> Self:
        keys, values = self.keys[kept], self.values[kept]
        at = keys.searchsorted(new.keys)
        return type(self)(np.insert(keys, at, new.keys), np.insert(values, at, new.values))


class _Column(NamedTuple):
    """Its values as 64-bit hashes. An item with no value is under no limit."""

    by_item: _Pairs
    by_value: _Pairs

    @classmethod
    def of(cls, column: pl.Series, items: Ints | None = None) -> Self:
        """`items` are those of the column's rows, if it is not the whole column."""
        items = np.arange(len(column)) if items is None else items
        pairs, value = pl.DataFrame({"item": items, "value": column}), pl.col("value")
        if isinstance(column.dtype, pl.List):
            pairs = pairs.explode("value").unique()
        # An edit may widen a column, from whole numbers to floats or from dates to times.
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            value = value.cast(pl.Float64) if column.dtype.is_numeric() else value.dt.epoch("us")
        pairs = pairs.drop_nulls().with_columns(value.hash().reinterpret(signed=True))
        items, values = pairs["item"].to_numpy(), pairs["value"].to_numpy()
        return cls(_Pairs.of(items, values), _Pairs.of(values, items))

    def edited(self, items: Ints, values: pl.Series) -> Self:
        by_item, by_value = self.of(values, items)
        return type(self)(
            self.by_item.merged(np.isin(self.by_item.keys, items, invert=True), by_item),
            self.by_value.merged(np.isin(self.by_value.values, items, invert=True), by_value),
        )


class _Quota:
    """One column's limit, and what one list has used of it."""

    def __init__(self, column: _Column, limit: int) -> None:
        self._column, self._limit = column, limit
        self._used: dict[int, int] = {}
        self._full: set[int] = set()

    def values_of(self, items: Ints) -> Callable[[int], list[int]]:
        """From a place among these items to that item's values. Few of them are ever read."""
        keys, values = self._column.by_item
        starts, ends = keys.searchsorted(items).tolist(), keys.searchsorted(items, "right").tolist()
        return lambda place: values[starts[place] : ends[place]].tolist()

    def fits(self, values: list[int]) -> bool:
        return self._full.isdisjoint(values)

    def use(self, values: list[int]) -> None:
        for value in values:
            self._used[value] = used = self._used.get(value, 0) + 1
            if used == self._limit:
                self._full.add(value)

    def shut_out(self) -> Ints:
        """Every item that has a value whose quota is full."""
        return self._column.by_value.under(np.array([*self._full], np.int64))


class Room:
    """How much of each quota the items taken so far have used."""

    def __init__(self, quotas: list[_Quota], catalog_size: int) -> None:
        self._quotas, self._catalog_size = quotas, catalog_size

    def taker(self, items: Ints) -> Callable[[int], bool]:
        """A function that takes the item at a place among these if it fits, and says so."""
        columns = [quota.values_of(items) for quota in self._quotas]

        def take(place: int) -> bool:
            values = [values_at(place) for values_at in columns]
            if fits := all(map(_Quota.fits, self._quotas, values)):
                for quota, own in zip(self._quotas, values, strict=True):
                    quota.use(own)
            return fits

        return take

    def take(self, items: Ints, most: int) -> Ints:
        """Take up to `most` of these in order, skipping any that don't fit. Gives their places."""
        taken, waiting = list[int](), np.arange(len(items))
        while len(waiting) and len(taken) < most:
            chunk, waiting = waiting[:CHUNK], waiting[CHUNK:]
            fitting = filter(self.taker(items[chunk]), range(len(chunk)))
            taken += chunk[[*islice(fitting, most - len(taken))]].tolist()
            if len(waiting) and len(taken) < most:
                waiting = waiting[self.fits()[items[waiting]]]
        return np.array(taken, np.int64)

    def fits(self) -> Bools:
        """[catalog]: false for an item that has a value whose quota is full."""
        mask = np.ones(self._catalog_size, np.bool_)
        for quota in self._quotas:
            mask[quota.shut_out()] = False
        return mask


class Quotas:
    """Indexes each column once, and follows its edits."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._size = catalog.size
        self._column = cache(
            lambda name: catalog.follow(name, "max_per", _Column.of, _Column.edited)
        )

    def room(self, limits: Mapping[str, int]) -> Room:
        """For one list, with nothing taken yet."""
        return Room([_Quota(self._column(name)(), limits[name]) for name in limits], self._size)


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
        mask = room.fits()
        mask &= asked.allowed.without(ranked.items).as_mask(len(mask))
        if not mask.any():
            break
        asked = replace(asked, k=asked.k * HEADROOM, allowed=Allowed(NO_ITEMS, mask), explain=False)
    # A beam search may score a later round higher, and replies are best first.
    falling = np.minimum.accumulate(np.concatenate([part.scores for part in parts]))
    return Ranked(np.concatenate([part.items for part in parts]), falling)
