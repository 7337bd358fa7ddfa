"""Which of a table's columns is the user, the item, the time and so on, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from segue.errors import InputError
from segue.readers.cells.times import read_times, spread_sample
from segue.readers.names import (
    EVENT_WORDS,
    WHO,
    are_alike,
    key,
    last_step,
    rank,
    ranked,
)
from segue.readers.options import ReadOptions
from segue.readers.sources.table import RawTable
from segue.readers.wording import listed, quoted

FALLBACKS = ("email", "alias", "visitor", "device", "session", "order")
"""What identifies a row with no user, from the longest-lived identity to the shortest.

An alias is a second user ID, such as `client_id` beside `user_id`.
"""

_REQUIRED = ("user", "item", "item id", "time")
_YEAR_1980 = 315_532_800
_CLEARLY_A_TIME = r"\d[-/.]\d\d?[-/.]\d|^1[0-8]\d{8}(\d{3})?$"


@dataclass
class ColumnChooser:
    """Chooses columns one role at a time, and keeps each choice with its reason."""

    table: RawTable
    chosen: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    reserved: Sequence[str | None] = ()
    """Columns that take no role unless a flag gives them one."""

    @property
    def free(self) -> list[str]:
        taken = {*self.chosen.values(), *self.reserved}
        return [name for name in self.table.columns if name not in taken]

    def take(self, role: str, column: str, reason: str, merged: Sequence[str] = ()) -> str:
        """`merged` are other columns that were folded into this one."""
        # A part without the column would lose all its rows, or their order, without a word.
        for part in self.table.parts:
            if role in _REQUIRED and {column, *merged}.isdisjoint(part.names):
                has_identity = any(ranked(other, part.names) for other in WHO)
                if role == "user" and has_identity and part.format == "JSON":
                    continue
                raise InputError(
                    f"{part.name} has no column {quoted(column)}, which other parts have. "
                    "Name only the parts of one table, with a glob such as 'events-*.csv'. "
                    "Logs with different columns go in as separate arguments."
                )
        self.chosen[role] = column
        self.reasons[role] = reason + (f", with {listed(merged)}" if merged else "")
        return column

    def by_flag(self, role: str, flag: str, given: str | None) -> None:
        if given is None or (given.casefold() == "none" and role in ("time", "type", "rating")):
            return
        column = named_column(self.table, given, flag)
        if column not in self.free:
            fault = "already has another use" if column in self.table.columns else "is empty"
            raise InputError(
                f"{self.table.name}: column {quoted(given)} {fault}. Give {flag} another."
            )
        same_field = [name for name in self.free if last_step(name) == last_step(column)]
        self.take(role, column, f"named by {flag}", self._merge(column, same_field))

    def by_name(self, role: str, flag: str | None) -> str | None:
        """The column with the surest name. Where there is a flag, equally sure ones must agree."""
        if role in self.chosen:
            return self.chosen[role]
        candidates = [name for name in ranked(role, self.free) if self._cells_fit(role, name)]
        if not candidates:
            return None
        best, *others = candidates
        merged = self._merge(best, [name for name in others if are_alike(role, best, name)])
        others = [name for name in others if name not in merged]
        for other in others:
            if flag and rank(role, other) == rank(role, best):
                raise InputError(
                    f"{self.table.name}: {quoted(best)} and {quoted(other)} could both be the "
                    f"{role}, and they differ. Pass {flag} to choose."
                )
        reason = "by its name" + (f", over {listed(others)}" if others else "")
        return self.take(role, best, reason, merged)

    def _merge(self, column: str, others: list[str]) -> list[str]:
        """Fold into a column those of `others` that never contradict it, and return their names."""
        merged = []
        for other in others:
            if other == column:
                continue
            cells, more = self.table.text(column), self.table.text(other)
            if not (cells != more).any():
                frame = self.table.frame.drop(other)
                if cells.null_count():
                    frame = frame.with_columns(cells.fill_null(more))
                self.table = replace(self.table, frame=frame)
                merged.append(other)
        return merged

    def missing(self, role: str, flag: str, needed_by: str = "") -> InputError:
        filled = self.table.columns
        unfilled = [name for name in self.table.names if name not in filled]
        if empty := ranked(role, unfilled):
            fault = f"column {quoted(empty[0])} is empty"
        else:
            fault = f"no column has a usual name for the {role}"
        fault += f", which {needed_by} needs" if needed_by else ""
        return InputError(
            f"{self.table.name}: {fault}. Pass {flag} with one of {listed(self.table.names, 30)}."
        )

    def _cells_fit(self, role: str, name: str) -> bool:
        """A vague name, such as "type" or "name", counts only if the cells bear it out."""
        if role == "type" and rank(role, name) not in range(4):
            cells = spread_sample(self.table.text(name))
            return cells.str.contains(EVENT_WORDS).any() and cells.n_unique() <= 50
        if role == "order" and last_step(name) == "name":
            is_numbered = spread_sample(self.table.text(name)).str.contains(
                r"^#?[A-Z-]{0,6}\d{3,}\S*$"
            )
            return "." not in name and is_numbered.all()
        return True


def named_column(table: RawTable, given: str, flag: str) -> str:
    if (column := table.find(given)) is None:
        raise InputError(
            f"{table.name} has no column {quoted(given)}. "
            f"Give {flag} one of {listed(table.names, 30)}."
        )
    return column


def choose_log_columns(table: RawTable, options: ReadOptions) -> ColumnChooser:
    """Every role but the time, which `choose_time` finds by reading the cells."""
    columns = ColumnChooser(table)
    for role in ("user", "item", "time", "type", "rating"):
        columns.by_flag(role, f"--{role}-column", getattr(options, f"{role}_column"))
    columns.reserved = [table.find(name) for name in options.context_columns]
    if not table.has_header:
        _by_position(columns, options)
    if not columns.by_name("item", "--item-column"):
        raise columns.missing("item", "--item-column")
    _choose_identities(columns)
    columns.by_name("sequence", None)
    if options.type_column is None:
        columns.by_name("type", "--type-column")
    if options.rating_column is None:
        columns.by_name("rating", "--rating-column")
    columns.by_name("quantity", None)
    if options.ignore_events and "type" not in columns.chosen:
        raise columns.missing("type", "--type-column", "--ignore-events")
    if options.min_rating is not None and "rating" not in columns.chosen:
        raise columns.missing("rating", "--rating-column", "--min-rating")
    return columns


def _choose_identities(columns: ColumnChooser) -> None:
    columns.by_name("user", "--user-column")
    for role in FALLBACKS[2:]:
        columns.by_name(role, None)
    table, chosen = columns.table, columns.chosen
    # Many people share a name, so only another ID or an email can stand in for a user.
    for name in ranked("user", columns.free):
        role = "email" if "mail" in key(name) else "alias"
        if role not in chosen and rank("user", name) in range(6):
            columns.take(role, name, "by its name")
    if "device" in chosen and "order" in chosen:
        orders = table.frame[chosen["order"]].filter(table.frame[chosen["device"]].is_not_null())
        if orders.count() > 0.9 * len(orders):  # A device that only takes orders is a till.
            del chosen["device"], columns.reasons["device"]
    if "user" not in chosen:
        # Orders alone are histories only where the log has a user column, and it is empty.
        roles = [*WHO, "order"] if ranked("user", table.names) else WHO
        if not (found := [role for role in roles if role in chosen]):
            raise columns.missing("user", "--user-column")
        columns.take("user", chosen.pop(found[0]), columns.reasons.pop(found[0]))


def is_row_number(cells: pl.Series) -> bool:
    numbers = cells.cast(pl.Int64, strict=False)
    counts_up = not numbers.null_count() and (numbers.diff().drop_nulls() == 1).all()
    return len(cells) > 2 and counts_up


def _by_position(columns: ColumnChooser, options: ReadOptions) -> None:
    """With no header, the order is user, item and rating, and the time is what reads as one."""
    table, reason = columns.table, "by its position"
    for name in reversed(columns.free if options.time_column is None else []):
        # IDs can pass for times, so where IDs belong a column must plainly look like one.
        is_plain = spread_sample(table.text(name)).str.contains(_CLEARLY_A_TIME).all()
        if len(table.columns) > 2 and (is_plain or name not in table.columns[:2]):
            seconds = read_times(table, name, options).seconds
            if seconds.gt(_YEAR_1980).sum() > len(seconds) / 2:
                columns.take("time", name, "by its values")
                break
    free = columns.free
    roles = [role for role in ("user", "item") if role not in columns.chosen]
    if len(free) > len(roles) and is_row_number(table.text(free[0])):
        free = free[1:]
    for role in roles:
        if free:
            columns.take(role, free.pop(0), reason)
    for name in free:
        sample = spread_sample(table.text(name))
        if sample.str.contains(r"^(10|\d)([.,]\d+)?$").all() and "rating" not in columns.chosen:
            columns.take("rating", name, reason)
        elif sample.str.contains(EVENT_WORDS).sum() > len(sample) / 2 and not options.type_column:
            columns.take("type", name, "by its values")
