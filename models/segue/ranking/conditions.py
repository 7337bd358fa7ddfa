"""What a request's `filter` may say of an item's columns."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from segue.ranking.entries import Text

MAX_ID_LIST = 10_000

Value = str | bool | float


def _plain_value(value: object) -> Any:
    if isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise ValueError("must be text, a finite number, true or false")


Values = Annotated[
    list[Annotated[Value, PlainValidator(_plain_value, json_schema_input_type=Value)]],
    Field(max_length=MAX_ID_LIST),
]
Bound = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Condition(BaseModel):
    """What one column's value must satisfy. A list column matches on any member."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    one_of: Values | None = Field(None, alias="in")
    not_in: Values | None = None
    lt: Bound | None = None
    lte: Bound | None = None
    gt: Bound | None = None
    gte: Bound | None = None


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
