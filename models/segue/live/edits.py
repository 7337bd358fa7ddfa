"""Changes that a team has made to its items, cell by cell. They lie over any bundle's catalog."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, time
from enum import StrEnum
from typing import Any

import polars as pl

ID = "item_id"
MOMENT = pl.Datetime("us", "UTC")


class Kind(StrEnum):
    """What a column holds. The values are as messages say them."""

    TEXT = "text"
    NUMBER = "numbers"
    FLAG = "true or false"
    DATE = "ISO 8601 dates"
    LIST = "lists of text"

    @classmethod
    def of_column(cls, dtype: pl.DataType) -> "Kind":
        if dtype.is_numeric():
            return cls.NUMBER
        if dtype.is_temporal():
            return cls.DATE
        return cls.LIST if dtype == pl.List else cls.FLAG if dtype == pl.Boolean else cls.TEXT

    @classmethod
    def of_value(cls, value: Any) -> "Kind":
        return cls.DATE if cls.DATE.takes(value) and "-" in value else _BY_TYPE[type(value)]

    def takes(self, value: Any) -> bool:
        """Whether such a column can hold this JSON value."""
        if self is Kind.DATE and isinstance(value, str):
            return _moment(value) is not None
        return value is None or _BY_TYPE[type(value)] is self

    def empty_column(self, name: str) -> pl.Series:
        return pl.Series(name, dtype=_DTYPES[self])


_BY_TYPE = {str: Kind.TEXT, int: Kind.NUMBER, float: Kind.NUMBER, bool: Kind.FLAG, list: Kind.LIST}
_DTYPES: dict[Kind, pl.DataType] = {
    Kind.TEXT: pl.String(),
    Kind.NUMBER: pl.Int64(),
    Kind.FLAG: pl.Boolean(),
    Kind.DATE: pl.Date(),
    Kind.LIST: pl.List(pl.String),
}


@dataclass
class ItemEdits:
    kinds: dict[str, Kind] = field(default_factory=dict)
    """What each edited column holds, for a catalog that lacks it."""
    cells: dict[str, dict[str, Any]] = field(default_factory=dict)
    """JSON values, by column and then by item. An item that was added has a cell in `item_id`."""

    def __bool__(self) -> bool:
        return any(self.cells.values())

    @property
    def added(self) -> set[str]:
        return set(self.cells.get(ID, ()))

    def typed(self, name: str, dtype: pl.DataType) -> tuple[list[str], pl.Series]:
        """The items with an edit that such a column can hold, and their values.

        Whole numbers widen to floats, and dates to times, if a value needs that.
        """
        kind = Kind.of_column(dtype)
        cells = {id_: value for id_, value in self.cells.get(name, {}).items() if kind.takes(value)}
        values = list(cells.values())
        if kind is Kind.DATE:
            values = [value and _moment(value) for value in values]
            is_wider = dtype != pl.Date or any(own and own.time() != time() for own in values)
            return [*cells], pl.Series(name, values, MOMENT).cast(MOMENT if is_wider else dtype)
        if kind is Kind.NUMBER:
            is_wider = dtype.is_float() or float in set(map(type, values))
            return [*cells], pl.Series(name, values, pl.Float64 if is_wider else pl.Int64)
        return [*cells], pl.Series(name, values, _DTYPES[kind])

    def applied_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame's rows in their order, edited, and then the added items that it lacks."""
        added = pl.Series(ID, sorted(self.added), pl.String).to_frame()
        parts = [frame, added.join(frame, ID, how="anti", maintain_order="left")]
        new = [kind.empty_column(name) for name, kind in self.kinds.items() if name not in frame]
        frame = pl.concat([*parts, pl.DataFrame(new)], how="diagonal")
        for name in self.kinds.keys() - {ID}:
            ids, values = self.typed(name, frame.schema[name])
            update = pl.DataFrame([pl.Series(ID, ids, pl.String), values])
            frame = frame.cast({name: values.dtype}).update(update, on=ID, include_nulls=True)
        return frame


def _moment(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
