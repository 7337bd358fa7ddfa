"""Spreadsheet workbooks. Cells are read as text, so they follow the same rules as CSV."""

import io
import re
import zipfile
import zlib
from functools import partial

import fastexcel
import polars as pl

from segue.errors import InputError
from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns, find_header, grid_part
from segue.readers.formats.limits import HEAD_ROWS, check_unpacked, check_width
from segue.readers.names import WHO, ranked
from segue.readers.wording import cause, listed, quoted

MOST_CELLS = 100_000_000
_EXTENT = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"')


def read_workbook(data: bytes, name: str, wanted: WantedColumns) -> list[Part]:
    """The sheet that holds the table. Sheets with the same header are parts of one table."""
    try:
        _check_archive(data, name)
        book = fastexcel.read_excel(data)
        if wanted.sheet is not None and wanted.sheet not in book.sheet_names:
            raise InputError(
                f"{name} has no sheet {quoted(wanted.sheet)}. "
                f"Give {wanted.flag('sheet')} one of {listed(book.sheet_names)}."
            )
        titles = book.sheet_names if wanted.sheet is None else [wanted.sheet]
        load = partial(book.load_sheet, header_row=None, skip_rows=0, dtypes="string")
        shown = (sheet for sheet in map(load, titles) if sheet.visible == "visible" or wanted.sheet)
        grids = {sheet.name: sheet.to_polars() for sheet in shown if sheet.height}
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{name} can't be read as a workbook ({cause(error)}). Save it again as .xlsx or CSV."
        ) from error
    parts = {title: _read_sheet(grid, name, title, wanted) for title, grid in grids.items()}
    fitting = {title: part for title, part in parts.items() if _fits(part, wanted)} or parts
    if len({tuple(part.names) for part in fitting.values()}) > 1:
        raise InputError(
            f"{name} has several sheets that could be the one: {listed(fitting)}. "
            f"Pass {wanted.flag('sheet')} to choose."
        )
    return list(fitting.values())


def _read_sheet(grid: pl.DataFrame, name: str, title: str, wanted: WantedColumns) -> Part:
    check_width(name, grid.width)
    rows = [[(cell or "").strip() for cell in row] for row in grid.head(HEAD_ROWS).rows()]
    header = find_header(rows, wanted)
    grid.columns = [str(at) for at in range(grid.width)]
    cells = grid.lazy().with_row_index(LINE, 1).with_columns(pl.lit(None, pl.String).alias(FAULT))
    place = f"{name}, sheet {quoted(title)}"
    return grid_part(cells.slice(header.start), header, rows, place, "workbook", wanted)


def _fits(part: Part, wanted: WantedColumns) -> bool:
    """One workbook often holds both the log and the items, and only the log names users."""
    has_users = any(ranked(role, part.names) for role in WHO)
    if wanted.is_log:
        return wanted.score(part.names) > 1 and (has_users or bool(wanted.given))
    return wanted.score(part.names) > 0 and not has_users


def _check_archive(data: bytes, name: str) -> None:
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        if not any(re.match(r"xl/|content\.xml", member.filename) for member in members):
            raise InputError(f"{name} is a zip archive. Unpack it, and name the files inside.")
        check_unpacked(name, len(data), sum(member.file_size for member in members))
        for member in members:
            with archive.open(member) as stream:
                extent = _EXTENT.search(stream.read(4096))
            # Memory is set aside for the whole rectangle, however few of its cells are filled.
            letters = enumerate(reversed(extent[1] if extent else b""))
            columns = sum((letter - 64) * 26**place for place, letter in letters)
            if extent and columns * int(extent[2]) > MOST_CELLS:
                raise InputError(
                    f"{name} has a sheet that reaches cell {(extent[1] + extent[2]).decode()}, "
                    f"over the limit of {MOST_CELLS:,} cells. Delete the stray cells."
                )
