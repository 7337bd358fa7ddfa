"""A request's `filter`, as a mask over the catalog."""

import itertools
import operator
import time
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from segue.arrays import Bools, Ints
from segue.data.moments import unix_seconds
from segue.errors import RequestError
from segue.live.catalog import LiveCatalog
from segue.live.column import ColumnCache
from segue.ranking.conditions import NOW, Condition, Value, read_date

CACHE_BYTES = 32 << 20
LONGEST_CACHED = 8_192
"""A longer condition is built each time, so that the cache's keys stay small too."""

COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


class _Mask(NamedTuple):
    passes: Bools
    serial: int
    """No other mask has it."""


class Filters:
    """Builds each column's condition once, keeps the most recently used, and follows edits."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog, self._serials = catalog, itertools.count()
        size = max(16, CACHE_BYTES // (catalog.size + LONGEST_CACHED))
        self._cached = lru_cache(size)(self._follow)
        self._dates = cache(lambda name: catalog.follow(name, "filter", _dates, _with_dates))

    def masks(
        self, conditions: Mapping[str, Condition], field: str = "filter", now: float | None = None
    ) -> list[Bools]:
        """`field` is where the request has these conditions, for messages.

        `now` is in Unix seconds, and by default the clock's.
        """
        try:
            return [self._mask(name, own, now).passes for name, own in conditions.items()]
        except RequestError as error:
            raise RequestError(field + str(error).removeprefix("filter")) from None

    def period(self, conditions: Mapping[str, Condition], now: float | None) -> tuple[int, ...]:
        """A key for caching what is made of these masks. It changes when one of them does."""
        is_edited = self._catalog.revision > 0
        changing = [name for name in conditions if is_edited or conditions[name].uses_now]
        try:
            return tuple([self._mask(name, conditions[name], now).serial for name in changing])
        except RequestError:  # `masks` reports it.
            return (-1,)

    def _mask(self, name: str, condition: Condition, now: float | None) -> _Mask:
        key = condition.model_dump_json(by_alias=True, exclude_none=True, warnings=False)
        follow = self._cached if len(key) <= LONGEST_CACHED else self._follow
        return follow(name, key, self._stand_in(name, now) if condition.uses_now else 0)()

    def _stand_in(self, name: str, now: float | None) -> int:
        """The first microsecond that compares with all of a column's dates as `now` does."""
        if not self._catalog.dtype(name, "filter").is_temporal():
            return 0
        dates, moment = self._dates(name)(), _microseconds(time.time() if now is None else now)
        passed = int(dates.searchsorted(moment, "right"))
        return min(moment, int(dates[passed - 1]) + 1) if passed else -(2**62)

    def _follow(self, name: str, key: str, now: int) -> ColumnCache[_Mask]:
        catalog, passing = self._catalog, partial(_passing, Condition.model_validate_json(key), now)

        def build(column: pl.Series) -> _Mask:
            return _Mask(catalog.padded(passing(column)) & catalog.is_listed, next(self._serials))

        def patch(old: _Mask, items: Ints, values: pl.Series) -> _Mask:
            passes = passing(values) & catalog.is_listed[items]
            if (old.passes[items] == passes).all():
                return old
            mask = old.passes.copy()  # A request in another thread may be reading the old one.
            mask[items] = passes
            return _Mask(mask, next(self._serials))

        return catalog.follow(name, "filter", build, patch)


def _dates(column: pl.Series) -> Ints:
    return column.drop_nulls().dt.epoch("us").unique().sort().to_numpy()


def _with_dates(old: Ints, _: Ints, values: pl.Series) -> Ints:
    """A date that no item has any longer may stay, as it only splits a period in two."""
    dates = _dates(values)
    dates = dates[old.searchsorted(dates) == old.searchsorted(dates, "right")]
    return np.insert(old, old.searchsorted(dates), dates) if len(dates) else old


def _passing(condition: Condition, now: int, column: pl.Series) -> Bools:
    name, is_list = column.name, isinstance(column.dtype, pl.List)
    dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    value = pl.element() if is_list else pl.first()
    if dtype.is_numeric():
        value = value.cast(pl.Float64)
    elif dtype.is_temporal():
        value = value.dt.epoch("us")

    def matches(test: pl.Expr) -> Bools:
        test = pl.first().list.eval(test).list.any() if is_list else test
        return column.to_frame().select(test.fill_null(False)).to_series().to_numpy()

    wanted = []
    if condition.one_of is not None:
        wanted.append(value.is_in(_typed(condition.one_of, name, dtype).implode()))
    for word, compare in COMPARISONS.items():
        if (bound := getattr(condition, word)) is None:
            continue
        if dtype.is_temporal():
            bound = now if bound == NOW else _typed([bound], f"{name}.{word}", dtype)[0]
        elif isinstance(bound, str) or not dtype.is_numeric():
            kind = "dates" if isinstance(bound, str) else "numbers"
            raise RequestError(f"filter.{name}.{word}: the column does not hold {kind}.")
        wanted.append(compare(value, bound))
    mask = matches(pl.all_horizontal(wanted)) if wanted else np.ones(len(column), np.bool_)
    if condition.not_in is not None:
        mask = mask & ~matches(value.is_in(_typed(condition.not_in, name, dtype).implode()))
    return mask


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _typed(values: Sequence[Value], name: str, dtype: pl.DataType | DataTypeClass) -> pl.Series:
    """The values in the column's type. As with IDs, an integer can stand for its digits."""
    kinds = {type(value) for value in values}
    if dtype.is_numeric():
        if kinds <= {int, float}:
            return pl.Series([float(value) for value in values], dtype=pl.Float64)
        raise RequestError(f"filter.{name}: the column holds numbers.")
    if dtype.is_temporal():
        try:
            seconds = [
                read_date(value).timestamp() if isinstance(value, str) else unix_seconds(value)
                for value in values
            ]
        except ValueError:
            raise RequestError(f"filter.{name}: the column holds dates, like 2025-04-02.") from None
        return pl.Series(list(map(_microseconds, seconds)), dtype=pl.Int64)
    if dtype == pl.Boolean:
        if kinds <= {bool}:
            return pl.Series(values, dtype=pl.Boolean)
        raise RequestError(f"filter.{name}: the column holds true or false.")
    if kinds <= {str, int}:
        return pl.Series([str(value) for value in values], dtype=pl.String)
    raise RequestError(f"filter.{name}: the column holds text.")
