"""The layout of an export: a folder of Parquet parts for events, and one for impressions."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter, ValidationError

from segue.data.event_types import EventKind, EventMeanings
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
EVENT_TYPES = "_event_types.json"
"""The kind of each event type in which the bundle differs from Segue's table."""
FILES = rf"\w+/{PART.pattern}|{re.escape(EVENT_TYPES)}"
"""Matches the path, within the folder, of everything that an export writes."""
_KINDS = TypeAdapter(dict[str, EventKind])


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
        return pl.read_parquet(path, columns=list(columns) if columns else None, glob=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"{path} is damaged, or was not written by `segue export` "
            f"({str(error).splitlines()[0]}). Restore it, or move it out of the folder."
        ) from error


def write_part(path: Path, rows: pl.DataFrame) -> None:
    # polars would report a full disk as a fault in the format, so the bytes are made first.
    rows.write_parquet(content := io.BytesIO())
    _replace(path, content.getvalue())


def read_meanings(folder: Path) -> EventMeanings:
    path = folder / EVENT_TYPES
    try:
        return EventMeanings(_KINDS.validate_json(path.read_bytes()) if path.exists() else {})
    except (OSError, ValidationError) as error:
        raise InputError(f"{path} is damaged. Run `segue export` to write it again.") from error


def write_meanings(folder: Path, meanings: EventMeanings) -> None:
    _replace(folder / EVENT_TYPES, _KINDS.dump_json(dict(meanings.given)))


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
