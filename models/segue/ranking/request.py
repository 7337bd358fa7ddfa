"""What a caller may ask for. Python, the command line and HTTP share these checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    model_validator,
)

from segue.errors import RequestError
from segue.ranking.conditions import MAX_ID_LIST, Bound, Filter
from segue.ranking.entries import Context, Entries, EventType, Id, Text, Timestamp
from segue.ranking.promotions import MAX_BOOSTS, MAX_COLUMNS, Boost, Pins

MAX_K = 500
MAX_CART = 200
MAX_ROWS = 20
MAX_CURSOR_LENGTH = 7_000


class _DefaultK(int):
    """Unlike a 10 that the caller passed, this one gives way to a slot's k."""


DEFAULT_K = _DefaultK(10)


class _Fields(BaseModel):
    # IDs are too many for the parser's cache of strings, where each miss costs time.
    model_config = ConfigDict(extra="forbid", cache_strings="keys")


class MaxShown(_Fields):
    """Leave out what this user was shown `times` times in `days` days, and ignored."""

    times: StrictInt = Field(ge=1, le=100)
    days: Bound = Field(gt=0, le=90)


def _cursor(value: object) -> str | Literal[True] | None:
    if isinstance(value, bool):
        return value or None
    if not (isinstance(value, str) and value):
        raise ValueError("must be true for the first page, and then the last reply's cursor")
    if len(value) > MAX_CURSOR_LENGTH:
        raise ValueError(f"is over {MAX_CURSOR_LENGTH:,} characters, so it is not one of Segue's")
    return value


Cursor = Annotated[str | bool, PlainValidator(_cursor, json_schema_input_type=str | bool)]
SeenItems = StrictBool | Annotated[list[EventType], Field(max_length=MAX_COLUMNS)]
"""All of a history's items, none, or those with these event types."""


class UserFields(_Fields):
    """Who a list is for. The rows of a page share these."""

    history: Entries = Field(
        default_factory=list,
        description="Oldest first. Sorted by time, stably, if every entry has one.",
    )
    at: Timestamp | None = Field(None, description="The moment that the list is for.")
    cart: list[Id] | None = Field(
        None, max_length=MAX_CART, description="The basket's items. They are never returned."
    )
    context: Context | None = Field(
        None, description="Values of the bundle's context columns, such as a country."
    )


class _ListFields(_Fields):
    """How many items to return, which may be among them, and how they are steered."""

    k: StrictInt = Field(10, ge=1, le=MAX_K, description="How many items to return.")
    exclude: list[Id] | None = Field(
        None, max_length=MAX_ID_LIST, description="Item IDs to leave out."
    )
    candidates: list[Id] | None = Field(
        None, max_length=MAX_ID_LIST, description="Item IDs to choose among."
    )
    candidate_weight: Bound | None = Field(
        None, ge=0, le=1, description="How much the order of `candidates` counts."
    )
    filter: Filter | None = Field(
        None, max_length=MAX_COLUMNS, description="Conditions on item-file columns."
    )
    max_per: dict[Text, Annotated[StrictInt, Field(ge=1)]] | None = Field(
        None, max_length=MAX_COLUMNS, description="At most n items with one value of a column."
    )
    diversity: Bound | None = Field(
        None, ge=0, le=1, description="How much an item loses for being like those above it."
    )
    include: list[Text] | None = Field(
        None, max_length=MAX_COLUMNS, description="Item-file columns to return with each item."
    )
    boost: list[Boost] | None = Field(
        None, max_length=MAX_BOOSTS, description="Factors on items' likelihoods. They multiply."
    )
    pin: Pins | None = Field(None, description="Items to put at fixed positions.")
    cursor: Cursor | None = Field(
        None, description="True for the first page of an endless list, then the reply's `cursor`."
    )
    slot: Text | None = Field(None, description="A named set of defaults, from `--slots`.")
    explain: StrictBool = Field(False, description="Also return why.")

    @property
    def length(self) -> int:
        """`k`, which with `candidate_weight` defaults to all the candidates."""
        if self.candidate_weight is None or not self.candidates or "k" in self.model_fields_set:
            return self.k
        return len(set(self.candidates))


class _NextFields(_Fields):
    """What only a request for the next items has, and one for similar items lacks."""

    model: Text | None = Field(None, description="The default is what validation chose.")
    mode: Text | None = Field(None, description="The default is what validation chose.")
    exclude_seen: SeenItems | None = Field(
        None, description="Drop the history's items, or those with these event types."
    )
    only_seen: SeenItems | None = Field(
        None, description="Return only the history's items, or those with these event types."
    )
    max_shown: MaxShown | None = Field(None, description="Needs a `user_id` and `--journal`.")


class ListRequest(_ListFields, UserFields):
    """Ask for one list."""


class Request(_NextFields, ListRequest):
    """Ask what comes next after a history."""


class SimilarRequest(ListRequest):
    """Ask for the items nearest to one item. With a history, they lean to its taste."""

    item_id: Id


class Row(_NextFields, _ListFields):
    """One list of a page."""

    item_id: Id | None = Field(None, description="With it, the row is as `/similar`'s list.")

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        for name in _NextFields.model_fields if self.item_id else ():
            if getattr(self, name) is not None:
                raise ValueError(f"a row of items similar to `item_id` takes no `{name}`")
        return self


class PageRequest(UserFields):
    """Ask for several lists for one user, with no item twice."""

    rows: list[Row] = Field(
        min_length=1, max_length=MAX_ROWS, description="Each leaves out the earlier rows' items."
    )

    def requests(self) -> list[ListRequest]:
        """Each row with the user's fields, which are not checked again."""
        user = {name: getattr(self, name) for name in self.model_fields_set}
        requests = []
        for row in self.rows:
            blank = _BLANK_SIMILAR if row.item_id else _BLANK_REQUEST
            given = user | {name: getattr(row, name) for name in row.model_fields_set}
            own = {name: given[name] for name in given.keys() & vars(blank)}
            requests.append(blank.model_copy(update=own))
        return requests


@contextmanager
def naming_row(number: int) -> Iterator[None]:
    """Reword a fault in a request's field, such as `filter: ...`, to name its row of the page."""
    try:
        yield
    except RequestError as error:
        raise RequestError(f"rows.{number}.{error}") from None


_BLANK_REQUEST: ListRequest = Request()
_BLANK_SIMILAR: ListRequest = SimilarRequest(item_id="none")
