"""Text cells that hold more than one value: JSON objects, or several items."""

import ast
import re
from contextlib import suppress
from typing import Any

import orjson
import polars as pl
import polars.selectors as cs

from segue.readers.formats.header import FAULT, LINE, OBJECTS, Part, WantedColumns, spread_sample
from segue.readers.formats.records import records_part
from segue.readers.names import has_role, key
from segue.readers.wording import quoted

LIST_LITERAL = r"""^(\[\s*(['"\[\d].*)?\]|\{[^:]*\})$"""
"""A list as JSON, Python or PostgreSQL writes it."""

_ELEMENT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,\[\]{}'"][^,\[\]{}]*"""
_PLURAL = "(ids|skus|codes|asins|items|products|articles|list|basket)$"
_DECIMAL_COMMA = r"^-?\d+,(0+|\d+[eE]\+\d+)$"


def expand_cells(part: Part, wanted: WantedColumns) -> None:
    """Give each field of such a cell a column, and each of its items a row."""
    texts = part.frame.drop(LINE, FAULT).select(cs.string()) if part.has_header else pl.DataFrame()
    packed = [cells.name for cells in texts if _holds_wanted_objects(cells, part.name, wanted)]
    if packed:
        inner = _unpacked(texts.select(packed), part.name, wanted)
        outer = part.frame.drop(*packed, *inner.names, strict=False)[inner.frame[LINE] - 1]
        faults = pl.col(FAULT).fill_null(inner.frame[FAULT])
        part.frame = outer.with_columns(*inner.frame.drop(LINE, FAULT), faults)
        part.names = [name for name in part.names if name not in packed] + inner.names
        part.lists |= inner.lists
    for column in filter(wanted.names_items, texts.drop(packed).columns):
        if (lists := _split_items(part.frame[column], part.warnings)) is not None:
            part.frame = part.frame.with_columns(lists).explode(column, empty_as_null=True)
            part.lists.add(column)


def split_list_literals(cells: pl.Series) -> pl.Series:
    element = pl.element().str.strip_chars().str.replace(r"""^'(.*)'$|^"(.*)"$""", "${1}${2}")
    return cells.str.extract_all(_ELEMENT).list.eval(
        element.str.replace_all(r"""\\(['"/])""", "${1}")
    )


def split_at(cells: pl.Series, separator: str) -> pl.Series:
    element = pl.element().str.strip_chars()
    return cells.str.split(separator).list.eval(element.filter(element != ""))


def _holds_wanted_objects(cells: pl.Series, name: str, wanted: WantedColumns) -> bool:
    sample = spread_sample(cells)
    if not sample.str.contains(OBJECTS).any():
        return False
    fields = _unpacked(sample.to_frame(), name, wanted).names
    return wanted.score(fields) > 0 if wanted.is_log else has_role(cells.name, "facet", "list")


def _unpacked(cells: pl.DataFrame, name: str, wanted: WantedColumns) -> Part:
    """A flat table of these cells' values. Its LINE is the row that each came from."""

    def record(row: dict[str, str | None]) -> dict[str, Any] | None:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return {column: text and _value(text) for column, text in row.items()}
        return None

    return records_part(map(record, cells.iter_rows(named=True)), name, "JSON", wanted)


def _value(text: str) -> Any:
    """pandas writes a cell of dictionaries as Python prints it."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text) if text[0] in "[{n" else text
    return ast.literal_eval(text) if re.match(OBJECTS, text) else text


def _split_items(cells: pl.Series, warnings: list[str]) -> pl.Series | None:
    """Each cell as a list of IDs, or None if each cell is one ID.

    An ID may itself hold a bar or a comma. So cells are split only under a plural name, or where
    their pieces also fill cells on their own.
    """
    is_plural = re.search(_PLURAL, key(cells.name))
    values = cells.unique().drop_nulls()
    literals = values.filter(values.str.contains(r"^(\[.*\]|\{.*\})$"))
    if len(literals) and (is_plural or literals.str.contains("""[,'"]""").any()):
        return split_list_literals(cells)
    values = values.filter(~values.str.contains(_DECIMAL_COMMA))
    for separator in "|;, " if key(cells.name).endswith(("ids", "skus")) else "|;,":
        several = values.filter(values.str.contains(separator, literal=True))
        if not len(several):
            continue
        pieces = split_at(several, separator)
        stand_alone = pieces.list.eval(pl.element().is_in(values.implode())).list.all()
        example = f"Column {quoted(cells.name)} has cells such as {quoted(several.min())}"
        if is_plural or stand_alone.sum() > len(several) / 2:
            warnings.append(f"{example}. Each was read as several items.")
            return split_at(cells, separator)
        if separator != "," and pieces.explode(empty_as_null=False).is_duplicated().any():
            warnings.append(
                f"{example}. Each was read as one ID. If they are several items, "
                'name the column "item_ids".'
            )
    return None
