"""Item text found in a log, for when there is no item file."""

import polars as pl

from segue.data.event_log import ItemTable
from segue.readers.cells.attributes import item_table
from segue.readers.names import last_step, ranked
from segue.readers.options import DEFAULTS
from segue.readers.rows.choosing import ColumnChooser


def titles_in_log(
    columns: ColumnChooser, title_column: str | None, events: pl.DataFrame
) -> ItemTable | None:
    """Each item's commonest value of the columns that describe items, among these rows."""
    table, free, item = columns.table, columns.free, columns.chosen["item"]
    title = table.find(title_column) if title_column else None
    title = title if title in table.columns else None
    # In a log, a bare "name" is as likely to be the customer's or the order's.
    names = [name for name in ranked("title", [*free, item]) if not _is_bare_name(name)]
    names = [title] if title else names
    names += ranked("description", free) + ranked("facet", free)
    frame = events.select(pl.col("item_id").unique().sort())
    for name in dict.fromkeys(names):
        pairs = events.select("item_id", text=table.text(name)[events["row"]]).drop_nulls()
        counts = pairs.group_by("item_id", "text").len()
        usual = counts.sort("len", "text", descending=[True, False]).unique("item_id", keep="first")
        # What changes from one event to the next, such as a review's title, isn't the item's.
        agreeing, later = usual["len"].sum() - len(usual), len(pairs) - len(usual)
        if len(usual) and (agreeing >= later / 2 or name == title):
            texts = usual.select("item_id", pl.col("text").alias(name))
            frame = frame.join(texts, "item_id", "left", maintain_order="left")
    found = item_table(frame.cast(pl.String), DEFAULTS, title if title in frame.columns else None)
    return found if found.text_columns else None


def _is_bare_name(name: str) -> bool:
    vague = last_step(name) in ("name", "displayname", "nom", "nombre")
    return vague and not ranked("item", [name.rpartition(".")[0]])
