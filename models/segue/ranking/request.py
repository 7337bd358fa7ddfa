"""What a caller may ask for. Python, the command line and HTTP share these checks."""

import hashlib
from functools import cached_property
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from segue.ranking.conditions import MAX_ID_LIST, Bound, Filter
from segue.ranking.entries import Context, Entries, EventType, Id, Text, Timestamp

MAX_K = 500
MAX_COLUMNS = 32
MAX_CART = 200
MAX_BOOSTS = 16
MAX_PINS = 50


class _DefaultK(int):
    """Unlike a 10 that the caller passed, this one gives way to a slot's k."""


DEFAULT_K = _DefaultK(10)


class Boost(BaseModel):
    """Rank some items as if they were `factor` times as likely."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    factor: Bound = Field(gt=0, description="Under 1 buries the items, and never removes them.")
    filter: Filter | None = Field(None, max_length=MAX_COLUMNS)
    items: list[Id] | None = Field(None, max_length=MAX_ID_LIST)

    @model_validator(mode="after")
    def _names_its_items(self) -> Self:
        if (self.filter is None) == (self.items is None):
            raise ValueError("give either `filter` or `items`")
        return self

    @cached_property
    def digest(self) -> bytes:
        """A short key for caches."""
        return hashlib.sha256(self.model_dump_json(warnings=False).encode()).digest()


class Pin(BaseModel):
    """Put an item at a position, if the other rules allow the item."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    item_id: Id
    position: StrictInt = Field(ge=1, le=MAX_K, description="Counted from 1.")


def one_pin_a_position(pins: list[Pin]) -> list[Pin]:
    positions = [pin.position for pin in pins]
    if taken_twice := [position for position in positions if positions.count(position) > 1]:
        raise ValueError(f"two pins are on position {taken_twice[0]}")
    return pins


Pins = Annotated[list[Pin], Field(max_length=MAX_PINS), AfterValidator(one_pin_a_position)]


class MaxShown(BaseModel):
    """Leave out what this user was shown `times` times in `days` days, and ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    times: StrictInt = Field(ge=1, le=100)
    days: Bound = Field(gt=0, le=90)


SeenItems = StrictBool | Annotated[list[EventType], Field(max_length=MAX_COLUMNS)]
"""All of a history's items, none, or those with these event types."""


class Rules(BaseModel):
    """How many items to return, which may be among them, and how they are steered."""

    model_config = ConfigDict(extra="forbid")

    k: StrictInt = Field(10, ge=1, le=MAX_K, description="How many items to return.")
    exclude: list[Id] | None = Field(
        None, max_length=MAX_ID_LIST, description="Item IDs to leave out."
    )
    candidates: list[Id] | None = Field(
        None, max_length=MAX_ID_LIST, description="Item IDs to choose among."
    )
    filter: Filter | None = Field(
        None, max_length=MAX_COLUMNS, description="Conditions on item-file columns."
    )
    max_per: dict[Text, Annotated[StrictInt, Field(ge=1)]] | None = Field(
        None, max_length=MAX_COLUMNS, description="At most n items with one value of a column."
    )
    include: list[Text] | None = Field(
        None, max_length=MAX_COLUMNS, description="Item-file columns to return with each item."
    )
    boost: list[Boost] | None = Field(
        None, max_length=MAX_BOOSTS, description="Factors on items' likelihoods. They multiply."
    )
    pin: Pins | None = Field(None, description="Items to put at fixed positions.")
    slot: Text | None = Field(None, description="A named set of defaults, from `--slots`.")


class Request(Rules):
    """Ask what comes next after a history."""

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
    model: Text | None = Field(None, description="The default is what validation chose.")
    mode: Text | None = Field(None, description="The default is what validation chose.")
    exclude_seen: SeenItems | None = Field(
        None, description="Drop the history's items, or those with these event types."
    )
    only_seen: SeenItems | None = Field(
        None, description="Return only the history's items, or those with these event types."
    )
    max_shown: MaxShown | None = Field(None, description="Needs a `user_id` and `--journal`.")
    explain: StrictBool = Field(False, description="Also return why.")


class SimilarRequest(Rules):
    """Ask for the items nearest to one item."""

    item_id: Id
