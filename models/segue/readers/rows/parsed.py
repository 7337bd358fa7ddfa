"""A log's rows once parsed, as one frame, and the `EventLog` that they make.

The frame has `user_id`, `item_id`, `timestamp`, `event_type`, `is_guest`, `stance` and `context`.
A column that the log has nothing for is of type Null.
"""

import numpy as np
import polars as pl

from segue.data.event_log import EventLog
from segue.data.ratings import LOW_RATING_TYPE
from segue.readers.cells.ids import Coded
from segue.readers.cells.numbers import read_numbers
from segue.readers.rows.choosing import ColumnChooser

LOW_RATING, DISLIKE, LIKE = -2, -1, 1
"""A row's stance towards its item. A purchase is a like, and any other interest is 0."""
EVENT = ("user_id", "item_id", "timestamp", "event_type")


def in_order(rows: pl.DataFrame, columns: ColumnChooser) -> pl.DataFrame:
    """By user and time, then by any sequence number within its session or order, then by `row`."""
    table, chosen = columns.table, columns.chosen
    keys = [pl.col("user_id"), *([pl.col("timestamp")] if "time" in chosen else [])]
    if "sequence" in chosen and "time" in chosen:
        groups = [table.text(chosen[role]) for role in ("session", "order") if role in chosen]
        keys += [pl.col("row").min().over(group[rows["row"]]) for group in groups[:1]]
        keys.append(pl.lit(read_numbers(table.text(chosen["sequence"]))[rows["row"]]))
    return rows.sort(keys, maintain_order=True)


def tied_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Of sorted rows, those that share a user and a time with another. `tie` numbers the groups."""
    user, time = pl.col("user_id").to_physical(), pl.col("timestamp").cast(pl.Float64)
    follows = ((user == user.shift()) & (time == time.shift())).fill_null(False)
    return rows.with_columns(tie=(~follows).cum_sum()).filter(follows | follows.shift(-1))


def duplicates(tied: pl.DataFrame, columns: ColumnChooser) -> pl.Series:
    """The tied rows that repeat another's item, type, session, order and sequence too."""
    roles = [role for role in ("session", "order", "sequence") if role in columns.chosen]
    pairs = tied["tie"].cast(pl.Int64) * 2**31 + tied["item_id"].to_physical()
    equal = tied.filter(pairs.is_duplicated())  # A quick pass that leaves few rows to compare.
    details = {role: columns.table.frame[columns.chosen[role]][equal["row"]] for role in roles}
    same = pl.struct("tie", "item_id", "event_type", *roles)
    return equal.with_columns(**details).filter(~same.is_first_distinct())["row"]


def to_log(rows: pl.DataFrame) -> EventLog:
    """The log of these sorted, usable rows."""
    has_dislikes = (rows["stance"] < 0).any()
    events = rows.filter(pl.col("stance") >= 0) if has_dislikes else rows
    users, items = Coded.of(events["user_id"]), Coded.of(events["item_id"])
    has = {name: dtype != pl.Null for name, dtype in rows.schema.items()}
    types = Coded.of(events["event_type"]) if has["event_type"] else None
    offsets = np.append(0, np.bincount(users.codes).cumsum())
    return EventLog(
        user_ids=users.values,
        item_ids=items.values,
        offsets=offsets,
        items=items.codes,
        times=events["timestamp"].to_numpy(writable=True) if has["timestamp"] else None,
        types=types.codes if types else None,
        type_names=tuple(types.values) if types else (),
        guests=events["is_guest"][offsets[:-1]].to_numpy(),
        dislikes=_standing_dislikes(rows) if has_dislikes else None,
        context=events["context"].struct.unnest() if has["context"] else None,
    )


def _standing_dislikes(rows: pl.DataFrame) -> pl.DataFrame:
    """The dislikes that no later purchase or like of the item undid."""
    stance, time = pl.col("stance"), pl.col("timestamp").cast(pl.Float64)
    when = time.fill_null(pl.col("place"))
    last_like = pl.when(stance == LIKE).then(when).max().over("user_id", "item_id")
    rows = rows.filter(stance != 0).with_row_index("place")
    rows = rows.filter(stance < 0, (when >= last_like).fill_null(True))
    kind = pl.when(stance == LOW_RATING).then(pl.lit(LOW_RATING_TYPE))
    return rows.select(
        pl.col("user_id", "item_id").cast(pl.String),
        time.fill_null(np.nan),
        event_type=kind.otherwise(pl.col("event_type").cast(pl.String)),
    ).unique(maintain_order=True)
