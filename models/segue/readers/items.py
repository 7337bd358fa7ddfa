"""An item table, from a user's files."""

from dataclasses import replace

import polars as pl
import polars.selectors as cs

from segue.data.event_log import EventLog, ItemTable
from segue.errors import InputError
from segue.readers.cells.attributes import item_table
from segue.readers.cells.ids import read_ids
from segue.readers.formats.header import FAULT, LINE, WantedColumns, unique_names
from segue.readers.names import TEXT_ROLES, VAGUE_FROM, has_role, key, rank, ranked
from segue.readers.options import DEFAULTS, ReadOptions
from segue.readers.rows.choosing import ColumnChooser, Evidence
from segue.readers.rows.drops import Drops
from segue.readers.sources.table import RawTable, Source, read_raw
from segue.readers.wording import counted, listed, quoted

ID_FLAG = "--items-id-column"
GOOD_MATCH = 0.8
"""Below this share of the log's items, an item file is probably the wrong one or out of date."""


def read_item_file(source: Source, options: ReadOptions) -> RawTable:
    given = filter(None, (options.items_id_column, options.item_column, options.title_column))
    encoding = options.items_encoding or options.encoding
    wanted = WantedColumns(False, tuple(given), encoding, options.items_sheet, options.items_query)
    return source if isinstance(source, RawTable) else read_raw(source, wanted)


def possible_ids(table: RawTable, options: ReadOptions) -> pl.Series:
    """The values of every column that may hold the items' IDs."""
    given = options.items_id_column and table.find(options.items_id_column)
    names = (
        [given] if given in table.columns else table.columns[:1] + ranked("item id", table.columns)
    )
    return pl.concat([pl.Series(dtype=pl.String), *map(table.text, names)])


def read_items(
    source: Source,
    options: ReadOptions = DEFAULTS,
    log: EventLog | None = None,
    has_titles: bool = False,
) -> ItemTable:
    """Read items from a path, a URL or a data frame. `log` helps to find the IDs and check them.

    `has_titles` says that the items go into a catalog which has its titles already.
    """
    table = read_item_file(source, options)
    column, warnings = _id_column(ColumnChooser(table, options), log), table.warnings
    title = options.title_column and table.named(options.title_column, "--title-column")
    if not title and ranked("title", table.columns)[:1] == [column] and not rank("title", column):
        title = column  # Titles that serve as IDs are titles still.
    _give_variants_text(table, column, title)
    ids = read_ids(table, column)

    drops = Drops(table)
    drops.drop_broken("malformed ID", ids.malformed, column)
    drops.check(options.max_broken_percent)
    # Shops export extra rows, for a product's other pictures, with no ID. Those aren't broken.
    drops.drop("no ID", ids.codes < 0)
    warnings += [f"Item rows were dropped. {drops.describe(reason)}" for reason in drops.counts]
    if not drops.kept.any():
        raise InputError(f"{table.name} has no row with an ID in {quoted(column)}. Pass {ID_FLAG}.")

    others = table.frame.drop(LINE, FAULT, *([] if column == title else [column]))
    others = others.drop(name for name in others.columns if _is_saved_index(table, name))
    others.columns = unique_names(["item_id", *others.columns])[1:]
    frame = pl.DataFrame([ids.cells().cast(str).alias("item_id"), *others]).filter(drops.kept)
    if frame["item_id"].is_duplicated().any():
        frame = _one_row_each(frame, [] if table.lists else warnings)  # Variants may differ.
    items = item_table(frame, options, title)
    warnings += items.warnings
    is_untitled = not (has_titles or items.title_column or ranked("title", table.names))
    if items.text_columns and is_untitled:
        warnings.append(
            f"No column of {table.name} has a usual name for a title, so items are shown by their "
            f"IDs. Pass --title-column with one of {listed(items.text_columns)}."
        )
    if log is not None:
        warnings += _mismatch_warnings(log, frame["item_id"], table.name)
    return replace(items, warnings=tuple(warnings), id_column=column)


def _id_column(columns: ColumnChooser, log: EventLog | None) -> str:
    """The column whose values are the log's items. Where several are, or none, names decide."""
    table, options = columns.table, columns.options
    columns.by_flag("item id", options.items_id_column)
    in_log = options.item_column or options.found_item_column or ""
    in_log = (log and log.report.columns["item"]) or in_log
    same = [name for name in columns.free if key(name) == key(in_log) and table.has_header]
    named = same + ranked("item id", columns.free)
    shares = {}
    for name in columns.free if log else ():
        cells = table.text(name).str.strip_suffix(".0")
        is_key = cells.n_unique() > len(cells) / 2 and not has_role(name, "price", "measure")
        if log and (name in named or is_key):
            shares[name] = int(log.item_ids.is_in(cells.implode()).sum()) / len(log.item_ids)
    # A row number holds every small ID, so a column need only match about as well as the best.
    enough = max(0.5, GOOD_MATCH * max(shares.values(), default=0))
    joining = [name for name in shares if shares[name] > (0.5 if name in same else enough)]
    joining = joining or same or [name for name in named if shares.get(name)]
    if not table.has_header and not columns.chosen:
        return columns.take("item id", (joining or columns.free)[0], "by its position")

    def judge(name: str) -> Evidence:
        """Titles serve as IDs only where they come first and no ID column was meant."""
        leads = [name] == columns.free[:1] == ranked("item id", table.names)[:1]
        is_vague = rank("item id", name) >= VAGUE_FROM["item id"]
        is_likely = (leads or not is_vague or name in joining) and not _is_saved_index(table, name)
        return Evidence.NONE if is_likely or joining == [name] else Evidence.AGAINST

    if column := columns.choose("item id", judge, joining or None, same):
        return column
    raise columns.missing("item id")


def _give_variants_text(table: RawTable, id_column: str, title: str | None) -> None:
    """Shops write a product's text on only one of its rows."""
    groups = [name for name in ranked("product", table.columns) if name != id_column]
    others = [name for name in table.columns if name not in (id_column, *groups)]
    texts = [n for n in others if n == title or key(n) == "type" or has_role(n, *TEXT_ROLES)]
    for group in groups:
        product = table.text(group)
        if key(group).startswith("parent"):  # The product has a row of its own, with no parent.
            product = product.replace("0", None).fill_null(table.text(id_column))
        product = product.str.normalize("NFKC").str.to_lowercase()
        own = cs.by_name(texts)
        first = pl.when(product.is_not_null()).then(own.drop_nulls().first().over(product))
        table.frame = table.frame.with_columns(own.fill_null(first))


def _is_saved_index(table: RawTable, name: str) -> bool:
    """A saved row number, or the empty column that a trailing separator makes."""
    return has_role(name, "row number") and table.text(name).str.contains(r"^\d+$").all()


def _one_row_each(frame: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    ids = frame.unique(maintain_order=True)["item_id"]
    if len(differing := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
        warnings.append(
            f"The item file has differing rows for {counted(len(differing), 'ID')}: "
            f"{listed(differing, 3)}. Each column takes its first value."
        )
    return frame.group_by("item_id", maintain_order=True).agg(pl.all().drop_nulls().first())


def _mismatch_warnings(log: EventLog, ids: pl.Series, name: str) -> list[str]:
    absent = log.item_ids.filter(~log.item_ids.is_in(ids.implode()))
    known = len(log.item_ids) - len(absent)
    if known >= GOOD_MATCH * len(log.item_ids):
        return []
    spare = ids.filter(~ids.is_in(log.item_ids.implode()))
    message = (
        f"Only {known:,} of the log's {counted(len(log.item_ids), 'item')} are in {name}. "
        f"The log has {listed(absent.head(3))}"
    )
    message += f"; the item file has {listed(spare.head(3))}." if len(spare) else "."
    unpadded = absent.str.strip_chars_start("0").is_in(spare.str.strip_chars_start("0").implode())
    if unpadded.any():
        return [f"{message} One of the files has lost its leading zeros: export its IDs as text."]
    return [f"{message} Check that both use the same IDs, or pass --item-column or {ID_FLAG}."]
