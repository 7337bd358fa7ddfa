"""Another recommender's lists, as `segue score` writes them: `user_id,rank,item_id`."""

from dataclasses import replace

import polars as pl

from segue.data.formulas import SCORE_COLUMNS, unguard_formulas
from segue.errors import InputError
from segue.readers.cells.ids import read_ids
from segue.readers.formats.header import WantedColumns
from segue.readers.options import ReadOptions
from segue.readers.sources.table import Source, read_raw
from segue.readers.wording import listed, quoted

COLUMNS = ("user_id", "rank", "item_id")


def read_rankings(source: Source, options: ReadOptions) -> pl.DataFrame:
    """`user_id` and `item_id`, by rank. An item that a list repeats keeps its best rank."""
    table = read_raw(source, WantedColumns(False, COLUMNS, options.encoding, None))
    user, rank, item = map(table.find, COLUMNS)
    if not (user and rank and item):
        raise InputError(
            f"{table.name} needs the columns {', '.join(COLUMNS)}. It has {listed(table.names)}."
        )
    if table.parts[0].format.startswith("text") and tuple(table.names[:4]) == SCORE_COLUMNS:
        ids = (unguard_formulas(table.text(column)) for column in (user, item))
        table = replace(table, frame=table.frame.with_columns(ids))
    ranks = table.text(rank).str.replace(",", ".").cast(pl.Float64, strict=False)
    users, items = (read_ids(table, column, []).cells().cast(str) for column in (user, item))
    frame = pl.DataFrame({"user_id": users, "rank": ranks.fill_nan(None), "item_id": items})
    if (row := frame.select(pl.any_horizontal(pl.all().is_null())).to_series().arg_true()).len():
        raise InputError(
            f"{table.where(row[0])}: each row needs a user, an item and a number as its rank. "
            f"This one's rank is {quoted(table.text(rank)[row[0]] or '')}."
        )
    ranked = frame.sort("rank", maintain_order=True).select("user_id", "item_id")
    return ranked.unique(keep="first", maintain_order=True)
