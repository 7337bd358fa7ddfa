"""Several parsed logs as one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from segue.data.read_report import Report
from segue.errors import InputError
from segue.readers.rows.drops import NOTABLE_SHARE
from segue.readers.rows.parsed import EVENT, ParsedLog
from segue.readers.summary import column_list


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
    report = _joined_report(logs, overlap=len(everything) - len(rows))
    titles = next((log.titles for log in logs if log.titles), None)
    return ParsedLog(" and ".join(names), rows.sort("user_id", maintain_order=True), titles, report)


def _joined_report(logs: Sequence[ParsedLog], overlap: int) -> Report:
    reports, (first, *others) = [log.report for log in logs], logs
    rows = sum(report.rows for report in reports)
    dropped = sum((Counter(each.dropped) for each in reports), Counter({"in two logs": overlap}))
    warnings = [f"{log.name}: {message}" for log in logs for message in log.report.warnings]
    if overlap > NOTABLE_SHARE * rows:
        warnings.append(f"{overlap:,} of {rows:,} rows are in more than one log, and count once.")
    known = set(first.rows["item_id"].unique())
    for log in others:
        if len(log.rows) and known.isdisjoint(log.rows["item_id"].unique()):
            warnings.append(f"{log.name} shares no item with {first.name}. Check --item-column.")
    notes = [f"{log.name}: {column_list(log.report)}." for log in others]
    return replace(
        first.report,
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
