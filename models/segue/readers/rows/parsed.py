"""A log's rows once parsed, as one frame, and the `EventLog` that they make.

The frame has `user_id`, `item_id`, `timestamp`, `event_type`, `is_guest`, `stance` and `context`.
A column that the log has nothing for is of type Null.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from segue.data.context import context_value
from segue.data.event_log import EventLog, ItemTable
from segue.data.ratings import LOW_RATING_TYPE
from segue.data.read_report import Report, whole_if_possible
from segue.readers.cells.ids import Coded
from segue.readers.cells.numbers import read_numbers
from segue.readers.formats.header import LINE
from segue.readers.rows.choosing import ColumnChooser
from segue.readers.rows.interest import LIKE, NOT_LIKED, LogRows
from segue.readers.rows.titles import titles_in_log
from segue.readers.wording import quoted

EVENT = ("user_id", "item_id", "timestamp", "event_type")
SAMPLE_ROWS = 5
TIES_SAMPLE = 100_000


class ParsedLog(NamedTuple):
    name: str
    rows: pl.DataFrame
    """The events and the dislikes, in order."""
    titles: ItemTable | None
    report: Report


def parse(columns: ColumnChooser) -> ParsedLog:
    """One source's log. Its report still lacks the figures that `recounted` gives."""
    read, table = LogRows(columns), columns.table
    users, types, times, drops = read.users, read.types, read.times, read.drops
    rows = pl.select(
        user_id=users.cells(),
        item_id=read.items.cells(),
        timestamp=times.seconds if times else None,
        event_type=types.cells() if types else None,
        is_guest=users.where(users.values.is_in(read.guest_ids.implode())),
        stance=read.stances,
        context=_context(columns),
    ).with_row_index("row")
    ordered = _in_order(rows.filter(drops.kept | (read.stances < 0)), columns)
    why = (
        "they repeat another row's user, item, time and type. If they are separate events, "
        "pass --time-column with a finer time."
    )
    repeated = _duplicates(ordered.filter(pl.col("stance") >= 0), columns).implode()
    drops.drop("duplicate", rows["row"].is_in(repeated), why)
    titles = titles_in_log(columns, rows["row", "item_id"].filter(drops.kept))
    sample = rows.select(EVENT)[np.flatnonzero(drops.kept)[:SAMPLE_ROWS]].to_dicts()
    type_names = filter(None, types.values if types else ())
    report = Report(
        rows=len(table.frame),
        files=len(table.parts),
        format=table.parts[0].format,
        columns={**dict.fromkeys(("user", "item", "time", "type")), **columns.chosen},
        column_reasons=columns.reasons,
        dropped=drops.counts,
        dropped_examples=drops.examples,
        event_meanings={name: read.meanings.of(name).value for name in type_names},
        sample=[
            row | {"timestamp": times and whole_if_possible(row["timestamp"])} for row in sample
        ],
        rating_scale=read.rating_scale,
        notes=tuple(dict.fromkeys(note for part in table.parts for note in part.notes)),
        warnings=(*drops.warnings(), *table.warnings),
    )
    usable = ordered.filter(~pl.col("row").is_in(repeated))
    return ParsedLog(table.name, usable, titles, report)


def _context(columns: ColumnChooser) -> pl.Series | None:
    table, context = columns.table, {}
    for name in columns.options.context_columns:
        context[name] = pl.Series(dtype=pl.Categorical).clear(len(table.frame))
        if (column := table.named(name, "--context-columns")) and column in table.columns:
            coded = Coded.of(table.text(column))
            values = pl.Series([*map(context_value, coded.values), None], dtype=pl.Categorical)
            context[name] = values.gather(coded.codes)
    return pl.DataFrame(context).to_struct() if context else None


def _in_order(rows: pl.DataFrame, columns: ColumnChooser) -> pl.DataFrame:
    """By user and time, then by any sequence number within its session or order, then by `row`."""
    table, chosen = columns.table, columns.chosen
    keys = [pl.col("user_id"), *([pl.col("timestamp")] if "time" in chosen else [])]
    if "sequence" in chosen and "time" in chosen:
        groups = [table.text(chosen[role]) for role in ("session", "order") if role in chosen]
        keys += [pl.col("row").min().over(group[rows["row"]]) for group in groups[:1]]
        keys.append(pl.lit(read_numbers(table.text(chosen["sequence"]))[rows["row"]]))
    return rows.sort(keys, maintain_order=True)


def _duplicates(events: pl.DataFrame, columns: ColumnChooser) -> pl.Series:
    """Of sorted events, the rows equal to another in session, order and sequence as well."""
    user, time = pl.col("user_id").to_physical(), pl.col("timestamp").cast(pl.Float64)
    follows = ((user == user.shift()) & (time == time.shift())).fill_null(False)
    tied = events.with_columns(tie=(~follows).cum_sum()).filter(follows | follows.shift(-1))
    if "sequence" not in columns.chosen and len(tied) > len(events) / 2:
        _warn_of_ties(tied.head(TIES_SAMPLE), len(tied) / len(events), columns)
    roles = [role for role in ("session", "order", "sequence") if role in columns.chosen]
    pairs = tied["tie"].cast(pl.Int64) * 2**31 + tied["item_id"].to_physical()
    equal = tied.filter(pairs.is_duplicated())  # A quick pass that leaves few rows to compare.
    details = {role: columns.table.frame[columns.chosen[role]][equal["row"]] for role in roles}
    same = pl.struct("tie", "item_id", "event_type", *roles)
    return equal.with_columns(**details).filter(~same.is_first_distinct())["row"]


def _warn_of_ties(tied: pl.DataFrame, share: float, columns: ColumnChooser) -> None:
    """The lines of one order, or the items of one record, are meant to share a time."""
    unexplained = follows = tied["tie"].diff() == 0
    for name in filter(None, (LINE, columns.chosen.get("order"))):
        cells = columns.table.frame[name][tied["row"]]
        unexplained &= (cells != cells.shift()).fill_null(True)
    if unexplained.sum() > follows.sum() / 2:
        columns.table.warnings.append(
            f"{share:.0%} of events share their time in {quoted(columns.chosen['time'])} with "
            "another by the same user, and nothing orders them but their place in the file. "
            "Pass --time-column if there is a finer time."
        )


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
    kind = pl.when(stance == NOT_LIKED).then(pl.lit(LOW_RATING_TYPE))
    return rows.select(
        pl.col("user_id", "item_id").cast(pl.String),
        time.fill_null(np.nan),
        event_type=kind.otherwise(pl.col("event_type").cast(pl.String)),
    ).unique(maintain_order=True)
