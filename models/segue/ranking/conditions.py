"""What a request's `filter` may say of an item's columns."""

import math
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from segue.ranking.entries import Text

MAX_ID_LIST = 10_000
NOW = "now"

Value = str | bool | float


def read_date(text: str) -> datetime:
    """Raises `ValueError` unless it is ISO 8601. A date alone is its midnight in UTC."""
    moment = datetime.fromisoformat(text.strip().upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _plain_value(value: object) -> Any:
    if isinstance(value, date):  # As Python, YAML and TOML give it.
        return value.isoformat()
    if isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise ValueError("must be text, a finite number, true or false")


def _range_end(given: object) -> float | str:
    with suppress(ValueError):
        value = _plain_value(given)
        if isinstance(value, str):
            return NOW if value.strip().lower() == NOW else read_date(value).isoformat()
        if not isinstance(value, bool):
            return float(value)
    raise ValueError('must be a finite number, an ISO 8601 date or time, or "now"')


Values = Annotated[
    list[Annotated[Value, PlainValidator(_plain_value, json_schema_input_type=Value)]],
    Field(max_length=MAX_ID_LIST),
]
Bound = Annotated[float, Field(strict=True, allow_inf_nan=False)]
RangeEnd = Annotated[float | str, PlainValidator(_range_end, json_schema_input_type=float | str)]


class Condition(BaseModel):
    """What one column's value must satisfy. A list column matches on any member.

    A range takes numbers or, on a column of dates, ISO 8601 dates and times, or "now".
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    one_of: Values | None = Field(None, alias="in")
    not_in: Values | None = None
    lt: RangeEnd | None = None
    lte: RangeEnd | None = None
    gt: RangeEnd | None = None
    gte: RangeEnd | None = None

    @property
    def uses_now(self) -> bool:
        return NOW in (self.lt, self.lte, self.gt, self.gte)


def _shorthand_as_condition(value: object) -> object:
    if isinstance(value, dict | Condition):
        return value
    return {"in": value if isinstance(value, list) else [value]}


Filter = dict[
    Text,
    Annotated[
        Condition,
        BeforeValidator(_shorthand_as_condition, json_schema_input_type=Condition | Values | Value),
    ],
]
