"""Any source as one flat table, in which every row knows the file and line that it came from."""

import re
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from pathlib import PurePath
from typing import Any, TypeAlias

import polars as pl

from segue.errors import InputError
from segue.readers.formats import limits
from segue.readers.formats.delimited import read_delimited
from segue.readers.formats.header import (
    FAULT,
    HEAD_ROWS,
    LINE,
    Part,
    WantedColumns,
)
from segue.readers.formats.nested import flat_part, typed_part, with_cells_expanded
from segue.readers.formats.records import read_records
from segue.readers.formats.xml import read_xml
from segue.readers.names import key, last_step
from segue.readers.sources import postgres
from segue.readers.sources.files import File, NoRowsError, find_files
from segue.readers.sources.frames import as_polars
from segue.readers.wording import cause, printable, quoted, without_password

Source: TypeAlias = Any
"""A path, a glob, an s3:// or postgresql:// URL, or a pandas, polars or Arrow data frame."""

MOST_PARQUET_ROWS = 500_000_000

_OTHER_COMPRESSION = re.compile(
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar", re.S
)
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totale):?")
_DECORATION = re.compile(r"[-=+:| ]{3,}|```\w*|\(?\d+ rows?( affected| selected)?[.)]?|# .*")


@dataclass(frozen=True)
class RawTable:
    """Cells are trimmed text, lists of text, or a typed source's own numbers and times."""

    name: str
    parts: list[Part]
    frame: pl.DataFrame

    @property
    def columns(self) -> list[str]:
        """The loaded columns that hold anything."""
        cells = self.frame.drop(LINE, FAULT)
        return [column.name for column in cells if column.null_count() < len(column)]

    @property
    def names(self) -> list[str]:
        """Every column, loaded or not."""
        return list(dict.fromkeys(name for part in self.parts for name in part.names))

    @property
    def has_header(self) -> bool:
        return self.parts[0].has_header

    def find(self, name: str) -> str | None:
        """The one column that a flag's value names, whatever its case, punctuation and parents."""
        names = self.names
        matches = [name] if name in names else [own for own in names if key(own) == key(name)]
        matches = matches or [own for own in names if last_step(own) == key(name)]
        return matches[0] if len(matches) == 1 else None

    def where(self, row: int) -> str:
        for part in self.parts:
            if row < len(part.frame):
                break
            row -= len(part.frame)
        unit = "line" if part.format.startswith(("text", "JSON", "XML")) else "row"
        return f"{part.name}, {unit} {part.frame[LINE][row]:,}"

    def text(self, column: str) -> pl.Series:
        cells = self.frame[column]
        if cells.dtype == pl.List:
            cells = cells.list.join(", ").replace("", None)
        return (
            cells.fill_nan(None).cast(pl.String)
            if cells.dtype.is_float()
            else cells.cast(pl.String)
        )


def read_raw(source: Source, wanted: WantedColumns) -> RawTable:
    is_place = isinstance(source, str | PathLike)
    name = printable(without_password(str(source)), 300) if is_place else "the data frame"
    try:
        if postgres.is_postgres(source):
            rows = postgres.read_query(source, name, wanted.query, wanted.flag("query"))
            found = [typed_part(rows.lazy(), name, "a query's result", wanted)]
        elif is_place:
            found = [part for file in find_files(source) for part in _read_file(file, wanted)]
        else:
            found = [typed_part(as_polars(source), name, "a data frame", wanted)]
    except OSError as error:
        raise InputError(
            f"{printable(error.filename or name, 300)} can't be read: {error.strerror}. "
            "Check the path and its permissions."
        ) from error
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name} can't be read as a table ({cause(error)}).") from error
    parts = [part for part in map(_without_footer, found) if len(part.frame)]
    if not parts:
        raise NoRowsError(f"{name} has no rows of data. Check the export that made it.")
    for part in parts:
        if not part.names:
            raise InputError(
                f"{part.name} has no table in its first {HEAD_ROWS} lines. Remove what is above it."
            )
    if wanted.is_log:
        parts = [with_cells_expanded(part, wanted) for part in parts]
    parts = [_with_names_of(parts[0], part) for part in parts]
    try:
        frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The parts of {name} hold different kinds of value in one column ({cause(error)}). "
            "Export them all the same way."
        ) from error
    return RawTable(name, parts, frame)


def _read_file(file: File, wanted: WantedColumns) -> list[Part]:
    """A file's first bytes tell its format. Its extension often lies."""
    name, blocks = file.name, file.blocks()
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    try:
        if first.startswith(b"PAR1"):
            return [_read_parquet(b"".join(blocks), file, wanted)]
        if first.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from segue.readers.formats.workbook import read_workbook

            return read_workbook(b"".join(blocks), name, wanted)
        if _OTHER_COMPRESSION.match(first):
            raise InputError(f"{name} is packed with something other than gzip. Unpack it first.")
        if declares_encoding := bool(limits.XML_START.match(first)) and not wanted.encoding:
            data = b"".join(blocks)
        else:
            data = limits.as_utf8(blocks, name, wanted.encoding, wanted.flag("encoding"))
        if not re.search(rb"\S", data):
            return []
        if data[:200].count(b"\0") > len(data[:200]) / 3:
            raise InputError(
                f"{name}, line 1 is not text. If the file is UTF-16, pass "
                f"{wanted.flag('encoding')} utf-16-le. Otherwise export it as CSV."
            )
        if limits.XML_START.match(data):
            records = read_xml(data, name, wanted, is_decoded=not declares_encoding)
            return [flat_part(records.lazy(), name, "XML", wanted)]
        if limits.JSON_START.match(data):
            return [flat_part(read_records(data, name, wanted).lazy(), name, "JSON", wanted)]
        return [read_delimited(data, name, wanted)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{name} is damaged ({cause(error)}). Export it again.") from error


def _read_parquet(data: bytes, file: File, wanted: WantedColumns) -> Part:
    table = pl.scan_parquet(data)
    if table.select(pl.len()).collect().item() > MOST_PARQUET_ROWS:
        raise InputError(
            f"{file.name} is over the limit of {MOST_PARQUET_ROWS:,} rows. Export fewer."
        )
    # Spark and Hive move the columns that they partition by into folder names.
    folders = dict(name.split("=", 1) for name in PurePath(file.path).parent.parts if "=" in name)
    own = table.collect_schema()
    table = table.with_columns(
        pl.lit(folders[name]).alias(name) for name in folders if name not in own
    )
    return typed_part(table, file.name, "Parquet", wanted)


def _without_footer(part: Part) -> Part:
    """Leave out a totals row, and the rules and row counts that tools print around a table."""
    frame, notes = part.frame, list(part.notes)
    if not part.format.startswith(("text", "workbook")):
        return part
    cells = frame.drop(LINE, FAULT)
    edges = sorted({0, len(frame) - 3, len(frame) - 2, len(frame) - 1})
    for row in reversed([row for row in edges if 0 <= row < len(frame)]):
        filled = {name: cell for name, cell in cells.row(row, named=True).items() if cell}
        if not filled:
            continue
        (column, label), *_ = filled.items()
        sums = not any(re.search(r"[^\W\d]{4}|\d:\d", cell) for cell in list(filled.values())[1:])
        is_total = _TOTAL.fullmatch(label) and sums and (cells[column] == label).sum() == 1
        if (is_total and row > 0) or all(map(_DECORATION.fullmatch, filled.values())):
            notes.append(f"Line {frame[LINE][row]:,} ({quoted(label)}) is not data.")
            frame = pl.concat([frame[:row], frame[row + 1 :]])
    return replace(part, frame=frame, notes=tuple(notes))


def _with_names_of(first: Part, part: Part) -> Part:
    """Let "User ID" in one part be "user_id" in another."""
    free = {key(name): name for name in first.names if name not in part.names}
    spelling = {name: free.pop(key(name), name) for name in part.names if name not in first.names}
    names = [spelling.get(name, name) for name in part.names]
    return replace(part, frame=part.frame.rename(spelling, strict=False), names=names)
