"""A new version's catalog: what it takes from the live one, the item file and the store's edits."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from segue.arrays import Bools
from segue.bundle.opening import RETIRED, RETIRED_IDS, Bundle, Version
from segue.bundle.publishing import Draft
from segue.data.catalog import Catalog, dates_as_text
from segue.data.event_log import EventLog, ItemTable
from segue.errors import BundleError, InputError
from segue.live.edits import ItemEdits
from segue.readers.cells.attributes import as_dates
from segue.readers.items import read_items


def save_retired(draft: Draft, is_retired: Bools, ids: set[str]) -> None:
    draft.save(RETIRED, np.flatnonzero(is_retired))
    draft.file(RETIRED_IDS).write_text(json.dumps(sorted(ids)), "utf-8")


def keep_retired(
    draft: Draft,
    catalog: Catalog,
    item_file: ItemTable | None,
    bundle: Bundle,
    warn: Callable[[str], None],
) -> None:
    """Retire in a training's draft what is retired now, unless the item file lists it again."""
    ids: set[str] = set()
    try:
        if bundle.current() is not None:
            ids = bundle.open().retired_ids()
    except BundleError as error:
        warn(f"Retired items may come back, as the live version can't be read: {error}")
    if item_file is not None:
        ids -= set(item_file.frame["item_id"])
    save_retired(draft, is_among(catalog.frame, ids), ids)


def live_items(live: Version, log: EventLog) -> ItemTable:
    """The live catalog with the log's new items, for a warm start that was given no item file."""
    manifest = live.manifest
    return ItemTable(
        with_log_items(live.catalog().frame, log, manifest.title_column),
        manifest.text_columns,
        manifest.title_column,
        id_column=manifest.reading.get("items_id_column"),
    )


def with_edits(
    log: EventLog, items: ItemTable | None, edits: ItemEdits
) -> tuple[EventLog, ItemTable | None]:
    """A training's items with the edits laid over them. With no item file, they are the log's."""
    if not edits:
        return log, items
    table = items or ItemTable(pl.DataFrame(schema={"item_id": pl.String}), (), None)
    only_in_log = log.item_ids.to_frame("item_id").join(table.frame, "item_id", how="anti")
    edited = only_in_log.filter(is_among(only_in_log, set().union(*edits.cells.values())))
    frame = edits.applied_to(pl.concat([table.frame, edited], how="diagonal"))
    table = replace(table, frame=frame)
    if not table.text_columns:  # The edits may be all the text that there is.
        with suppress(InputError):
            read = read_items(frame.select("item_id", *sorted(edits.kinds.keys() - {"item_id"})))
            texts = tuple(name for name in read.text_columns if name in edits.kinds)
            title = read.title_column if read.title_column in texts else None
            table = replace(table, text_columns=texts, title_column=title)
    return replace(log, titles=table) if items is log.titles else log, table


def with_log_items(catalog: pl.DataFrame, log: EventLog, title_column: str | None) -> pl.DataFrame:
    """The catalog, then the log's items that it lacks, with whatever titles the log has."""
    added = pl.DataFrame({"item_id": log.item_ids}).join(catalog, "item_id", how="anti")
    if title_column and log.titles and log.titles.title_column:
        titles = log.titles.frame.select("item_id", **{title_column: log.titles.title_column})
        added = added.join(titles, "item_id", how="left")
    return merge(catalog, added)[1]


def is_among(catalog: pl.DataFrame, ids: set[str]) -> Bools:
    return catalog["item_id"].is_in(pl.Series(list(ids), dtype=pl.String).implode()).to_numpy()


def merge(catalog: pl.DataFrame, update: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The catalog before and after, with the same columns. Items keep their rows.

    A column that the update lacks is left as it is, so a file of prices alone keeps the titles.
    """
    # A bundle from 0.2 has its dates as text.
    dated = [name for name in catalog.columns if update.schema.get(name, pl.Null).is_temporal()]
    upgraded = (as_dates(catalog[name]) for name in dated if not catalog[name].dtype.is_temporal())
    catalog = catalog.with_columns(dates for dates in upgraded if dates is not None)
    update = update.select(
        _cast_like(update[name], catalog.schema.get(name)) for name in update.columns
    )
    before = pl.concat([catalog, update.clear()], how="diagonal_relaxed")
    update = update.cast({name: before.schema[name] for name in update.columns})
    added = update.join(before, "item_id", how="anti").sort("item_id")
    changed = before.update(update, on="item_id", include_nulls=True)
    return before, pl.concat([changed, added], how="diagonal")


def _cast_like(column: pl.Series, dtype: pl.DataType | None) -> pl.Series:
    """Give a column the catalog's type for it, which a small file has too few rows to show."""
    if dtype is None or column.dtype == dtype or (dtype.is_numeric() and column.dtype.is_numeric()):
        return column
    if dtype.is_temporal() and column.dtype.is_temporal():
        return column
    column = dates_as_text(column)
    if isinstance(dtype, pl.List):
        return column.cast(pl.String).str.split("|")
    if isinstance(column.dtype, pl.List):
        column = column.list.join("|")
    if dtype == pl.Boolean:
        spellings = {"true": True, "false": False, "1": True, "0": False}
        cast = column.cast(pl.String).str.to_lowercase().replace_strict(spellings, default=None)
    elif dtype.is_temporal():
        dates = as_dates(column)
        cast = pl.Series(column.name, [None] * len(column), dtype) if dates is None else dates
    else:
        cast = column.cast(dtype, strict=False)
    if cast.null_count() > column.null_count():
        wrong = column.filter(cast.is_null() & column.is_not_null())[0]
        kind = (
            "dates" if dtype.is_temporal() else "numbers" if dtype.is_numeric() else "true or false"
        )
        raise InputError(
            f"The column {column.name!r} has {wrong!r}, but the catalog's holds {kind}. "
            "Correct or empty it."
        )
    return cast
