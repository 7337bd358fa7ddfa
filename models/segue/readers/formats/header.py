"""Where a table starts in a grid of cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from segue.readers import names as naming
from segue.readers.names import WHO, has_role, key, last_step, rank
from segue.readers.wording import quoted

SAMPLE_CELLS = 300

# Every part's frame has two columns beside the user's: each row's line number in its file, and
# why the row could not be parsed, or null.
LINE, FAULT = "__line__", "__fault__"
OBJECTS = r"""^\[?\s*\{\s*["'][^"']*["']\s*:"""
"""A cell that holds objects, as JSON or Python writes them."""

_LOG_ROLES = (*WHO, "item", "time", "type", "rating")
_DETAILS = ("order", "sequence", "quantity", "clicked", "disliked", "shown", "status", "undone")
_ITEM_ROLES = ("item id", "title", "description", "facet", "list", "price", "measure")
_TYPED = re.compile(r":(token|float)(_seq)?$")
_VALUE = re.compile(r"[-+]?\d[\d\W]*([TZE][\d\W]*)*|.*\d:\d\d.*")
_GENERATED_NAME = re.compile(r"(?i)(_?c|col(umn)?|field|[fvx])[ _]?\d")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totale):?")
_DECORATION = re.compile(r"[-=+:| ]{3,}|```\w*|\(?\d+ rows?( affected| selected)?[.)]?|# .*")
_PADDING = " \t\n\r\0\xa0\u2007\u200b\u202f\u3000\ufeff"

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class WantedColumns:
    """What is wanted from a source: a log or an item table, and any columns named by flags."""

    is_log: bool
    given: tuple[str, ...]
    encoding: str | None
    sheet: str | None
    query: str | None = None
    item_column: str | None = None

    def flag(self, name: str) -> str:
        return f"--{name}" if self.is_log else f"--items-{name}"

    def score(self, names: Iterable[str]) -> int:
        """How many of the wanted columns these names supply."""
        roles = _LOG_ROLES if self.is_log else _ITEM_ROLES
        given = {key(name) for name in self.given if not name.isdecimal()}
        found = {
            key(name) if is_given else min(roles, key=lambda role: rank(role, name))
            for name in filter(None, map(_column_name, names))
            if (is_given := key(name) in given or last_step(name) in given)
            or has_role(name, *roles)
        }
        return len(found)

    def keeps(self, name: str, first_cells: Iterable[str] = ()) -> bool:
        """Whether to load a column. A wide log is mostly columns that are of no use here."""
        given = {key(step) for path in self.given for step in (path, path.split(".")[0])}
        return (
            not self.is_log
            or not given.isdisjoint([key(name), last_step(name)])
            or naming.may_be_time(name)
            or has_role(name, *_LOG_ROLES, *_DETAILS, *naming.TEXT_ROLES)
            or any(
                re.match(f"{naming.DATE_AND_CLOCK}|{OBJECTS}", cell) or naming.is_event_word(cell)
                for cell in set(first_cells)
            )
        )

    def names_items(self, name: str) -> bool:
        """Whether a log's column has, by its name, the IDs of items."""
        if self.item_column and key(name) == key(self.item_column):
            return True
        return self.is_log and rank("item", name) < naming.ITEM_NAMES_FROM


@dataclass(frozen=True)
class Header:
    names: list[str]
    start: int
    """The first row of data."""
    score: int = 0
    present: bool = True


@dataclass
class Part:
    """One file or sheet. `names` lists all its columns; `frame` may hold only the useful ones."""

    name: str
    format: str
    frame: pl.DataFrame
    names: list[str]
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lists: set[str] = field(default_factory=set)
    """The columns whose lists became a row for each member."""


def find_header(rows: Rows, wanted: WantedColumns) -> Header:
    """Take the row with most known names. Failing that, the first row as full as the rest."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = _commonest(filled)
    first = next(at for at, count in enumerate(filled) if count >= usual)
    scores = [wanted.score(row) for row in rows]
    # One known word is weak evidence: it may be a title, or a value such as "Movie".
    scores = [
        score if score > 1 or (at == first and not _has_value(rows[at])) else 0
        for at, score in enumerate(scores)
    ]
    best = max(range(len(rows)), key=lambda at: (scores[at], filled[at] >= usual))
    if scores[best]:
        return Header(unique_names(rows[best]), best + 1, scores[best])
    width = _commonest([len(row) for row in rows if any(row)])
    numbered = [str(number) for number in range(1, width + 1)]
    # A first row with an empty cell is still data.
    while first and len(rows[first - 1]) == width and filled[first - 1] > 1:
        first -= 1
    if [cell for cell in rows[first] if cell] == [str(at) for at in range(filled[first])]:
        return Header(numbered, first + 1, present=False)  # What pandas writes for no names.
    if _has_value(rows[first]) or any(name in numbered for name in wanted.given):
        return Header(numbered, first, present=False)
    return Header(unique_names(rows[first]), first + 1)


def unique_names(cells: Iterable[str]) -> list[str]:
    """Name every column, once. Polars would take "*" and "^...$" for patterns."""
    names: dict[str, None] = {LINE: None, FAULT: None}
    for number, cell in enumerate(cells, 1):
        name = _column_name(cell).lstrip("^*") or f"Unnamed: {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)[2:]


def trimmed(cells: pl.Expr) -> pl.Expr:
    """Cells without their padding, and null if that is all they hold."""
    return cells.str.strip_chars(_PADDING).replace("", None)


def spread_sample(cells: pl.Series) -> pl.Series:
    """A few filled cells from all through a column."""
    filled = cells.drop_nulls()
    return filled.gather_every(len(filled) // SAMPLE_CELLS + 1)


def grid_part(
    grid: pl.LazyFrame, header: Header, head: Rows, name: str, format: str, wanted: WantedColumns
) -> Part:
    """Name a grid's columns, and leave out its empty rows, its totals and repeats of the header.

    The grid has text columns "0", "1" and so on, then LINE and FAULT. `head` is the rows that
    the header was found among.
    """
    cells = [pl.col(str(at)) for at in range(len(header.names))]
    grid = grid.with_columns(map(trimmed, cells))
    grid = grid.filter(pl.any_horizontal(cell.is_not_null() for cell in [*cells, pl.col(FAULT)]))
    named = dict(zip(header.names, cells, strict=True))
    if header.present and (compared := [own for own in named if not has_role(own, "row number")]):
        repeats = (named[own].is_in([own, f"{own}:token", f"{own}:float"]) for own in compared[:2])
        grid = grid.filter(~pl.all_horizontal(repeats).fill_null(False))
    # The first column is where a totals row has its label.
    kept = [
        cell.alias(own)
        for at, (own, cell) in enumerate(named.items())
        if not (at and header.present)
        or wanted.keeps(own, (row[at] for row in head[header.start :] if at < len(row)))
    ]
    frame = grid.select(*kept, LINE, FAULT).collect(engine="streaming")
    part = Part(name, format, frame, header.names, header.present)
    if any(map(any, head[: header.start - header.present])):
        part.notes.append(f"The table starts on line {header.start - header.present + 1}.")
    for row in sorted({0, len(frame) - 3, len(frame) - 2, len(frame) - 1}, reverse=True):
        if 0 <= row < len(frame) and (label := _footer_label(frame.drop(LINE, FAULT), row)):
            part.notes.append(f"Line {frame[LINE][row]:,} ({quoted(label)}) is not data.")
            part.frame = pl.concat([part.frame[:row], part.frame[row + 1 :]])
    return part


def _footer_label(cells: pl.DataFrame, row: int) -> str | None:
    """The text of a totals row, or of a rule or a row count that tools print around a table."""
    filled = {name: cell for name, cell in cells.row(row, named=True).items() if cell}
    column, (label, *rest) = next(iter(filled), ""), list(filled.values()) or [""]
    are_sums = not any(re.search(r"[^\W\d]{4}|\d:\d", cell) for cell in rest)
    is_total = row and _TOTAL.fullmatch(label) and are_sums and (cells[column] == label).sum() == 1
    return label if is_total or all(map(_DECORATION.fullmatch, filled.values())) else None


def _column_name(cell: str) -> str:
    return _TYPED.sub("", cell.strip(_PADDING)).removeprefix("# ")


def _has_value(row: Sequence[str]) -> bool:
    """Whether a row holds a number or a time, or else nothing but codes such as "u17"."""
    all_codes = all(re.search(r"\d", cell) and not _GENERATED_NAME.fullmatch(cell) for cell in row)
    return all_codes or any(_VALUE.fullmatch(cell[:60]) for cell in row)


def _commonest(counts: list[int]) -> int:
    tally = Counter(filter(None, counts))
    return max(tally, key=lambda count: (tally[count], count), default=0)
