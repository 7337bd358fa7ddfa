"""Several queries as flat arrays, so that one call serves them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from segue.arrays import Array, Bools, Floats, Ints, owners
from segue.data.history import History, Timeline
from segue.kernels.compiling import scratch
from segue.kernels.events import history_ties_sorted
from segue.kernels.lists import look_up, merge
from segue.search.lists import Lists, flatten
from segue.search.query import Query
from segue.search.selection import Restrictions, best_allowed

Value = TypeVar("Value")
Asked = TypeVar("Asked")
Key = TypeVar("Key")


def in_groups(
    asked: Sequence[Asked],
    keys: Sequence[Key],
    answer: Callable[[Sequence[Asked], Key], list[Value]],
    most: int | None = None,
) -> list[Value]:
    """An answer for each row. `answer` gets rows that have one key, `most` at a time."""
    if len(asked) == 1:
        return answer(asked, keys[0])
    groups: dict[Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    found: dict[int, Value] = {}
    for key, all_rows in groups.items():
        for start in range(0, len(all_rows), step := most or len(asked)):
            rows = all_rows[start : start + step]
            found.update(zip(rows, answer([asked[row] for row in rows], key), strict=True))
    return [found[row] for row in range(len(asked))]


class lazy(Generic[Value]):
    """`functools.cached_property` without its lock, which before Python 3.12 all threads share."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Sequences(NamedTuple):
    """Each query's history and then its cart, oldest first, laid end to end."""

    offsets: Ints
    cart_sizes: Ints
    items: Ints
    times: Floats
    types: Ints

    @classmethod
    def of(cls, queries: Sequence[Query]) -> Self:
        cart_sizes = np.array([len(query.cart) for query in queries], np.int64)
        items, times, types = zip(*[query.sequence() for query in queries], strict=True)
        offsets, joined = flatten(items)
        return cls(
            offsets, cart_sizes, joined, _joined(times, np.float64), _joined(types, np.int64)
        )

    def history(self, row: int) -> History:
        own = slice(self.offsets[row], self.offsets[row + 1] - self.cart_sizes[row])
        return History(self.items, self.times, self.types).take(own)

    def timeline(self) -> tuple[Timeline, Ints, Ints]:
        """With where each sequence starts and ends."""
        events = History(self.items, self.times, self.types)
        return Timeline(events), self.offsets[:-1], self.offsets[1:]

    def with_ties_sorted(self) -> Self:
        """Each history's events of one time in catalog order. A cart is in that order already."""
        offsets, cart_sizes, items, times, types = self
        items, types = history_ties_sorted(offsets, cart_sizes, items, times, types)
        return type(self)(offsets, cart_sizes, items, times, types)


def _joined(arrays: Sequence[Array], kind: type) -> Array:
    if len(arrays) == 1:
        return np.ascontiguousarray(arrays[0], kind)
    return np.concatenate(arrays, dtype=kind)


class Tally(NamedTuple):
    """Some numbers for a few of each query's items. All its other items have zeros."""

    offsets: Ints
    items: Ints
    """Distinct within a query."""
    columns: Floats
    """[columns, at least as many as `items`]."""

    def by(self, column: int) -> Lists:
        return Lists(self.offsets, self.items, self.columns[column, : len(self.items)])


class QueryBatch:
    def __init__(self, queries: Sequence[Query], catalog_size: int) -> None:
        self.queries, self.catalog_size = queries, catalog_size

    @lazy
    def sequences(self) -> Sequences:
        return Sequences.of(self.queries)

    @lazy
    def counts(self) -> Ints:
        """[queries]: each one's k."""
        return np.array([query.k for query in self.queries], np.int64)

    @lazy
    def ats(self) -> Floats:
        return np.array([query.at for query in self.queries], np.float64)

    @lazy
    def allowed(self) -> Restrictions:
        return Restrictions.of([query.allowed for query in self.queries])

    @lazy
    def scratch(self) -> Ints:
        return scratch(self.catalog_size)

    def best(self, lists: Lists, counts: Ints, in_order: bool = False) -> Lists:
        """Each list's best allowed items."""
        return best_allowed(lists, counts, self.allowed, self.scratch, in_order)

    def look_up(self, tally: Tally, lists: Lists) -> Floats:
        """[columns, items of the lists]."""
        return look_up(*tally, lists.offsets, lists.items, self.scratch)

    def merge(self, scored: Lists, others: Sequence[Lists], least: float) -> Lists:
        """Each query's distinct items from all these lists. Those of `others` score `least`, or
        what `scored` gives them if that is more.
        """
        for offsets, items, _ in others:
            scored = Lists(*merge(*scored, offsets, items, float(least), self.scratch))
        return scored

    def is_in(self, lists: Lists, others: Lists) -> Bools:
        """Which items of the lists are also in their query's list of `others`."""
        ours, theirs = (
            owners(np.diff(own.offsets)) * self.catalog_size + own.items for own in (lists, others)
        )
        return np.isin(ours, theirs)
