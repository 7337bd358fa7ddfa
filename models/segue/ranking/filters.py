"""A request's `filter`, as a mask over the catalog."""

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from segue.arrays import Bools
from segue.data.catalog import Catalog
from segue.errors import RequestError
from segue.ranking.conditions import Condition, Value

CACHE_BYTES = 32 << 20
LONGEST_CACHED = 8_192
"""A longer condition is built each time, so that the cache's keys stay small too."""

COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


class Filters:
    """Builds each column's condition once, and keeps the most recently used."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        size = max(16, CACHE_BYTES // (len(catalog) + LONGEST_CACHED))
        self._cached = lru_cache(size)(self._build)

    def masks(self, conditions: Mapping[str, Condition], field: str = "filter") -> list[Bools]:
        """`field` is where the request has these conditions, for messages."""
        masks = []
        for name, condition in conditions.items():
            key = condition.model_dump_json(by_alias=True, exclude_none=True, warnings=False)
            build = self._cached if len(key) <= LONGEST_CACHED else self._build
            try:
                masks.append(build(name, key))
            except RequestError as error:
                raise RequestError(field + str(error).removeprefix("filter")) from None
        return masks

    def _build(self, name: str, key: str) -> Bools:
        condition = Condition.model_validate_json(key)
        column = self._catalog.column(name, "filter")
        is_list = isinstance(column.dtype, pl.List)
        dtype = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
        value = pl.element() if is_list else pl.first()
        if dtype.is_numeric():
            value = value.cast(pl.Float64)

        def matches(test: pl.Expr) -> Bools:
            test = pl.first().list.eval(test).list.any() if is_list else test
            return column.to_frame().select(test.fill_null(False)).to_series().to_numpy()

        wanted = []
        if condition.one_of is not None:
            wanted.append(value.is_in(_typed(condition.one_of, name, dtype).implode()))
        for word, compare in COMPARISONS.items():
            if (bound := getattr(condition, word)) is not None:
                if not dtype.is_numeric():
                    raise RequestError(f"filter.{name}.{word}: the column does not hold numbers.")
                wanted.append(compare(value, bound))
        mask = matches(pl.all_horizontal(wanted)) if wanted else np.ones(len(column), np.bool_)
        if condition.not_in is not None:
            mask = mask & ~matches(value.is_in(_typed(condition.not_in, name, dtype).implode()))
        return mask


def _typed(values: Sequence[Value], name: str, dtype: pl.DataType | DataTypeClass) -> pl.Series:
    """The values in the column's type. As with IDs, an integer can stand for its digits."""
    kinds = {type(value) for value in values}
    if dtype.is_numeric():
        if kinds <= {int, float}:
            return pl.Series([float(value) for value in values], dtype=pl.Float64)
        raise RequestError(f"filter.{name}: the column holds numbers.")
    if dtype == pl.Boolean:
        if kinds <= {bool}:
            return pl.Series(values, dtype=pl.Boolean)
        raise RequestError(f"filter.{name}: the column holds true or false.")
    if kinds <= {str, int}:
        return pl.Series([str(value) for value in values], dtype=pl.String)
    raise RequestError(f"filter.{name}: the column holds text.")
