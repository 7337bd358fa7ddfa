"""A log's rows, parsed into users, items, types and times, and put in order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from segue.arrays import Array, Bools, Floats, Ints
from segue.data.event_log import EventLog
from segue.data.read_report import whole_if_possible
from segue.readers.cells.ids import Coded
from segue.readers.cells.numbers import read_numbers
from segue.readers.rows.columns import ColumnChooser


@dataclass(frozen=True)
class ParsedRows:
    """One entry for each row of the table, usable or not."""

    users: Coded
    items: Coded
    types: Coded | None
    seconds: Floats | None
    guest_ids: pl.Series
    """The users that stand for one session or one order."""
    context: pl.DataFrame | None = None

    def in_order(self, rows: Ints, tie_breaks: pl.DataFrame | None = None) -> Ints:
        """`rows` by user and time, then by the columns of `tie_breaks`, then as they came."""
        keys = pl.DataFrame({"row": rows, "user": self.users.codes[rows]})
        if self.seconds is not None:
            keys = keys.with_columns(time=self.seconds[rows])
        if tie_breaks is not None:
            keys = keys.hstack(tie_breaks[rows])
        return keys.sort(keys.columns[1:], maintain_order=True)["row"].to_numpy()

    def ties(self, rows: Ints) -> tuple[Ints, Ints]:
        """Of sorted `rows`, those that share a user and time with another, and their groups."""
        if self.seconds is None:
            return rows[:0], rows[:0]
        same = (np.diff(self.users.codes[rows]) == 0) & (np.diff(self.seconds[rows]) == 0)
        follows = np.append(False, same)
        tied = follows | np.append(same, False)
        return rows[tied], (~follows[tied]).cumsum()

    def equal_rows(self, tied: Ints, groups: Ints) -> pl.DataFrame:
        """The tied rows that also share an item and type: each `row`, and the `key` they share."""
        keys: Array = groups * len(self.items.values) + self.items.codes[tied]
        if self.types:
            keys = keys * len(self.types.values) + self.types.codes[tied]
        order = keys.argsort(kind="stable")
        same = np.flatnonzero(np.diff(keys[order]) == 0)
        equal = order[np.union1d(same, same + 1)]
        return pl.DataFrame({"row": tied[equal], "key": keys[equal]})

    def to_log(self, rows: Ints) -> EventLog:
        """The log of these sorted, usable rows."""
        users, items = self.users.take(rows), self.items.take(rows)
        types = self.types.take(rows) if self.types else None
        return EventLog(
            user_ids=users.values.alias("user_id"),
            item_ids=items.values.alias("item_id"),
            offsets=np.append(0, np.bincount(users.codes).cumsum()),
            items=items.codes,
            times=None if self.seconds is None else self.seconds[rows],
            types=types.codes if types else None,
            type_names=tuple(types.values) if types else (),
            guests=users.values.is_in(self.guest_ids.implode()).to_numpy(),
            context=None if self.context is None else self.context[rows],
        )

    def to_frame(self, rows: Ints) -> pl.DataFrame:
        unknown = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
        types = self.types
        return pl.DataFrame(
            {
                "user_id": self.users.values.gather(self.users.codes[rows]),
                "item_id": self.items.values.gather(self.items.codes[rows]),
                "timestamp": np.full(len(rows), np.nan)
                if self.seconds is None
                else self.seconds[rows],
                "event_type": types.values.gather(types.codes[rows]) if types else unknown,
            }
        )

    def sample(self, rows: Ints) -> list[dict[str, Any]]:
        return [
            row
            | {"timestamp": None if self.seconds is None else whole_if_possible(row["timestamp"])}
            for row in self.to_frame(rows).to_dicts()
        ]


def tie_breaks(columns: ColumnChooser) -> pl.DataFrame | None:
    """What orders a user's events at one time: a sequence number, within its session or order."""
    table, chosen = columns.table, columns.chosen
    if "sequence" not in chosen or "time" not in chosen:
        return None
    keys = pl.DataFrame({"step": read_numbers(table.text(chosen["sequence"]))}).with_row_index()
    groups = [table.text(chosen[role]) for role in ("session", "order") if role in chosen]
    first_row = pl.col("index").min()
    return keys.select(first_row.over(groups[0]) if groups else first_row, "step")


def duplicates(equal: pl.DataFrame, columns: ColumnChooser) -> Bools:
    """The `equal_rows` that repeat an earlier one in their session, order and sequence too."""
    table, chosen = columns.table, columns.chosen
    roles = [role for role in ("session", "order", "sequence") if role in chosen]
    details = {role: table.frame[chosen[role]].gather(equal["row"]) for role in roles}
    repeats = equal.with_columns(**details).filter(~pl.struct("key", *roles).is_first_distinct())
    found = np.zeros(len(table.frame), bool)
    found[repeats["row"].to_numpy()] = True
    return found
