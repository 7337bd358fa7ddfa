"""Several logs as one. Each has its own columns, so a flag may be meant for only some of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from segue.data.event_log import ItemTable
from segue.data.read_report import Report
from segue.errors import InputError
from segue.readers.cells.ids import Coded
from segue.readers.names import ranked
from segue.readers.options import ReadOptions
from segue.readers.rows.drops import NOTABLE_SHARE
from segue.readers.rows.parsed import ParsedRows
from segue.readers.sources.table import RawTable
from segue.readers.summary import column_list

COLUMN_OPTIONS = ("user_column", "item_column", "time_column", "type_column", "rating_column")
_EXPORT_COLUMNS = {"user_id", "item_id", "timestamp", "event_type", "request_id", "received_at"}
"""The columns by which the events that `segue export` writes are known."""


class ParsedLog(NamedTuple):
    name: str
    rows: ParsedRows
    """The events and the dislikes, in order."""
    titles: ItemTable | None
    report: Report


def options_for(table: RawTable, tables: Sequence[RawTable], options: ReadOptions) -> ReadOptions:
    """`options`, without those that need a column which only the other logs have."""
    is_export = set(table.names) >= _EXPORT_COLUMNS

    def is_for_others(column: str | None, role: str = "") -> bool:
        def has(log: RawTable) -> bool:
            return bool((column and log.find(column)) or (role and ranked(role, log.columns)))

        return not has(table) and (is_export or any(map(has, tables)))

    changes: dict[str, object] = {
        option: None
        for option in COLUMN_OPTIONS
        if is_export or is_for_others(getattr(options, option))
    }
    changes["where"] = tuple(
        f"{column}{'!' * negated}={value}"
        for column, negated, value in options.conditions
        if not is_for_others(column)
    )
    changes["context_is_optional"] = options.context_is_optional or all(
        table.find(name) or is_for_others(name) for name in options.context_columns
    )
    changes |= {"min_rating": None} if is_for_others(options.rating_column, "rating") else {}
    changes |= {"ignore_events": ()} if is_for_others(options.type_column, "type") else {}
    return options.model_copy(update=changes | ({"time_column": "timestamp"} if is_export else {}))


def join_logs(logs: Sequence[ParsedLog]) -> ParsedLog:
    """An event that several logs hold counts once."""
    names, parts = [log.name for log in logs], [log.rows for log in logs]
    undated = [log.name for log in logs if log.rows.seconds is None]
    if 0 < len(undated) < len(logs):
        raise InputError(
            f"{undated[0]} has no times, so its events can't be put in order with the other "
            "logs'. Pass --time-column, or leave it out."
        )
    frame = pl.concat(
        rows.to_frame(np.arange(len(rows.stances))).with_columns(
            is_guest=pl.col("user_id").is_in(rows.guest_ids.implode()),
            stance=rows.stances,
            context=None if rows.context is None else rows.context.to_struct(),
            log=number,
        )
        for number, rows in enumerate(parts)
    )
    # One log's session 7 is not another's user 7.
    user, before = pl.col("user_id"), len(frame)
    clashes = pl.col("is_guest") & user.is_in(user.filter(~pl.col("is_guest")).unique().implode())
    frame = frame.with_columns(user_id=pl.when(clashes).then("session:" + user).otherwise(user))
    has_types = [rows.types is not None for rows in parts]
    if not undated:
        same = ["user_id", "item_id", "timestamp", *(["event_type"] if all(has_types) else [])]
        frame = frame.filter(
            (pl.col("log") == pl.col("log").min().over(same)) | (pl.col("stance") < 0)
        )
    rows = ParsedRows(
        Coded.of(frame["user_id"]),
        Coded.of(frame["item_id"]),
        Coded.of(frame["event_type"].fill_null("")) if any(has_types) else None,
        None if undated else frame["timestamp"].to_numpy(),
        frame["stance"].to_numpy(),
        frame.filter("is_guest")["user_id"].unique(),
        None if parts[0].context is None else frame["context"].struct.unnest(),
    )
    report = _joined_report([log.report for log in logs], names, before - len(frame))
    strangers = [
        f"{log.name} shares no item with {names[0]}. Check --item-column."
        for log in logs[1:]
        if len(log.rows.stances) and set(log.rows.items.values).isdisjoint(parts[0].items.values)
    ]
    return ParsedLog(
        " and ".join(names),
        rows.take(rows.in_order(np.arange(len(frame)))),
        next((log.titles for log in logs if log.titles), None),
        replace(report, warnings=(*report.warnings, *strangers)),
    )


def _joined_report(reports: list[Report], names: list[str], overlap: int) -> Report:
    named, rows = list(zip(names, reports, strict=True)), sum(report.rows for report in reports)
    dropped = sum((Counter(each.dropped) for each in reports), Counter({"in two logs": overlap}))
    warnings = [f"{name}: {message}" for name, report in named for message in report.warnings]
    if overlap > NOTABLE_SHARE * rows:
        warnings.append(f"{overlap:,} of {rows:,} rows are in more than one log, and count once.")
    notes = [f"{name}: {column_list(report)}." for name, report in named[1:]]
    return replace(
        reports[0],
        rows=rows,
        files=sum(report.files for report in reports),
        format=" and ".join(dict.fromkeys(report.format for report in reports)),
        dropped=dict(dropped),
        dropped_examples={
            reason: [line for report in reports for line in report.dropped_examples.get(reason, ())]
            for reason in dropped
        },
        event_meanings={k: v for report in reports for k, v in report.event_meanings.items()},
        rating_scale=next(filter(None, (report.rating_scale for report in reports)), None),
        notes=(*(note for report in reports for note in report.notes), *notes),
        warnings=tuple(warnings),
    )
