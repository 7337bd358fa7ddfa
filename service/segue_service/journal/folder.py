"""The layout of an export: a folder of Parquet parts for events, and one for impressions."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import TypeAdapter, ValidationError

from segue.data.event_types import EventMeanings
from segue.data.ratings import RatingMeanings
from segue.errors import InputError
from segue_service.stores.store import Log

TIME = pl.Datetime("us", "UTC")
SCHEMAS = {
    Log.EVENTS: pl.Schema(
        {
            "user_id": pl.String(),
            "item_id": pl.String(),
            "timestamp": TIME,
            "event_type": pl.String(),
            "quantity": pl.Float64(),
            "value": pl.Float64(),
            "event_id": pl.String(),
            "request_id": pl.String(),
            "received_at": TIME,
            "rating": pl.Float64(),
        }
    ),
    Log.IMPRESSIONS: pl.Schema(
        {
            "request_id": pl.String(),
            "timestamp": TIME,
            "user_id": pl.String(),
            "slot": pl.String(),
            "experiment": pl.String(),
            "definition": pl.String(),
            "arm": pl.String(),
            "share": pl.Float64(),
            "model": pl.String(),
            "mode": pl.String(),
            "version": pl.String(),
            "items": pl.List(pl.String()),
        }
    ),
    Log.MERGES: pl.Schema({"guest_id": pl.String(), "user_id": pl.String(), "merged_at": TIME}),
}
"""Events also have a text column `context.NAME` for each name in their `context`."""
RECORDED_AT = {Log.EVENTS: "received_at", Log.IMPRESSIONS: "timestamp"}
"""The exported logs, and the column that says when the service recorded a row."""

PART = re.compile(r"(?P<last>\d{16})-(?P<started>\d{16})\.parquet")
"""A part's name gives its last position, and which store's log it is of. No other state is kept."""
MEANINGS = "_meanings.json"
FILES = rf"\w+/{PART.pattern}|{re.escape(MEANINGS)}"
"""Matches the path, within the folder, of everything that an export writes."""


@dataclass(frozen=True)
class Meanings:
    """What the bundle makes of event types and ratings, kept in the folder for `segue results`."""

    event_types: EventMeanings = field(default_factory=EventMeanings)
    ratings: RatingMeanings = field(default_factory=RatingMeanings)

    @classmethod
    def from_options(cls, reading: Mapping[str, Any]) -> Self:
        return cls(EventMeanings.from_options(reading), RatingMeanings.from_options(reading))


def parts(folder: Path, log: Log) -> list[Path]:
    """Oldest first."""
    return sorted((folder / log).glob("[!._]*.parquet"))


def part_path(folder: Path, log: Log, started: int, last: int) -> Path:
    return folder / log / f"{last:016}-{started:016}.parquet"


def last_exported(folder: Path, log: Log, started: int) -> int:
    names = filter(None, (PART.fullmatch(part.name) for part in parts(folder, log)))
    return max((int(name["last"]) for name in names if int(name["started"]) == started), default=0)


def read_part(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    try:
        rows = pl.scan_parquet(path, glob=False)
        if columns and "rating" not in rows.collect_schema():  # As in the parts that 0.2 wrote.
            rows = rows.with_columns(rating=pl.lit(None, pl.Float64))
        return rows.select(columns or pl.all()).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by `segue export` "
            f"({str(error).splitlines()[0]}). Restore it, or move it out of the folder."
        ) from error


def write_part(path: Path, rows: pl.DataFrame) -> None:
    # polars would report a full disk as a fault in the format, so the bytes are made first.
    rows.write_parquet(content := io.BytesIO())
    _replace(path, content.getvalue())


def read_meanings(folder: Path) -> Meanings:
    path = folder / MEANINGS
    try:
        return TypeAdapter(Meanings).validate_json(path.read_bytes() if path.exists() else "{}")
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is damaged. Run `segue export` to write it again.") from error


def write_meanings(folder: Path, meanings: Meanings) -> None:
    _replace(folder / MEANINGS, TypeAdapter(Meanings).dump_json(meanings))


def _replace(path: Path, content: bytes) -> None:
    """Write a file in one step, so that neither a reader nor a crash finds half of it."""
    draft = path.with_name(".draft")
    with writing_to(path.parent):
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{folder} can't be written: {error.strerror}. Nothing is lost: the next export goes "
            "on from the last whole part."
        ) from error
