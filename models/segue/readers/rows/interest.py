"""Which rows of a log are events of interest, and why each of the others is not."""

import numpy as np
import polars as pl

from segue.arrays import Bools
from segue.data.event_types import EventMeanings, Meaning
from segue.errors import InputError
from segue.readers.cells.numbers import MISSING, read_numbers
from segue.readers.cells.times import far_ahead
from segue.readers.names import ranked
from segue.readers.options import Condition, ReadOptions
from segue.readers.rows.columns import ColumnChooser, named_column
from segue.readers.rows.drops import Drops
from segue.readers.rows.parsed import ParsedRows
from segue.readers.sources.table import RawTable
from segue.readers.wording import listed, quoted


def drop_unusable(
    columns: ColumnChooser, rows: ParsedRows, options: ReadOptions
) -> tuple[Drops, Bools]:
    """Also returns the rows that were dropped for being dislikes."""
    table, chosen, types = columns.table, columns.chosen, rows.types
    drops, meanings = Drops(table), EventMeanings.from_options(dict(options))
    if conditions := options.conditions:
        why = f"they don't meet --where {listed(options.where)}."
        drops.drop("where", ~_meeting(table, conditions), why)

    def of_meaning(meaning: Meaning) -> tuple[Bools, str]:
        names = [name for name in types.values if meanings.of(name) is meaning] if types else []
        if not types or not names:
            return np.zeros(len(drops.kept), bool), ""
        return types.where(types.values.is_in(names)), listed(names)

    ignored, names = of_meaning(Meaning.IGNORED)
    why = f"events of type {names} are not interest. --keep-events keeps a type."
    drops.drop("ignored event type", ignored, why)
    if "quantity" in chosen and meanings.of("return") is not Meaning.INTEREST:
        why = (
            f"a negative {quoted(chosen['quantity'])} is a return. --keep-events return keeps them."
        )
        drops.drop("return", read_numbers(table.text(chosen["quantity"])) < 0, why)
    _drop_incomplete(drops, columns, rows)
    disliked, names = of_meaning(Meaning.DISLIKE)
    disliked &= drops.kept
    why = f"events of type {names} only keep an item from a user. --keep-events keeps a type."
    drops.drop("dislike", disliked, why)
    if options.min_rating is not None:
        cells = table.text(chosen["rating"])
        ratings = read_numbers(cells)
        is_unreadable = ratings.is_null() & ~cells.str.contains(MISSING)
        drops.drop_broken("unreadable rating", is_unreadable, chosen["rating"])
        why = f"they are rated below --min-rating {options.min_rating:g}."
        drops.drop("low rating", ratings < options.min_rating, why)
    drops.check(options.max_broken_percent)
    return drops, disliked


def _drop_incomplete(drops: Drops, columns: ColumnChooser, rows: ParsedRows) -> None:
    table, chosen, types, seconds = columns.table, columns.chosen, rows.types, rows.seconds
    no_user, no_item = rows.users.codes < 0, rows.items.codes < 0
    no_id = f"they have no ID in {quoted(chosen['item'])}"
    check_item = "Pass --item-column if another column has it."
    if types and no_item.any():
        # Analytics exports mix in page views and log-ins, which are seldom about an item.
        without = np.bincount(types.codes[no_item], minlength=len(types.values))
        seldom = (types.values != "") & pl.Series(2 * without > np.bincount(types.codes))
        why = f"{no_id}, as is usual for {listed(types.values.filter(seldom), 5)}. {check_item}"
        drops.drop("event without items", types.where(seldom) & no_item, why)
    if no_item.any():
        # An order's line for a gift card or for postage has a name, but no SKU.
        named = ranked("title", columns.free) + ranked("description", columns.free)
        if signs := named + [chosen[role] for role in ("order",) if role in chosen]:
            is_line = table.frame.select(pl.any_horizontal(pl.col(signs).is_not_null()))
            why = f"{no_id}, as is usual for gift cards and postage. {check_item}"
            drops.drop("no SKU", no_item & is_line.to_series().to_numpy(), why)
    why = (
        f"they have no user in {quoted(chosen['user'])}, and no session or order to stand in. "
        "Pass --user-column if another column names the user."
    )
    drops.drop("no user", no_user & ~no_item, why)
    if seconds is not None:
        why = "they have neither a user nor an item. Check --user-column and --item-column."
        drops.drop("no user or item", no_user & ~np.isnan(seconds), why)
    drops.drop_broken("no item", no_item)
    drops.drop_broken("malformed user ID", rows.users.malformed)
    drops.drop_broken("malformed item ID", rows.items.malformed, chosen["item"])
    if seconds is not None:
        drops.drop_broken(
            "no time", table.frame[chosen["time"]].is_null() & pl.Series(seconds).is_nan()
        )
        drops.drop_broken("unreadable time", np.isnan(seconds), chosen["time"])
        drops.drop_broken("time far in the future", far_ahead(seconds), chosen["time"])


def _meeting(table: RawTable, conditions: list[Condition]) -> pl.Series:
    """The rows that have one of the values given for each column, and none that is ruled out."""
    values: dict[tuple[str, bool], list[str]] = {}
    for column, negated, value in conditions:
        values.setdefault((named_column(table, column, "--where"), negated), []).append(value)
    meets = pl.repeat(True, len(table.frame), eager=True)
    for (column, negated), wanted in values.items():
        if column not in table.frame.columns:
            raise InputError(f"{table.name}: --where can't compare the cells of {quoted(column)}.")
        cells = table.text(column).fill_null("")
        distinct = cells.unique()
        matching = distinct.filter(_comparable(distinct).is_in(_comparable(wanted).implode()))
        if matching.is_empty() and not negated:
            commonest = cells.alias("value").value_counts(sort=True)["value"]
            raise InputError(
                f"{table.name}: no row has {listed(wanted)} in {quoted(column)}. "
                f"Give --where one of {listed(commonest)}."
            )
        meets &= cells.is_in(matching.implode()) != negated
    return meets


def _comparable(values: pl.Series | list[str]) -> pl.Series:
    """Case doesn't matter, and a store numbered 3 may have been saved as 3.0."""
    text = pl.Series(values).str.normalize("NFKC").str.to_lowercase()
    return text.str.replace(r"^(-?\d+)\.0+$", "${1}")
