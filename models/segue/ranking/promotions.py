"""Boosts and pins as a request writes them, each with the period in which it applies."""

import hashlib
import math
from contextlib import suppress
from datetime import date
from functools import cached_property
from itertools import combinations
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictInt,
    model_validator,
)

from segue.data.moments import MILLISECONDS_FROM, unix_seconds
from segue.ranking.conditions import MAX_ID_LIST, Bound, Filter, read_date
from segue.ranking.entries import Id, Text

MAX_COLUMNS = 32
MAX_BOOSTS = 16
MAX_PINS = 50
MAX_POWER = 10
MAX_ITEMS = 1_000
"""In an endless list, in all the rows of a page, and among candidates whose order counts."""


def _moment(value: Any) -> float:
    """A time as `at` takes it, but any number of years ahead."""
    with suppress(ValueError):
        return unix_seconds(value)
    with suppress(ValueError):
        if isinstance(value, str | date):
            return read_date(str(value)).timestamp()
    if type(value) in (int, float) and 0 < value < 1_000 * MILLISECONDS_FROM:
        return float(value) / (1_000 if value >= MILLISECONDS_FROM else 1)
    raise ValueError("must be an ISO 8601 date or time, or Unix seconds or milliseconds")


Moment = Annotated[float, PlainValidator(_moment, json_schema_input_type=float | str)]


class Promotion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    start: Moment | None = Field(None, alias="from", description="The first moment it applies.")
    until: Moment | None = Field(None, description="The first moment it no longer does.")

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.period[0] >= self.period[1]:
            raise ValueError("`until` must be after `from`. A date alone is its first moment")
        return self

    @property
    def period(self) -> tuple[float, float]:
        start = -math.inf if self.start is None else self.start
        return start, math.inf if self.until is None else self.until

    def applies(self, now: float) -> bool:
        start, end = self.start, self.until
        return (start is None or start <= now) and (end is None or now < end)


class Boost(Promotion):
    """Rank some items as if they were `factor` times as likely, or each by a column's value."""

    factor: Bound | None = Field(
        None, gt=0, description="Under 1 buries the items, and never removes them."
    )
    filter: Filter | None = Field(None, max_length=MAX_COLUMNS)
    items: list[Id] | None = Field(None, max_length=MAX_ID_LIST)
    column: Text | None = Field(None, description="Its value, to `power`, is an item's factor.")
    power: Bound = Field(1, ge=-MAX_POWER, le=MAX_POWER)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.filter, self.items, self.column].count(None) != 2:
            raise ValueError("give either `filter`, `items` or `column`")
        if self.column is None and (self.factor is None or self.power != 1):
            raise ValueError("`filter` and `items` need a `factor`, and take no `power`")
        if self.column is not None and self.factor is not None:
            raise ValueError("`column` takes a `power`, not a `factor`")
        return self

    @cached_property
    def digest(self) -> bytes:
        """A short key for caches."""
        return hashlib.sha256(self.model_dump_json(warnings=False).encode()).digest()


class Pin(Promotion):
    """Put an item at a position, if the request allows the item."""

    item_id: Id
    position: StrictInt = Field(
        ge=1, le=MAX_ITEMS, description="Counted from 1, and on through a cursor's pages."
    )


def one_pin_a_position(pins: list[Pin]) -> list[Pin]:
    """Pins may share a position if they never apply at the same time."""
    for first, second in combinations(pins, 2):
        if first.position == second.position:
            starts, ends = zip(first.period, second.period, strict=True)
            if max(starts) < min(ends):
                raise ValueError(f"two pins are on position {first.position}")
    return pins


Pins = Annotated[list[Pin], Field(max_length=MAX_PINS), AfterValidator(one_pin_a_position)]
