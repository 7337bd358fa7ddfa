"""The bodies and replies of the routes about items, and the checks on an edit's values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator, with_config
from typing_extensions import TypedDict

from segue.data.catalog import as_read
from segue.errors import RequestError
from segue.live.catalog import MOST_PUT, LiveCatalog
from segue.live.edits import ID, ItemEdits, Kind
from segue.ranking.entries import MAX_ID_LENGTH, Id
from segue_service.http.schemas import Body, Item
from segue_service.stores.item_edits import MAX_NEW_COLUMNS

MAX_ITEMS = 1_000
MAX_IDS = 100
MAX_TEXT_LENGTH = 10_000
MAX_LIST_MEMBERS = 100


@with_config(ConfigDict(extra="allow"))
class EditedItem(TypedDict):
    """An item's ID, and its new values. A column that is left out stays, and null empties it."""

    item_id: Id


class ItemsRequest(Body):
    items: list[EditedItem] = Field(max_length=MAX_ITEMS, fail_fast=True)


class AvailabilityRequest(Body):
    unavailable: list[Id] = Field(default_factory=list, fail_fast=True)
    available: list[Id] = Field(default_factory=list, fail_fast=True)
    replace: StrictBool = Field(False, description="`unavailable` is the whole list.")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.available and not set(self.available).isdisjoint(self.unavailable):
            raise ValueError("available: an item here is also in `unavailable`.")
        return self


class ItemsQuery(Body):
    q: str = Field("", max_length=MAX_ID_LENGTH, description="Words that the title must have.")
    limit: int = Field(20, ge=1, le=100)
    id: list[Id] = Field([], max_length=MAX_IDS, description="In place of `q`. It may be repeated.")

    @model_validator(mode="after")
    def _asks_one_way(self) -> Self:
        if self.id and self.q:
            raise ValueError("id: give either this or `q`.")
        return self


class IdsQuery(Body):
    id: list[Id] = Field(min_length=1, max_length=MAX_IDS, description="It may be repeated.")


class ItemsReply(TypedDict):
    items: list[Item]
    unknown_items: NotRequired[list[str]]


class EditReply(TypedDict):
    updated: int
    new_items: list[str]
    new_columns: list[str]


class DropReply(TypedDict):
    dropped: int


class AvailabilityReply(TypedDict):
    unavailable: int
    new_items: list[str]


class UnavailableReply(TypedDict):
    unavailable: list[str]


def checked_edits(
    items: Sequence[EditedItem], catalog: LiveCatalog, currencies: Mapping[str, Sequence[str]]
) -> ItemEdits:
    """Raises `RequestError` if a value doesn't suit its column, or a limit is passed.

    `currencies` are those that the item file named, by column. Several have a column each.
    """
    split = {name: [f"{name}_{one}" for one in own] for name, own in currencies.items() if own[1:]}
    edits, kinds = ItemEdits(), catalog.kinds
    most_columns = len(catalog.frame.columns) + MAX_NEW_COLUMNS
    ids = [as_read(item["item_id"]) for item in items]
    for row, (item_id, item) in enumerate(zip(ids, items, strict=True)):
        if not item_id:
            raise RequestError(f"items.{row}.item_id: is only white space.")
        if len(item) > most_columns:
            raise RequestError(f"items.{row}: has over {most_columns} columns.")
        for name, given in item.items():
            if name == ID:
                continue
            try:
                if name in split and item.keys().isdisjoint(split[name]):
                    raise ValueError(f"mixes currencies, so set {' or '.join(split[name])}")
                value = _cleaned(given)
                if name not in kinds and value is not None:
                    kinds[name] = _kind_of_new_column(name, value, len(kinds) < most_columns)
                if name in kinds and not kinds[name].takes(value):
                    raise ValueError(f"the column holds {kinds[name]}")
            except ValueError as error:
                raise RequestError(f"items.{row}.{name[:64]}: {error}.") from None
            if name in kinds:
                edits.cells.setdefault(name, {})[item_id] = value
    added = {id_: id_ for id_, item in zip(ids, catalog.listed(ids), strict=True) if item < 0}
    if len(added) > catalog.room_for_puts:
        raise RequestError(
            f"items: at most {MOST_PUT:,} can be new to the bundle. "
            "Run `segue refresh`, which takes them into it."
        )
    if added:
        edits.cells[ID] = added
    edits.kinds = {name: kinds[name] for name in edits.cells}
    return edits


def _cleaned(value: Any) -> Any:
    """The value as an item file's reader would keep it."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT_LENGTH:
            raise ValueError(f"is over {MAX_TEXT_LENGTH:,} characters")
        return as_read(value) or None
    if isinstance(value, list):
        if len(value) > MAX_LIST_MEMBERS or not all(isinstance(own, str) for own in value):
            raise ValueError(f"a list must be of at most {MAX_LIST_MEMBERS} texts")
        return [text for text in map(_cleaned, value) if text]
    if isinstance(value, dict):
        raise ValueError("must be text, a number, true, false, a list of texts or null")
    if value is not None and not (abs(value) < 2**63 and math.isfinite(value)):
        raise ValueError("is not a finite number under 2^63")
    return value


def _kind_of_new_column(name: str, value: Any, has_room: bool) -> Kind:
    if name != name.strip() or not (name.isprintable() and 0 < len(name) <= MAX_ID_LENGTH):
        raise ValueError(f"a column's name is 1 to {MAX_ID_LENGTH} printable characters")
    if not has_room:
        raise ValueError(f"would be a new column, and edits can add {MAX_NEW_COLUMNS}")
    return Kind.of_value(value)
