"""Item text found in a log, for when there is no item file."""

import polars as pl

from segue.arrays import Ints
from segue.data.event_log import ItemTable
from segue.readers.cells.attributes import item_table
from segue.readers.cells.ids import Coded
from segue.readers.names import last_step, ranked
from segue.readers.options import DEFAULTS
from segue.readers.rows.choosing import ColumnChooser


def titles_in_log(
    columns: ColumnChooser, title_column: str | None, items: Coded, rows: Ints
) -> ItemTable | None:
    """Each item's commonest value of the columns that describe items. `items` codes `rows`."""
    table, free, item = columns.table, columns.free, columns.chosen["item"]
    title = table.find(title_column) if title_column else None
    title = title if title in table.columns else None
    # In a log, a bare "name" is as likely to be the customer's or the order's.
    names = [name for name in ranked("title", [*free, item]) if not _is_bare_name(name)]
    names = [title] if title else names
    names += ranked("description", free) + ranked("facet", free)
    frame = pl.DataFrame({"item_id": items.values})
    for name in dict.fromkeys(names):
        pairs = pl.DataFrame({"item": items.codes, "text": table.text(name).gather(rows)})
        counts = pairs.drop_nulls().group_by("item", "text").len()
        usual = counts.sort("len", "text", descending=[True, False]).unique("item", keep="first")
        # What changes from one event to the next, such as a review's title, isn't the item's.
        agreeing, later = usual["len"].sum() - len(usual), counts["len"].sum() - len(usual)
        if len(usual) and (agreeing >= later / 2 or name == title):
            text = pl.Series(name, [None], pl.String).new_from_index(0, len(frame))
            frame = frame.with_columns(text.scatter(usual["item"], usual["text"]))
    found = item_table(frame, DEFAULTS, title if title in frame.columns else None)
    return found if found.text_columns else None


def _is_bare_name(name: str) -> bool:
    vague = last_step(name) in ("name", "displayname", "nom", "nombre")
    return vague and not ranked("item", [name.rpartition(".")[0]])
