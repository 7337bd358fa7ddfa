"""A log's rows, parsed into users, items, types and times, and put in order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from segue.arrays import Array, Bools, Floats, Ints
from segue.data.event_log import EventLog
from segue.data.ratings import LOW_RATING_TYPE
from segue.data.read_report import whole_if_possible
from segue.readers.cells.ids import Coded
from segue.readers.cells.numbers import read_numbers
from segue.readers.rows.choosing import ColumnChooser

LOW_RATING, DISLIKE, LIKE = -2, -1, 1
"""A row's stance towards its item. A purchase is a like, and any other interest is 0."""


@dataclass(frozen=True)
class ParsedRows:
    users: Coded
    items: Coded
    types: Coded | None
    seconds: Floats | None
    stances: Array
    guest_ids: pl.Series
    """The users that stand for one session or one order."""
    context: pl.DataFrame | None

    def take(self, rows: Ints) -> "ParsedRows":
        """These rows, which are all usable."""
        return replace(
            self,
            users=self.users.take(rows),
            items=self.items.take(rows),
            types=self.types and self.types.take(rows),
            seconds=None if self.seconds is None else self.seconds[rows],
            stances=self.stances[rows],
            context=None if self.context is None else self.context[rows],
        )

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

    def duplicates(self, tied: Ints, groups: Ints, columns: ColumnChooser) -> Bools:
        """The tied rows that repeat another's item, type, session, order and sequence too."""
        keys = pl.Series("key", groups * len(self.items.values) + self.items.codes[tied])
        if self.types:
            keys = keys * len(self.types.values) + self.types.codes[tied]
        equal = pl.DataFrame({"row": tied, "key": keys}).filter(keys.is_duplicated())
        roles = [role for role in ("session", "order", "sequence") if role in columns.chosen]
        details = {role: columns.table.frame[columns.chosen[role]][equal["row"]] for role in roles}
        repeats = equal.with_columns(**details).filter(
            ~pl.struct("key", *roles).is_first_distinct()
        )
        return np.bincount(repeats["row"].to_numpy(), minlength=len(self.stances)) > 0

    def to_log(self) -> EventLog:
        """The log of these sorted, usable rows."""
        has_dislikes = (self.stances < 0).any()
        events = self.take(np.flatnonzero(self.stances >= 0)) if has_dislikes else self
        return EventLog(
            user_ids=events.users.values.alias("user_id"),
            item_ids=events.items.values.alias("item_id"),
            offsets=np.append(0, np.bincount(events.users.codes).cumsum()),
            items=events.items.codes,
            times=events.seconds,
            types=events.types.codes if events.types else None,
            type_names=tuple(events.types.values) if events.types else (),
            guests=events.users.values.is_in(self.guest_ids.implode()).to_numpy(),
            dislikes=self._standing_dislikes() if has_dislikes else None,
            context=events.context,
        )

    def _standing_dislikes(self) -> pl.DataFrame:
        """The dislikes that no later purchase or like of the item undid."""
        rows = np.flatnonzero(self.stances)
        stance = pl.lit(pl.Series(self.stances[rows]))
        frame = self.to_frame(rows).with_columns(
            event_type=pl.when(stance == LOW_RATING)
            .then(pl.lit(LOW_RATING_TYPE))
            .otherwise("event_type"),
            when=rows if self.seconds is None else self.seconds[rows],
            stance=stance,
        )
        last_like = pl.when(stance=LIKE).then("when").max().over("user_id", "item_id")
        standing = frame.filter(pl.col("stance") < 0, (pl.col("when") >= last_like).fill_null(True))
        return standing.drop("when", "stance").unique(maintain_order=True)

    def to_frame(self, rows: Ints) -> pl.DataFrame:
        return pl.DataFrame({"user_id": self.users.values[self.users.codes[rows]]}).with_columns(
            item_id=self.items.values[self.items.codes[rows]],
            timestamp=np.nan if self.seconds is None else self.seconds[rows],
            event_type=self.types.values[self.types.codes[rows]]
            if self.types
            else pl.lit(None, pl.String),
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
