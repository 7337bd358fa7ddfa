"""What a user can say about how their files are read. The fields are also flags."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from segue.data.context import MOST_CONTEXT_COLUMNS
from segue.data.event_types import KIND_OPTIONS, OPTIONS, Meaning, event_type_key
from segue.errors import InputError, describe

if TYPE_CHECKING:
    from segue.data.event_log import ItemTable
    from segue.data.read_report import Report

TYPE_OPTIONS = (*OPTIONS, *KIND_OPTIONS)
"""The options that name event types."""
FLAGGED_ROLES = ("user", "item", "time", "type", "rating")
"""The roles of a log's columns that a flag can give."""
_CONDITION = re.compile(r"([^=]+?)(!)?==?(.*)", re.DOTALL)


def _flag(description: str, default: object = None) -> Any:
    return Field(default=default, description=description)


class ReadOptions(BaseModel):
    """A field left at its default means "not said", so the reader works it out."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    user_column: str | None = _flag("The log's column of user IDs.")
    item_column: str | None = _flag("The log's column of item IDs.")
    time_column: str | None = _flag("The log's column of times, or 'none' to use row order.")
    type_column: str | None = _flag(
        "The log's column of event types, or 'none' to leave it unread."
    )
    rating_column: str | None = _flag("The log's column of ratings, or 'none' to leave it unread.")
    context_columns: Annotated[tuple[str, ...], Field(max_length=MOST_CONTEXT_COLUMNS)] = _flag(
        "The log's columns that say where an event happened, such as country,device.", ()
    )
    items_id_column: str | None = _flag("The item file's column of IDs.")
    title_column: str | None = _flag("The column of item titles, in the item file or else the log.")
    where: tuple[str, ...] = _flag(
        "Keep the log's rows with COLUMN=VALUE, or COLUMN!=VALUE. Repeat it for more "
        "values or columns. 'none' sets aside the bundle's.",
        (),
    )
    query: str | None = _flag("The SQL for a log at a postgresql:// URL.")
    items_query: str | None = _flag("The SQL for items at a postgresql:// URL.")
    guest_ids: tuple[str, ...] = _flag(
        "User IDs that stand for many people, such as a till's, or 'none'.", ()
    )
    ignore_events: tuple[str, ...] = _flag(
        "Event types to leave out, beside impressions, removals, refunds and returns.", ()
    )
    dislike_events: tuple[str, ...] = _flag(
        "Event types that keep an item from a user, as dislike does.", ()
    )
    keep_events: tuple[str, ...] = _flag(
        "Event types that are interest whatever their name. 'return' keeps negative quantities.", ()
    )
    conversion_events: tuple[str, ...] = _flag(
        "Event types that are purchases, beside the usual names.", ()
    )
    refund_events: tuple[str, ...] = _flag(
        "Event types that are returns or cancellations, beside the usual names.", ()
    )
    like_events: tuple[str, ...] = _flag("Event types that are likes, beside the usual names.", ())
    keep_all: bool | None = _flag(
        "Count low ratings, cancelled orders and unclicked rows as interest too."
    )
    rating_scale: tuple[float, float] | None = _flag(
        "The lowest and highest rating, such as 1 10. Default: as the log shows."
    )
    min_rating: float | None = _flag("Leave out rows rated below this.")
    date_format: str | None = _flag(
        "How dates are written, such as %d/%m/%Y. A clock time may follow."
    )
    timezone: str | None = _flag(
        "The zone of times that name none, such as Europe/Paris. Default: UTC."
    )
    encoding: str | None = _flag("The text encoding, such as cp1252 or utf-16. Default: UTF-8.")
    decimal_comma: bool | None = _flag("Whether 1,250 in the item file is one and a quarter.")
    items_encoding: str | None = _flag("The item file's encoding, if it differs from the log's.")
    items_sheet: str | None = _flag("The sheet that holds the items.")
    sheet: str | None = _flag("The sheet that holds the log.")
    max_broken_percent: float | None = Field(
        default=None, ge=0, le=100, description="The share of rows that may be broken. Default: 1."
    )

    event_meanings: dict[str, Meaning] = Field(default_factory=dict)
    """Not a flag. Training records here what each of its log's event types meant."""
    found_item_column: str | None = None
    """Not a flag. The column that training took for the item, which wins in a later log too."""
    currencies: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Not a flag. The currencies of each column of prices in the catalog."""
    context_is_optional: bool = False
    """Not a flag. A log may lack the context columns that only its bundle names."""

    @field_validator("guest_ids", "context_columns", *TYPE_OPTIONS, mode="before")
    @classmethod
    def _split_at_commas(cls, names: Any) -> Any:
        is_names = isinstance(names, str | list | tuple)
        return tuple(dict.fromkeys(split_names(names))) if is_names else names

    @field_validator("rating_scale")
    @classmethod
    def _check_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("give the lowest rating first, and then the highest")
        return scale

    @field_validator("where", mode="before")
    @classmethod
    def _check_conditions(cls, conditions: Any) -> Any:
        if isinstance(conditions, Mapping):
            conditions = [
                f"{column}={value}"
                for column, values in conditions.items()
                for value in (values if isinstance(values, list | tuple | set) else [values])
            ]
        conditions = [conditions] if isinstance(conditions, str) else conditions
        if not all(text == "none" or _CONDITION.fullmatch(str(text)) for text in conditions):
            raise ValueError("write it as COLUMN=VALUE or COLUMN!=VALUE")
        return conditions

    @model_validator(mode="after")
    def _check_one_meaning_each(self) -> Self:
        for one, other in combinations(TYPE_OPTIONS, 2):
            if self._event_types(one) & self._event_types(other):
                raise ValueError(f"{one} and --{other} name the same event type")
        return self

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """A flag that is None was not given."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            raise InputError("--" + describe(error, most=1).replace("_", "-")) from error

    def _event_types(self, option: str) -> set[str]:
        return set(map(event_type_key, getattr(self, option)))

    def column(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")

    @property
    def conditions(self) -> list["Condition"]:
        found = filter(None, map(_CONDITION.fullmatch, self.where))
        return [Condition(text[1].strip(), bool(text[2]), text[3].strip()) for text in found]

    def over(self, stored: "ReadOptions") -> "ReadOptions":
        """These options, with `stored` filling in whatever they leave unsaid."""
        said = set().union(*map(self._event_types, TYPE_OPTIONS))
        unsaid = {
            option: tuple(
                name for name in getattr(stored, option) if event_type_key(name) not in said
            )
            for option in TYPE_OPTIONS
        }
        given = self.model_dump(exclude_defaults=True)
        optional = {"context_is_optional": not self.context_columns}
        return stored.model_copy(update=unsaid | optional | given)

    def with_findings(self, report: "Report", items: "ItemTable | None" = None) -> "ReadOptions":
        """These options, recording what was worked out of a log and its item file."""
        meanings = {name: Meaning(meaning) for name, meaning in report.event_meanings.items()}
        found = {
            "event_meanings": self.event_meanings | meanings,
            "rating_scale": report.rating_scale or self.rating_scale,
            "found_item_column": report.columns.get("item"),
            "currencies": self.currencies | (items.currencies if items else {}),
        }
        return self.model_copy(update=found)

    def to_store(self, items_id_column: str | None) -> dict[str, Any]:
        """What later commands should assume. A kept encoding would garble a later UTF-8 file."""
        of_one_source = {"encoding", "sheet", "query"}
        of_one_source |= {f"items_{name}" for name in of_one_source}
        kept = self.model_copy(update={"items_id_column": items_id_column})
        left_out = {"context_is_optional", *of_one_source}
        return kept.model_dump(mode="json", exclude=left_out, exclude_defaults=True)


class Condition(NamedTuple):
    """One `--where`."""

    column: str
    negated: bool
    value: str


DEFAULTS = ReadOptions()


def split_names(values: str | Iterable[str]) -> tuple[str, ...]:
    """A flag's values, whether repeated or joined by commas."""
    joined = values if isinstance(values, str) else ",".join(map(str, values))
    return tuple(name.strip() for name in joined.split(",") if name.strip())


FLAGS = tuple(name for name, field in ReadOptions.model_fields.items() if field.description)
