"""Which rows of a log are events of interest, and why each of the others is not."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from segue.data.event_types import EventMeanings, Meaning, event_type_name
from segue.data.ratings import RatingMeanings, Scale, find_scale, highest_low_rating
from segue.readers.cells.ids import Coded, read_ids
from segue.readers.cells.numbers import MISSING, read_numbers, read_ratings
from segue.readers.cells.times import far_ahead
from segue.readers.names import key, ranked
from segue.readers.rows.choosing import ColumnChooser
from segue.readers.rows.drops import Drops
from segue.readers.rows.time_column import choose_time
from segue.readers.rows.users import read_users
from segue.readers.wording import listed, quoted

MOST_EVENT_TYPES = 500
NOT_LIKED, DISLIKE, LIKE = -2, -1, 1
"""A row's stance towards its item. A purchase is a like, and any other interest is 0.

DISLIKE is said by the event's type, and NOT_LIKED by another column, such as a low rating.
"""

_NO, _YES = r"0+([.,]0+)?|f(alse)?|no?", r"1([.,]0+)?|t(rue)?|y(es)?"
_UNDONE = (
    r"(?i)^(wc-|order.?|payment.?|fully.?)?(cancel(lation)?|refund|return|void|failure|chargeback"
    r"|(cancell?ed|refunded|returned|voided|failed|declined|denied|rejected|expired)([\W_].*)?"
    r"|charged.back|fraud|trash|storniert|annul[ée]+|cancelad[oa])$"
)
_KEEP_ALL = "--keep-all keeps them."


class LogRows:
    """The user, item, type, time and stance of every row, with the unusable ones in `drops`."""

    def __init__(self, columns: ColumnChooser) -> None:
        self._columns, self._chosen, self._table = columns, columns.chosen, columns.table
        self._options = options = columns.options
        self.times = choose_time(columns)
        self._seconds = self.times.seconds.to_numpy() if self.times else None
        self.users, self.guest_ids = read_users(columns, self._seconds)
        self.items = read_ids(self._table, self._chosen["item"])
        self.types = self._read_types() if "type" in self._chosen else None
        self.meanings = EventMeanings.from_options(dict(options))
        self.stances = np.zeros(len(self._table.frame), np.int8)
        if types := self.types:
            self.stances[types.where(pl.Series(map(self.meanings.affirms, types.values)))] = LIKE

        self.drops = Drops(self._table)
        filtered = self._drop_by_conditions()
        self._drop_types(Meaning.IGNORED, "ignored event type", "are not interest")
        if (name := self._chosen.get("quantity")) and self.meanings.of("return") != "interest":
            why = f"a negative {quoted(name)} is a return. --keep-events return keeps them."
            self.drops.drop("return", read_numbers(self._table.text(name)) < 0, why)
        outcomes = [] if options.keep_all else [n for n in columns.free if n not in filtered]
        self._drop_undone_orders(outcomes)
        self._drop_incomplete()
        self._drop_types(Meaning.DISLIKE, "dislike", "only keep an item from a user")
        self._drop_by_flags(outcomes)
        self.rating_scale = self._drop_by_rating() if "rating" in self._chosen else None
        self.drops.check(options.max_broken_percent)

    def _read_types(self) -> Coded:
        types = Coded.of(self._table.text(name := self._chosen["type"]).fill_null(""))
        if len(types.values) > MOST_EVENT_TYPES:
            raise self._table.refusal(
                f"column {quoted(name)} has {len(types.values):,} values, over the limit of "
                f"{MOST_EVENT_TYPES} event types. Give --type-column another, or 'none'."
            )
        return types.respelled(pl.Series(map(event_type_name, types.values.str.normalize("NFKC"))))

    def _drop_by_conditions(self) -> list[str]:
        """Keep rows with a given value in each column, and none ruled out. Returns the columns."""
        values: dict[tuple[str, bool], list[str]] = {}
        for name, negated, value in self._options.conditions:
            if column := self._table.named(name, "--where"):
                values.setdefault((column, negated), []).append(value)
        for (column, negated), wanted in values.items():
            if column not in self._table.frame.columns:
                raise self._table.refusal(f"--where can't compare the cells of {quoted(column)}.")
            cells = Coded.of(self._table.text(column).fill_null(""))
            matching = _comparable(cells.values).is_in(_comparable(wanted).implode())
            if not matching.any() and not negated:
                commonest = cells.values[np.argsort(-np.bincount(cells.codes), kind="stable")]
                raise self._table.refusal(
                    f"no row has {listed(wanted)} in {quoted(column)}. "
                    f"Give --where one of {listed(commonest)}."
                )
            why = f"they don't meet --where {listed(self._options.where)}."
            self.drops.drop("where", cells.where(matching == negated), why)
        return [column for column, _ in values]

    def _drop_types(self, meaning: Meaning, reason: str, effect: str) -> None:
        types = self.types
        if types and (names := [own for own in types.values if self.meanings.of(own) is meaning]):
            why = f"events of type {listed(names)} {effect}. --keep-events keeps a type."
            found = self.drops.drop(reason, types.where(types.values.is_in(names)), why)
            self.stances[found] = DISLIKE if meaning is Meaning.DISLIKE else 0

    def _drop_by_flags(self, names: list[str]) -> None:
        """A yes or a no may say that an item was disliked, or was only shown."""
        clicked, disliked = ranked("clicked", names)[:1], ranked("disliked", names)
        for name in disliked + (clicked or ranked("shown", names)):
            cells = self._table.text(name)
            if cells.unique().str.contains(f"(?i)^({_NO}|{_YES})$").all():
                reason = "dislike" if name in disliked else "not clicked"
                rows = cells.str.contains(f"(?i)^({_NO if name in clicked else _YES})$")
                why = f"{quoted(name)} says that they are not interest. {_KEEP_ALL}"
                self.stances[self.drops.drop(reason, rows, why, name)] = NOT_LIKED * (
                    name in disliked
                )

    def _drop_undone_orders(self, names: list[str]) -> None:
        for name in (statuses := ranked("status", names)) + ranked("undone", names):
            cells = self._table.text(name)
            if name in statuses:
                undone = cells.str.contains(_UNDONE) & ~cells.str.contains("(?i)partial")
            else:  # A date, a reason or a yes. MySQL writes no date as zeros.
                undone = ~cells.str.contains(rf"{MISSING}|(?i)^({_NO}|nat|0000-00-00.*)$")
            ended = undone if "return" in key(name) else cells.str.contains("(?i)^(return|expir)")
            if ended.sum() > len(cells) / 2:  # Loans and rentals are meant to come back.
                undone &= ~ended
            if not re.search("item|line|return|refund", key(name)):  # One line may go back alone.
                undone = self._columns.for_whole_orders(undone, cells.is_null())
            why = f"their orders were cancelled, failed or were refunded. {_KEEP_ALL}"
            self.drops.drop("cancelled order", undone, why)

    def _drop_by_rating(self) -> Scale | None:
        column, drops, options = self._chosen["rating"], self.drops, self._options
        ratings = read_ratings(cells := self._table.text(column))
        if options.min_rating is not None:
            is_unreadable = ratings.is_null() & ~cells.str.contains(MISSING)
            drops.drop_broken("unreadable rating", is_unreadable, column)
        scale = options.rating_scale or find_scale(
            ratings.filter(drops.kept).drop_nulls().to_numpy()
        )
        meanings = RatingMeanings.from_options(dict(options) | {"rating_scale": scale})
        if scale is None:
            meanings = replace(meanings, keep_all=True)
            self._table.warnings.append(
                f"Column {quoted(column)} looks like counts or weights, so its low values were "
                "read as interest. If they are ratings, pass --rating-scale LOWEST HIGHEST."
            )
        values = ratings.drop_nulls().unique().to_list()
        liked = ratings.is_in(list(filter(meanings.affirms, values))).fill_null(False)
        self.stances[liked.to_numpy() & drops.kept] = LIKE
        low, below = (
            ratings.is_in([value for value in values if meanings.of(value) is meaning])
            for meaning in (Meaning.DISLIKE, Meaning.IGNORED)
        )
        why = (
            f"a {quoted(column)} up to {highest_low_rating(meanings.scale):g} of "
            f"{meanings.scale[1]:g} means seen but not liked, which only keeps an item from a "
            f"user. {_KEEP_ALL}"
        )
        self.stances[drops.drop("low rating", low, why)] = NOT_LIKED
        drops.drop("low rating", below, "they are rated below --min-rating.")
        return scale

    def _drop_incomplete(self) -> None:
        frame, chosen, types, drops = self._table.frame, self._chosen, self.types, self.drops
        no_user, no_item = self.users.codes < 0, self.items.codes < 0
        no_id = f"they have no ID in {quoted(chosen['item'])}, as is usual for"
        remedy = "Pass --item-column if another column has it."
        if types and no_item.any():
            # Analytics exports mix in page views and log-ins, which are seldom about an item.
            without = np.bincount(types.codes[no_item], minlength=len(types.values))
            seldom = pl.Series(2 * without > np.bincount(types.codes))
            why = f"{no_id} {listed(types.values.filter(seldom), 5)}. {remedy}"
            is_whole = ~no_user | types.where(types.values != "")
            drops.drop("event without items", types.where(seldom) & no_item & is_whole, why)
        # An order's line for a gift card or for postage has a name, but no SKU.
        signs = ranked("title", self._columns.free) + ranked("description", self._columns.free)
        for name in filter(None, [*signs, chosen.get("order")]):
            is_line = no_item & frame[name].is_not_null().to_numpy()
            drops.drop("no SKU", is_line, f"{no_id} gift cards and postage. {remedy}")
        why = (
            f"they have no user in {quoted(chosen['user'])}, and no session or order to stand in. "
            "Pass --user-column if another column names the user."
        )
        drops.drop("no user", no_user & ~no_item, why)
        if (seconds := self._seconds) is not None:
            why = "they have neither a user nor an item. Check --user-column and --item-column."
            drops.drop("no user or item", no_user & ~np.isnan(seconds), why)
        drops.drop_broken("no item", no_item)
        drops.drop_broken("malformed user ID", self.users.malformed)
        drops.drop_broken("malformed item ID", self.items.malformed, chosen["item"])
        if seconds is not None:
            drops.drop_broken(
                "no time", frame[chosen["time"]].is_null() & pl.Series(seconds).is_nan()
            )
            drops.drop_broken("unreadable time", np.isnan(seconds), chosen["time"])
            drops.drop_broken("time far in the future", far_ahead(seconds), chosen["time"])


def _comparable(values: pl.Series | list[str]) -> pl.Series:
    """Case doesn't matter, and a store numbered 3 may have been saved as 3.0."""
    text = pl.Series(values).str.normalize("NFKC").str.to_lowercase()
    return text.str.replace(r"^(-?\d+)\.0+$", "${1}")
