"""Delimited text. Polars parses it, once the separator is known and stray quotes are escaped."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import polars as pl

from segue.readers.formats import limits
from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns, find_header, grid_part

# Where two fit equally well the earlier wins: the later ones also turn up inside values.
SEPARATORS = {"::": "'::'", "\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
SEPARATORS |= {"\x01": "Ctrl-A", " ": "spaces"}
_ONE_BYTE = "\x1f"  # Stands in for "::", since polars splits on a single byte.
_EXTRA_COLUMNS = 3  # Columns read past the header's last, to notice rows with too many fields.


def read_delimited(data: bytes, name: str, wanted: WantedColumns) -> Part:
    for start in range(0, len(data) - limits.MOST_LINE_BYTES, limits.MIB):
        if data.find(b"\n", start, start + limits.MOST_LINE_BYTES) < 0:
            raise limits.line_too_long(name, data.count(b"\n", 0, start) + 1)
    head = [line.decode().rstrip("\n") for line in islice(io.BytesIO(data), limits.HEAD_ROWS)]
    separator = _separator(head, wanted)
    rows = _split(head, separator)
    header = find_header(rows, wanted)
    width = len(header.names)
    limits.check_width(name, width)

    body = data[sum(len(line.encode()) + 1 for line in head[: header.start]) :]
    mark = separator
    if separator == "::":
        body, mark = body.replace(b"::", _ONE_BYTE.encode()), _ONE_BYTE
    elif separator == " ":
        body = re.sub(rb"(?m)^ +| +(?= |$)", b"", body) if b"  " in body else body
    has_breaks = False
    if b'"' in body:
        body, has_breaks = _escape_stray_quotes(body, mark.encode(), head[header.start - 1], width)
    grid = pl.scan_csv(
        body or b"\n",
        has_header=False,
        separator=mark,
        schema={str(at): pl.String for at in range(width + _EXTRA_COLUMNS)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    )
    if separator == "::":
        grid = grid.select(pl.all().str.replace_all(_ONE_BYTE, "::", literal=True))
    line = pl.int_range(pl.len(), dtype=pl.UInt32) + header.start + 1
    if has_breaks:  # Keep line numbers true where a quoted cell holds line breaks.
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        line += breaks.cum_sum() - breaks
    grid = grid.with_columns(line.alias(LINE))
    spare = pl.col(str(at) for at in range(width, width + _EXTRA_COLUMNS))
    overflows = pl.any_horizontal(spare.str.strip_chars() != "")
    grid = grid.with_columns(pl.when(overflows).then(pl.lit("too many fields")).alias(FAULT))
    return grid_part(grid, header, rows, name, f"text separated by {SEPARATORS[separator]}", wanted)


def _separator(head: list[str], wanted: WantedColumns) -> str:
    """The one that reveals a known header, or else that splits most lines alike."""

    def fit(separator: str) -> tuple[int, float]:
        rows = [row for row in _split(head, separator) if any(row)]
        if not rows:
            return 0, 0
        width, count = Counter(map(len, rows)).most_common(1)[0]
        return find_header(rows, wanted).score, round(count / len(rows), 1) * (width > 1)

    fits = {separator: fit(separator) for separator in SEPARATORS if separator != " "}
    best = max(fits, key=fits.__getitem__)
    # Any sentence splits on spaces, so they count only when nothing else does.
    if not fits[best][1]:
        best = best if fits[best] > fit(",") else ","
        return " " if fit(" ")[1] > 0.5 and fit(" ") > fits[best] else best
    return best


def _split(head: list[str], separator: str) -> list[list[str]]:
    """Split the first lines one by one, so that a row's number is its line's."""
    mark = _ONE_BYTE if separator == "::" else separator
    lines = (line[: csv.field_size_limit()].replace(separator, mark).strip(" ") for line in head)
    rows = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines)
    return [[cell.strip() for cell in row[: limits.MOST_COLUMNS + 1]] for row in rows]


def _escape_stray_quotes(
    body: bytes, separator: bytes, header: str, width: int
) -> tuple[bytes, bool]:
    """Rewrite the fields that polars would misread: `12" mug`, and quotes with padding.

    Also returns whether any quoted field holds a line break.
    """
    mark = re.escape(separator)
    inside, in_one_line = rb"[^%b\n]" % mark, rb'(?:"[^"\n]*+")++'
    regular = re.compile(rb'(?:[^"]*+(?<!%b)%b(?!%b))*+[^"]*+' % (inside, in_one_line, inside))
    closed = re.compile(rb' *+((?:"[^"]*+")++) *(?!%b)' % inside)
    bare = re.compile(inside + b"*+")
    # Prose puts a space after its commas, and a table does so only if its header does.
    between = re.compile(mark if separator + b" " in header.encode() else mark + b"(?! )")

    def is_row(position: int) -> bool:
        start, end = body.rfind(b"\n", 0, position) + 1, body.find(b"\n", position)
        return len(between.findall(body, start, len(body) if end < 0 else end)) >= width - 1

    mended, done, has_breaks = io.BytesIO(), 0, False
    while (clean := regular.match(body, done)) and clean.end() < len(body):
        start = max(done, *(body.rfind(end, done, clean.end()) + 1 for end in (separator, b"\n")))
        field = closed.match(body, start)
        if field and b"\n" in field[1]:
            # Two stray quotes make valid CSV of the rows between them, each a full row by itself.
            is_stray = (
                is_row(start) and is_row(body.index(b"\n", start) + 1) and is_row(field.end())
            )
            field, has_breaks = (None, has_breaks) if is_stray else (field, True)
        found = field or bare.match(body, start)
        assert found
        mended.write(body[done:start])
        mended.write(field[1] if field else b'"%b"' % found[0].replace(b'"', b'""'))
        done = found.end()
    return mended.getvalue() + body[done:] if done else body, has_breaks
