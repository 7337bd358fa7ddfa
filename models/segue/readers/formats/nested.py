"""Nested data as a flat table: fields become columns, and each item of an order becomes a row."""

import re
from collections.abc import Iterator
from typing import cast

import polars as pl
import polars.selectors as cs

from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns, trimmed, unique_names
from segue.readers.formats.limits import HEAD_ROWS, check_width
from segue.readers.names import ITEM_NAMES_FROM, has_role, key, last_step, rank, ranked
from segue.readers.wording import quoted


def typed_part(table: pl.LazyFrame, name: str, format: str, wanted: WantedColumns) -> Part:
    """A table that has column types of its own, and no line numbers."""
    table = table.with_columns(pl.lit(None, pl.String).alias(FAULT)).with_row_index(LINE, 1)
    return flat_part(table, name, format, wanted)


def flat_part(
    table: pl.LazyFrame | pl.DataFrame, name: str, format: str, wanted: WantedColumns
) -> Part:
    """Name nested fields "parent.child". Only the columns that are wanted are kept."""
    table, is_loaded = table.lazy(), isinstance(table, pl.DataFrame)
    part = Part(name, format, pl.DataFrame(), [])
    while True:
        schema = table.collect_schema()
        check_width(name, len(schema) - 2)
        labels = [label for pair in schema.items() if (label := _label(*pair)) is not None]
        depths = {
            column: min(depths)
            for column, dtype in schema.items()
            if dtype == pl.List and (depths := _item_depths(column, dtype, wanted))
        }
        if labels:
            table = table.with_columns(labels)
        elif structs := [column for column, dtype in schema.items() if dtype == pl.Struct]:
            table = table.unnest(cs.by_name(structs), separator=".")
        elif depths:
            # An order lists its lines again under its shipments and refunds, further down.
            basket, *others = sorted(depths, key=depths.__getitem__)
            is_empty = pl.col(basket).list.len().fill_null(0) == 0
            table = table.with_columns(pl.when(is_empty).then(other) for other in others)
            table = table.explode(basket, empty_as_null=True, keep_nulls=True)
            part.lists.add(basket)
            for other in others:
                (part.notes if depths[other] > depths[basket] else part.warnings).append(
                    f"{quoted(other)} is read only where {quoted(basket)} is empty. "
                    "--item-column can name either."
                )
        else:
            break
    own = [column for column in schema if column not in (LINE, FAULT)]
    # MongoDB wraps its values, as in {"$date": ...}, and XML gives an element's own text a key.
    wrappers = r"\.(\$(oid|date|uuid|number\w+)|#text)"
    part.names = unique_names(re.sub(wrappers, "", column) for column in own)
    seen = (table if is_loaded else table.head(HEAD_ROWS)).collect()
    cells = [
        cell.alias(renamed)
        for column, renamed in zip(own, part.names, strict=True)
        if wanted.keeps(renamed, _some_cells(seen[column]))
        and (cell := _readable_cells(pl.nth(list(schema).index(column)), schema[column]))
        is not None
    ]
    part.frame = (seen.lazy() if is_loaded else table).select(*cells, LINE, FAULT).collect()
    return part


def _some_cells(cells: pl.Series) -> Iterator[str]:
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Datetime):
        yield from map(str, cells.drop_nulls().unique(maintain_order=True)[:HEAD_ROWS])


def label_field(column: str, fields: list[str]) -> str | None:
    """The field that names a category, a tag or a brand which is given as an object."""
    titles = ranked("title", fields) + [field for field in fields if field in ("label", "value")]
    return titles[0] if titles and has_role(column, "facet", "list") else None


def _label(column: str, dtype: pl.DataType) -> pl.Expr | None:
    """A column of such objects, or of lists of them, as their names."""
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    if not isinstance(inner, pl.Struct) or not (field := label_field(column, [*inner.to_schema()])):
        return None
    if dtype == pl.List:
        return pl.col(column).list.eval(pl.element().struct.field(field))
    return pl.col(column).struct.field(field).alias(column)


def _item_depths(path: str, dtype: object, wanted: WantedColumns) -> list[int]:
    """The depth of each field that shows a list to hold a log's items or a product's variants."""
    if isinstance(dtype, pl.List):
        return _item_depths(path, dtype.inner, wanted)
    if not wanted.is_log:
        return [0] if dtype == pl.Struct and last_step(path) in ("variants", "variations") else []
    if isinstance(dtype, pl.Struct):
        inner = (
            _item_depths(f"{path}.{field.name}", field.dtype, wanted) for field in dtype.fields
        )
        return [depth for depths in inner for depth in depths]
    if wanted.item_column and key(path) == key(wanted.item_column):
        return [-1]
    is_item = wanted.names_items(path) or rank("item", path) == ITEM_NAMES_FROM
    return [path.count(".")] if is_item or rank("rating", path) == 0 else []


def _readable_cells(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    """A column as text, a list of text, numbers or times. None if it can't be any of those."""
    if isinstance(dtype, pl.BaseExtension):
        return _readable_cells(cell.ext.storage(), cast("pl.DataType", dtype.ext_storage()))
    if dtype.is_numeric() or dtype == pl.Datetime:
        return cell
    if isinstance(dtype, pl.List | pl.Array):
        cell = cell.arr.to_list() if isinstance(dtype, pl.Array) else cell
        inner = dtype.inner
        if isinstance(inner, pl.List):  # Category paths come as lists of lists.
            cell, inner = cell.list.eval(pl.element().explode(empty_as_null=True)), inner.inner
        if inner.is_nested() or inner.is_float() or isinstance(inner, pl.BaseExtension):
            return None
        return cell.list.eval(trimmed(pl.element().cast(pl.String)).drop_nulls())
    if dtype == pl.Binary:  # Some writers don't mark text as text. Sixteen bytes are a UUID.
        is_uuid = (cell.bin.size() == 16).all()
        text = pl.when(~is_uuid).then(cell).cast(pl.String)
        return pl.when(is_uuid).then(cell.bin.encode("hex")).otherwise(text)
    is_readable = not (dtype in (pl.Duration, pl.Object) or dtype.is_nested())
    return trimmed(cell.cast(pl.String)) if is_readable else None
