"""The file of recommendations. It appears whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from polars import selectors
from polars.io.plugins import register_io_source

from segue.arrays import Array
from segue.data.catalog import dates_as_text
from segue.data.formulas import SCORE_COLUMNS, guard_formulas
from segue.errors import InputError
from segue_service.batch.task import ROW

SINKS: dict[str, Callable[[pl.LazyFrame, IO[bytes]], object]] = {
    ".parquet": pl.LazyFrame.sink_parquet,
    ".csv": pl.LazyFrame.sink_csv,
    ".jsonl": pl.LazyFrame.sink_ndjson,
    ".ndjson": pl.LazyFrame.sink_ndjson,
}
ROWS_AT_ONCE = 100_000


class Output:
    """Rows wait in a file with no name, so a job that is killed while it scores leaves nothing."""

    def __init__(self, path: Path, spool: IO[bytes], escape: bool) -> None:
        self.path = path
        self._spool = spool
        self._escape = escape

    def add(self, rows: Array) -> None:
        with _writing(self.path):
            self._spool.write(rows.tobytes())

    def publish(self, users: pl.DataFrame, items: pl.DataFrame) -> None:
        """Write each row with its user's and its item's columns, in the old file's place."""
        suffix = self.path.suffix.lower()
        if suffix != ".parquet":  # Text formats spell dates as the service's replies do.
            items = pl.DataFrame([dates_as_text(column) for column in items])
        if suffix == ".csv":
            users, items = self._for_csv(users), self._for_csv(items)
        schema = _joined(b"", users, items).schema
        rows = register_io_source(lambda *_: self._frames(users, items), schema=schema)
        target = self.path.resolve()
        partial = target.with_name(f".segue-{secrets.token_hex(8)}.partial")
        with _writing(self.path):
            self._spool.seek(0)
            try:
                with partial.open("xb") as file:
                    if target.exists():
                        shutil.copymode(target, partial)
                    SINKS[suffix](rows, file)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def _frames(self, users: pl.DataFrame, items: pl.DataFrame) -> Iterator[pl.DataFrame]:
        while chunk := self._spool.read(ROWS_AT_ONCE * ROW.itemsize):
            yield _joined(chunk, users, items)

    def _for_csv(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Lists are joined as in an item file, and no cell is left that a spreadsheet would run."""
        frame = frame.with_columns(selectors.list().cast(pl.List(pl.String)).list.join("|"))
        if not self._escape:
            return frame
        frame = frame.with_columns(map(guard_formulas, frame.select(selectors.string())))
        frame.columns = guard_formulas(pl.Series(frame.columns)).to_list()
        return frame


def _joined(packed: bytes, users: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame(np.frombuffer(packed, ROW))
    own = rows.select("rank", "score").get_columns()
    frame = pl.DataFrame([*users[rows["user"]], *items[rows["item"]], *own])
    return frame.select(*SCORE_COLUMNS, pl.exclude(SCORE_COLUMNS))


@contextmanager
def open_output(path: Path, escape: bool = True) -> Iterator[Output]:
    """Refuses at once a path that could not be written at the end."""
    if path.suffix.lower() not in SINKS:
        raise InputError(f"--out {path} must end in .parquet, .csv or .jsonl.")
    with _writing(path):
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"--out {path} is not a file that you can write to. Give another.")
        # Beside the output, as the system's temporary folder is often small, or is memory.
        spool = tempfile.TemporaryFile(dir=path.resolve().parent)  # noqa: SIM115
    try:
        yield Output(path, spool, escape)
    finally:
        with _writing(path):
            spool.close()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"--out {path} can't be written: {getattr(error, 'strerror', None) or error}. "
            "Give a folder that exists, that you can write to, and that has room."
        ) from error
