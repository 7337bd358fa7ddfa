"""Any source as one flat table, in which every row knows the file and line that it came from."""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import PurePath
from typing import Any, TypeAlias

import polars as pl
import webencodings

from segue.errors import InputError
from segue.readers.formats.delimited import read_delimited
from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns
from segue.readers.formats.limits import HEAD_ROWS
from segue.readers.formats.nested import typed_part
from segue.readers.formats.packed_cells import expand_cells
from segue.readers.formats.records import read_json
from segue.readers.formats.xml import read_xml
from segue.readers.names import key, last_step
from segue.readers.sources import postgres
from segue.readers.sources.files import File, NoRowsError, find_files
from segue.readers.sources.frames import as_polars
from segue.readers.wording import cause, listed, printable, quoted, without_password

Source: TypeAlias = Any
"""A path, a glob, an s3:// or postgresql:// URL, or a pandas, polars or Arrow data frame."""

MOST_PARQUET_ROWS = 500_000_000

_EXPORT_COLUMNS = {"user_id", "item_id", "timestamp", "event_type", "request_id", "received_at"}
_OTHER_COMPRESSION = re.compile(
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar", re.S
)
_XML_START = re.compile(rb"\s*<(\?xml|!--|!DOCTYPE|(rss|feed)\b|[\w:]+( [^<>]*)?>\s*<\w)")
_JSON_START = re.compile(rb'\s*(?:(?:```|#|//).*\s+)*+(\{\s*["}]|\[\s*[\[\]{])')


@dataclass
class RawTable:
    """Cells are trimmed text, lists of text, or a typed source's own numbers and times."""

    name: str
    parts: list[Part]
    frame: pl.DataFrame
    warnings: list[str]
    may_lack: Collection[str] = ()
    """The columns that flags name for another log's sake."""

    @property
    def is_export(self) -> bool:
        """Whether these are the events that `segue export` writes."""
        return set(self.names) >= _EXPORT_COLUMNS

    @property
    def columns(self) -> list[str]:
        """The loaded columns that hold anything."""
        filled = (cells.name for cells in self.frame if cells.null_count() < len(cells))
        return [name for name in filled if name not in (LINE, FAULT)]

    @property
    def names(self) -> list[str]:
        """Every column, loaded or not."""
        return list(dict.fromkeys(name for part in self.parts for name in part.names))

    @property
    def lists(self) -> set[str]:
        return {name for part in self.parts for name in part.lists}

    @property
    def has_header(self) -> bool:
        return self.parts[0].has_header

    def find(self, name: str) -> str | None:
        """The one column that a flag's value names, whatever its case, punctuation and parents."""
        names = self.names
        matches = [name] if name in names else [own for own in names if key(own) == key(name)]
        matches = matches or [own for own in names if last_step(own) == key(name)]
        return matches[0] if len(matches) == 1 else None

    def named(self, name: str, flag: str) -> str | None:
        """As `find`, but a column must be there unless the table may lack it."""
        if (column := self.find(name)) is None and name not in self.may_lack:
            choices = f"Give {flag} one of {listed(self.names, 30)}."
            raise InputError(f"{self.name} has no column {quoted(name)}. {choices}")
        return column

    def refusal(self, message: str) -> InputError:
        return InputError(f"{self.name}: {message}")

    def where(self, row: int) -> str:
        for part in self.parts:
            if row < len(part.frame):
                break
            row -= len(part.frame)
        unit = "line" if part.format.startswith(("text", "JSON")) else "row"
        return f"{part.name}, {unit} {part.frame[LINE][row]:,}"

    def text(self, column: str) -> pl.Series:
        return as_text(self.frame[column])


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return cells.list.join(", ").replace("", None)
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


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
    parts = [part for part in found if len(part.frame)]
    if not parts:
        raise NoRowsError(f"{name} has no rows of data. Check the export that made it.")
    for part in parts:
        if not part.names:
            raise InputError(
                f"{part.name} has no table in its first {HEAD_ROWS} lines. Remove what is above it."
            )
        expand_cells(part, wanted)
        # Let "User ID" in one part be "user_id" in another.
        free = {key(own): own for own in parts[0].names if own not in part.names}
        spelling = {own: free.pop(key(own), own) for own in part.names if own not in parts[0].names}
        part.names = [spelling.get(own, own) for own in part.names]
        part.frame = part.frame.rename(spelling, strict=False)
    try:
        frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The parts of {name} hold different kinds of value in one column ({cause(error)}). "
            "Export them all the same way."
        ) from error
    warnings = dict.fromkeys(message for part in parts for message in part.warnings)
    return RawTable(name, parts, frame, list(warnings))


def _read_file(file: File, wanted: WantedColumns) -> list[Part]:
    """A file's first bytes tell its format. Its extension often lies."""
    name, data = file.name, file.read()
    try:
        if data.startswith(b"PAR1"):
            return [_read_parquet(data, file, wanted)]
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from segue.readers.formats.workbook import read_workbook

            return read_workbook(data, name, wanted)
        if _OTHER_COMPRESSION.match(data):
            raise InputError(f"{name} is packed with something other than gzip. Unpack it first.")
        if _XML_START.match(data) and not wanted.encoding:
            return [read_xml(data, name, wanted, None)]  # XML declares its own encoding.
        data = _as_utf8(data, name, wanted)
        if _XML_START.match(data):
            return [read_xml(data, name, wanted, "utf-8")]
        read = read_json if _JSON_START.match(data) else read_delimited
        return [read(data, name, wanted)] if re.search(rb"\S", data) else []
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{name} is damaged ({cause(error)}). Export it again.") from error


def _as_utf8(data: bytes, name: str, wanted: WantedColumns) -> bytes:
    """Text with no byte-order mark, whose lines end in LF. A mark overrules the flag."""
    label, flag = wanted.encoding or "UTF-8", wanted.flag("encoding")
    try:
        "a".encode(label)  # Unlike a look-up, this refuses "zip" and "hex".
        encoding = webencodings.Encoding(label, codecs.lookup(label))
        text: str = webencodings.decode(data, encoding, "strict")[0]
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{name}, line {line:,} is not {printable(label)} text. Pass {flag} with the file's "
            "encoding, which is cp1252 for most Windows exports."
        ) from error
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{flag} {quoted(label)} is not a text encoding. Try cp1252, latin-1 or utf-16."
        ) from error
    return text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")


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
