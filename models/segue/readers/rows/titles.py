"""Item text found in a log, for when there is no item file."""

import polars as pl

from segue.data.event_log import ItemTable
from segue.readers.cells.attributes import item_table
from segue.readers.names import ITEM_NAMES_FROM, rank, ranked
from segue.readers.options import DEFAULTS
from segue.readers.rows.choosing import ColumnChooser


def titles_in_log(columns: ColumnChooser, events: pl.DataFrame) -> ItemTable | None:
    """Each item's commonest value of the columns that describe items, among these rows."""
    table, given, item = columns.table, columns.options.title_column, columns.chosen["item"]
    title = given and table.find(given)
    title = title if title in table.columns else None
    is_named = rank("item", item) >= ITEM_NAMES_FROM or columns.sample(item).str.contains(" ").any()
    titles = [title] if title else ranked("title", columns.free + [item] * is_named)
    frame = events.select(pl.col("item_id").unique().sort())
    others = ranked("description", columns.free) + ranked("facet", columns.free)
    for name in dict.fromkeys(titles + others):
        pairs = events.select("item_id", text=table.text(name)[events["row"]]).drop_nulls()
        counts = pairs.group_by("item_id", "text").len()
        usual = counts.sort("len", "text", descending=[True, False]).unique("item_id", keep="first")
        # What changes from one event to the next, such as a review's title, isn't the item's.
        agreeing, later = usual["len"].sum() - len(usual), len(pairs) - len(usual)
        is_own = agreeing >= later / 2
        # A nested or a bare "name" may be the page's or the customer's, and tell no items apart.
        if name in titles and name != item and ("." in name or rank("title", name)):
            is_own &= usual["text"].n_unique() ** 2 >= len(usual) / 2
            is_own &= agreeing > 0 or not rank("title", name)
        if len(usual) and (is_own or name == title):
            texts = usual.select("item_id", pl.col("text").alias(name))
            frame = frame.join(texts, "item_id", "left", maintain_order="left")
    found = item_table(frame.cast(pl.String), DEFAULTS, title if title in frame.columns else None)
    if found.title_column:
        columns.take("title", found.title_column, "used when there is no item file")
    return found if found.text_columns else None
