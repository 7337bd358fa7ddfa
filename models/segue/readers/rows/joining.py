"""Several logs as one. Each has its own columns, so a flag may be meant for only some of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from segue.data.event_log import ItemTable
from segue.data.read_report import Report
from segue.errors import InputError
from segue.readers.names import ranked
from segue.readers.options import ReadOptions
from segue.readers.rows.drops import NOTABLE_SHARE
from segue.readers.rows.parsed import EVENT
from segue.readers.sources.table import RawTable
from segue.readers.summary import column_list

COLUMN_OPTIONS = ("user_column", "item_column", "time_column", "type_column", "rating_column")
_EXPORT_COLUMNS = {"user_id", "item_id", "timestamp", "event_type", "request_id", "received_at"}
"""The columns by which the events that `segue export` writes are known."""


class ParsedLog(NamedTuple):
    name: str
    rows: pl.DataFrame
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
    names = [log.name for log in logs]
    undated = [log.name for log in logs if log.rows["timestamp"].dtype == pl.Null]
    if 0 < len(undated) < len(logs):
        raise InputError(
            f"{undated[0]} has no times, so its events can't be put in order with the other "
            "logs'. Pass --time-column, or leave it out."
        )
    as_text = pl.selectors.enum().cast(pl.String)
    parts = [log.rows.with_columns(as_text, log=number) for number, log in enumerate(logs)]
    rows = everything = pl.concat(parts, how="vertical_relaxed")
    # One log's session 7 is not another's user 7.
    user = pl.col("user_id")
    clashes = pl.col("is_guest") & user.is_in(user.filter(~pl.col("is_guest")).unique().implode())
    rows = rows.with_columns(user_id=pl.when(clashes).then("session:" + user).otherwise(user))
    has_types = [part["event_type"].dtype != pl.Null for part in parts]
    if not undated:
        is_first = pl.col("log") == pl.col("log").min().over(EVENT if all(has_types) else EVENT[:3])
        rows = rows.filter(is_first | (pl.col("stance") < 0)).sort("timestamp", maintain_order=True)
    rows = rows.with_columns(pl.col("event_type").fill_null("")) if any(has_types) else rows
    report = _joined_report([log.report for log in logs], names, len(everything) - len(rows))
    strangers = [
        f"{name} shares no item with {names[0]}. Check --item-column."
        for name, part in zip(names[1:], parts[1:], strict=True)
        if len(part) and not part["item_id"].is_in(parts[0]["item_id"].implode()).any()
    ]
    return ParsedLog(
        " and ".join(names),
        rows.sort("user_id", maintain_order=True),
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
