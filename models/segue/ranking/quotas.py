"""A request's `max_per`: at most n items with one value of a column."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from segue.arrays import Bools, Ints, owners, ranges
from segue.live.catalog import LiveCatalog
from segue.search.query import Allowed, Query, Ranked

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


class _Selection:
    """The items taken so far, and how much of each quota they use."""

    def __init__(self, columns: list[_Column], limits: list[int], mask: Bools) -> None:
        self._columns, self._limits = columns, limits
        self._used: Counter[int] = Counter()
        self._full: set[int] = set()
        self.has_room = mask
        """[catalog]: false for an item that has a value whose quota is full."""

    def take(self, items: Ints, most: int) -> list[int]:
        """Take up to `most` of these in order, skipping any that don't fit. Gives their places."""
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
            self.has_room[sharing] = False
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
    """Takes items best first, skipping each that would pass a limit."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self._column = cache(self._number_values)

    def widen(self, query: Query) -> Query:
        return replace(query, k=query.k * HEADROOM)

    def apply(
        self,
        limits: Mapping[str, int],
        query: Query,
        ranked: Ranked,
        search: Callable[[Query], Ranked],
        pinned: Ints,
    ) -> tuple[Ranked, Ints]:
        """Cut the answer to `widen(query)` down to k, ranking more items if it runs out.

        The pinned items use their quotas first. Also gives the places of those that fit.
        """
        columns = [self._column(name) for name in limits]
        mask = query.allowed.as_mask(self._catalog.size)
        selection = _Selection(columns, list(limits.values()), mask)
        fitting = np.array(selection.take(pinned, len(pinned)) if len(pinned) else [], np.int64)
        wanted, explanation, asked = query.k - len(fitting), ranked.explanation, self.widen(query)
        items: list[int] = []
        scores: list[float] = []
        while True:
            waiting = np.arange(len(ranked.items))
            while len(items) < wanted and len(waiting := waiting[mask[ranked.items[waiting]]]):
                chunk, waiting = waiting[:CHUNK], waiting[CHUNK:]
                taken = chunk[selection.take(ranked.items[chunk], wanted - len(items))]
                items += ranked.items[taken].tolist()
                scores += ranked.scores[taken].tolist()
            mask[ranked.items] = False
            if len(items) == wanted or len(ranked.items) < asked.k or not mask.any():
                # A beam search may score a later round higher, and replies are best first.
                falling = np.minimum.accumulate(np.array(scores, np.float32))
                return Ranked(np.array(items, np.int64), falling, explanation), fitting
            allowed = Allowed(query.allowed.excluded[:0], mask)
            asked = self.widen(replace(asked, allowed=allowed, explain=False))
            ranked = search(asked)

    def _number_values(self, name: str) -> _Column:
        column = self._catalog.column(name, "max_per")
        pairs = column.alias("value").to_frame().with_row_index("item")
        if isinstance(column.dtype, pl.List):
            pairs = pairs.explode("value").unique(maintain_order=True)
        pairs = pairs.drop_nulls().with_columns(pl.col("value").rank("dense")).cast(pl.Int32)
        items, values = pairs["item"].to_numpy(), pairs["value"].to_numpy()
        return _Column(_Lists.of(items, values, self._catalog.size), _Lists.of(values, items, 1))
