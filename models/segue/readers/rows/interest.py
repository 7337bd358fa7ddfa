"""Which rows of a log are events of interest, and why each of the others is not."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from segue.arrays import Array, Floats
from segue.data.event_types import EventMeanings, Meaning
from segue.data.ratings import RatingMeanings, Scale, find_scale, highest_low_rating
from segue.errors import InputError
from segue.readers.cells.ids import Coded
from segue.readers.cells.numbers import MISSING, read_numbers, read_ratings
from segue.readers.cells.times import far_ahead
from segue.readers.names import key, ranked
from segue.readers.options import Condition, ReadOptions
from segue.readers.rows.choosing import ColumnChooser
from segue.readers.rows.drops import Drops
from segue.readers.rows.parsed import DISLIKE, LIKE, LOW_RATING
from segue.readers.sources.table import RawTable
from segue.readers.wording import listed, quoted

_NO, _YES = r"0+([.,]0+)?|f(alse)?|no?", r"1([.,]0+)?|t(rue)?|y(es)?"
_UNDONE = (
    r"(?i)^(wc-|order.|payment.|fully.)?(cancell?(ed)?(.by.*)?|refund(ed)?|return(ed)?|void(ed)?"
    r"|fail(ed|ure)|declined|denied|rejected|expired|chargeback|charged.back|fraud|trash|storniert"
    r"|annul[ée]+|cancelad[oa])$"
)
_KEEP_ALL = "--keep-all keeps them."


class ReadCells(NamedTuple):
    """One entry for each row of the table, usable or not."""

    users: Coded
    items: Coded
    types: Coded | None
    seconds: Floats | None
    stances: Array


def drop_unusable(
    columns: ColumnChooser, rows: ReadCells, options: ReadOptions, warnings: list[str]
) -> tuple[Drops, Scale | None]:
    """Also fills in `rows.stances`, and returns the scale of the log's ratings."""
    table, chosen, types = columns.table, columns.chosen, rows.types
    drops, meanings = Drops(table), EventMeanings.from_options(dict(options))
    if conditions := options.conditions:
        why = f"they don't meet --where {listed(options.where)}."
        drops.drop("where", ~_meeting(table, conditions), why)

    def drop_types(meaning: Meaning, reason: str, effect: str) -> None:
        if types and (names := [name for name in types.values if meanings.of(name) is meaning]):
            why = f"events of type {listed(names)} {effect}. --keep-events keeps a type."
            found = drops.drop(reason, types.where(types.values.is_in(names)), why)
            rows.stances[found] = DISLIKE if meaning is Meaning.DISLIKE else 0

    if types:
        rows.stances[types.where(pl.Series(map(meanings.affirms, types.values)))] = LIKE
    drop_types(Meaning.IGNORED, "ignored event type", "are not interest")
    if "quantity" in chosen and meanings.of("return") is not Meaning.INTEREST:
        why = (
            f"a negative {quoted(chosen['quantity'])} is a return. --keep-events return keeps them."
        )
        drops.drop("return", read_numbers(table.text(chosen["quantity"])) < 0, why)
    if not options.keep_all:
        filtered = [table.find(condition.column) for condition in conditions]
        _drop_by_outcome(drops, columns, [name for name in columns.free if name not in filtered])
    _drop_incomplete(drops, columns, rows)
    drop_types(Meaning.DISLIKE, "dislike", "only keep an item from a user")
    scale = _drop_by_rating(drops, columns, rows, options, warnings) if "rating" in chosen else None
    drops.check(options.max_broken_percent)
    return drops, scale


def _drop_by_outcome(drops: Drops, columns: ColumnChooser, names: list[str]) -> None:
    """A column other than the type may say that an item went unclicked, or an order was undone."""
    table = columns.table
    for name in (clicked := ranked("clicked", names)[:1]) + ranked("shown", names):
        if (cells := table.text(name)).unique().str.contains(f"(?i)^({_NO}|{_YES})$").all():
            unclicked = _NO if name in clicked else _YES
            why = f"{quoted(name)} says that they were only shown. {_KEEP_ALL}"
            drops.drop("not clicked", cells.str.contains(f"(?i)^({unclicked})$"), why, name)
    for name in (statuses := ranked("status", names)) + ranked("undone", names):
        cells = table.text(name)
        if name in statuses:
            is_undone = cells.str.contains(_UNDONE)
        else:  # A date, a reason or a yes. MySQL writes no date as zeros.
            is_undone = ~cells.str.contains(rf"{MISSING}|(?i)^({_NO}|nat|0000-00-00.*)$")
        is_return = (
            is_undone if "return" in key(name) else cells.str.contains("(?i)^(return|expir)")
        )
        if is_return.sum() > len(cells) / 2:  # Loans and rentals are meant to come back.
            is_undone &= ~is_return
        # One line of an order may be returned alone.
        if not re.search(
            "item|line|return" if name in statuses else "item|line|re(turn|fund)", key(name)
        ):
            is_undone = columns.for_whole_orders(is_undone, cells.is_null())
        why = f"their orders were cancelled, failed or were refunded. {_KEEP_ALL}"
        drops.drop("cancelled order", is_undone, why)


def _drop_by_rating(
    drops: Drops,
    columns: ColumnChooser,
    rows: ReadCells,
    options: ReadOptions,
    warnings: list[str],
) -> Scale | None:
    column = columns.chosen["rating"]
    cells = columns.table.text(column)
    ratings = read_ratings(cells)
    if options.min_rating is not None:
        is_unreadable = ratings.is_null() & ~cells.str.contains(MISSING)
        drops.drop_broken("unreadable rating", is_unreadable, column)
    scale = options.rating_scale or find_scale(ratings.filter(drops.kept).drop_nulls().to_numpy())
    meanings = RatingMeanings.from_options(dict(options) | {"rating_scale": scale})
    if scale is None:
        meanings = replace(meanings, keep_all=True)
        warnings.append(
            f"Column {quoted(column)} looks like counts or weights, so its low values were read as "
            "interest. If they are ratings, pass --rating-scale with the lowest and the highest."
        )
    values = ratings.drop_nulls().unique()

    def rated(chosen: Iterable[bool]) -> pl.Series:
        return ratings.is_in(values.filter(list(chosen)).implode()).fill_null(False)

    rows.stances[rated(map(meanings.affirms, values)).to_numpy() & drops.kept] = LIKE
    why = (
        f"a {quoted(column)} up to {highest_low_rating(meanings.scale):g} of {meanings.scale[1]:g} "
        f"means seen but not liked, which only keeps an item from a user. {_KEEP_ALL}"
    )
    is_low = rated(meanings.of(value) is Meaning.DISLIKE for value in values)
    rows.stances[drops.drop("low rating", is_low, why)] = LOW_RATING
    is_below = rated(meanings.of(value) is Meaning.IGNORED for value in values)
    drops.drop("low rating", is_below, "they are rated below --min-rating.")
    return scale


def _drop_incomplete(drops: Drops, columns: ColumnChooser, rows: ReadCells) -> None:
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
        values.setdefault((table.named(column, "--where"), negated), []).append(value)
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
