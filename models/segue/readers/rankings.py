"""Another recommender's lists, as `segue score` writes them: `user_id,rank,item_id`."""

import numpy as np
import polars as pl

from segue.data.formulas import SCORE_COLUMNS, unguard_formulas
from segue.errors import InputError
from segue.readers.cells.ids import read_ids
from segue.readers.cells.numbers import read_numbers
from segue.readers.formats.header import FAULT, WantedColumns
from segue.readers.options import ReadOptions
from segue.readers.sources.table import Source, read_raw
from segue.readers.wording import listed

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
        table.frame = table.frame.with_columns(ids)
    users, items, ranks = (
        read_ids(table, user),
        read_ids(table, item),
        read_numbers(table.text(rank)),
    )
    frame = pl.select(user_id=users.cells().cast(str), item_id=items.cells().cast(str), rank=ranks)
    is_broken = users.malformed | items.malformed | (users.codes < 0) | (items.codes < 0)
    is_broken |= ~np.isfinite(ranks.to_numpy()) | table.frame[FAULT].is_not_null().to_numpy()
    for row in np.flatnonzero(is_broken)[:1].tolist():
        cells = listed(table.text(column)[row] or "" for column in (user, rank, item))
        raise InputError(
            f"{table.where(row)}: each row needs one user, a number as its rank and one item. "
            f"This one has {cells}."
        )
    ranked = frame.sort("rank", maintain_order=True).select("user_id", "item_id")
    return ranked.unique(keep="first", maintain_order=True)
