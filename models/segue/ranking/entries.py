"""The entries of a request's history, in each form that a caller may send them."""

import time
from numbers import Integral
from typing import Annotated, Any, NotRequired

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    Tag,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    with_config,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from segue.data.context import MOST_CONTEXT_COLUMNS, context_value
from segue.data.event_types import event_type_name
from segue.data.moments import MAX_SECONDS_AHEAD, unix_seconds
from segue.errors import FULL_CHECK, SHORTCUT

MAX_HISTORY = 5_000
MAX_ID_LENGTH = 256


def _id_as_text(value: object) -> object:
    if isinstance(value, str | bool) or not isinstance(value, Integral):
        return value
    return str(value)


Text = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH)]
Id = Annotated[Text, BeforeValidator(_id_as_text, json_schema_input_type=Text | int)]
Timestamp = Annotated[float, PlainValidator(unix_seconds, json_schema_input_type=float | str)]
EventType = Annotated[
    str, StringConstraints(max_length=MAX_ID_LENGTH), AfterValidator(event_type_name)
]


def _spelled_alike(context: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, value in context.items() if (text := context_value(value))}


_ContextValue = Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH)] | bool | int | float
Context = Annotated[
    dict[Text, _ContextValue | None],
    Field(max_length=MOST_CONTEXT_COLUMNS),
    AfterValidator(_spelled_alike),
]
"""Once checked, every value is text."""


@with_config(ConfigDict(extra="forbid"))
class Event(TypedDict):
    """One entry of a history."""

    item_id: Id
    timestamp: NotRequired[Timestamp | None]
    event_type: NotRequired[EventType | None]


def _bare_id_as_event(value: object) -> object:
    return value if isinstance(value, dict) else {"item_id": value}


Entry = Annotated[
    Event, BeforeValidator(_bare_id_as_event, json_schema_input_type=Text | int | Event)
]

_FirstThatFits = Field(union_mode="left_to_right")
_PlainId = Annotated[Text, Field(strict=True)]
_PlainSeconds = Annotated[float, Field(strict=True, ge=1e8, le=time.time() + MAX_SECONDS_AHEAD)]
_PlainType = Annotated[_PlainId, Field(pattern="^[a-z0-9_-]+$")]


@with_config(ConfigDict(extra="forbid"))
class _UsualEvent(TypedDict):
    """`Event` again, with the usual spelling of each field checked without a call into Python."""

    item_id: Annotated[_PlainId | Id, _FirstThatFits]
    timestamp: NotRequired[Annotated[_PlainSeconds | Timestamp | None, _FirstThatFits]]
    event_type: NotRequired[Annotated[_PlainType | EventType | None, _FirstThatFits]]


_USUAL_EVENTS = TypeAdapter(list[_UsualEvent])


def _as_entries(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Long histories are checked the quick way. If that fails, `validate` names the fault."""
    value = events_of_frame(value)
    if isinstance(value, list) and len(value) <= MAX_HISTORY:
        try:
            return _USUAL_EVENTS.validate_python(
                [entry if type(entry) is dict else {"item_id": entry} for entry in value]
            )
        except ValidationError:
            pass
    return validate(value)


_AnyEntries = Annotated[list[Entry], Field(max_length=MAX_HISTORY), WrapValidator(_as_entries)]
_OnlyEvents = Annotated[
    list[_UsualEvent], Field(strict=True, fail_fast=True, max_length=MAX_HISTORY)
]
Entries = Annotated[
    Annotated[SkipJsonSchema[_OnlyEvents], Tag(SHORTCUT)] | Annotated[_AnyEntries, Tag(FULL_CHECK)],
    _FirstThatFits,
]
"""A list of nothing but events is read straight from JSON, with no call into Python."""


def events_of_frame(history: Any) -> Any:
    """A pandas, polars or Arrow frame's rows as entries. Anything else comes back as it is."""
    if not hasattr(history, "columns"):
        return history
    import narwhals

    frame = narwhals.from_native(history, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame) or "item_id" not in frame.columns:
        raise ValueError(
            "a data frame must be in memory and have a column item_id. "
            "It may also have timestamp and event_type"
        )
    if "user_id" in frame.columns and frame["user_id"].n_unique() > 1:
        raise ValueError("the data frame has the events of several users. Pass one user's rows")
    frame = frame.select(name for name in Event.__annotations__ if name in frame.columns)
    nulls = frame.select(narwhals.all().is_null()).rows()
    return [
        {name: cell for (name, cell), null in zip(row.items(), is_null, strict=True) if not null}
        for row, is_null in zip(frame.rows(named=True), nulls, strict=True)
    ]
