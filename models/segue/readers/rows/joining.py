"""Several logs as one. Each has its own columns, so a flag may be meant for only some of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from segue.arrays import owners
from segue.data.event_log import EventLog
from segue.errors import InputError
from segue.readers.cells.ids import Coded
from segue.readers.names import ranked
from segue.readers.options import ReadOptions
from segue.readers.rows.drops import NOTABLE_SHARE
from segue.readers.rows.parsed import ParsedRows
from segue.readers.sources.table import RawTable

COLUMN_OPTIONS = ("user_column", "item_column", "time_column", "type_column", "rating_column")
_EXPORT_COLUMNS = {"user_id", "item_id", "timestamp", "event_type", "request_id", "received_at"}
"""The columns by which the events that `segue export` writes are known."""


def options_for(table: RawTable, tables: Sequence[RawTable], options: ReadOptions) -> ReadOptions:
    """`options`, without those that need a column which only the other logs have."""
    is_export = set(table.names) >= _EXPORT_COLUMNS

    def is_for_others(has: Callable[[RawTable], object]) -> bool:
        return not has(table) and (is_export or any(map(has, tables)))

    def has_column(name: str) -> Callable[[RawTable], object]:
        return partial(RawTable.find, name=name)

    def has_role(role: str) -> Callable[[RawTable], object]:
        flag = getattr(options, f"{role}_column")
        return lambda other: (flag and other.find(flag)) or ranked(role, other.columns)

    changes: dict[str, object] = {
        option: None
        for option in COLUMN_OPTIONS
        if (name := getattr(options, option)) and (is_export or is_for_others(has_column(name)))
    }
    changes["where"] = tuple(
        f"{column}{'!' * negated}={value}"
        for column, negated, value in options.conditions
        if not is_for_others(has_column(column))
    )
    if is_for_others(has_role("rating")):
        changes["min_rating"] = None
    if is_for_others(has_role("type")):
        changes["ignore_events"] = ()
    changes["context_is_optional"] = options.context_is_optional or all(
        table.find(name) or is_for_others(has_column(name)) for name in options.context_columns
    )
    if is_export:
        changes["time_column"] = "timestamp"
    return options.model_copy(update=changes)


def join_logs(logs: Sequence[EventLog], names: Sequence[str]) -> EventLog:
    """An event that several logs hold counts once. `names` are the logs' sources."""
    undated = [name for log, name in zip(logs, names, strict=True) if log.times is None]
    if 0 < len(undated) < len(logs):
        raise InputError(
            f"{undated[0]} has no times, so its events can't be put in order with the other "
            "logs'. Pass --time-column, or leave it out."
        )
    people = pl.concat([log.without_guests().user_ids for log in logs])
    frames = [_as_frame(log, people).with_columns(log=number) for number, log in enumerate(logs)]
    events = pl.concat(frames)
    before = len(events)
    has_types = [log.types is not None for log in logs]
    if not undated:
        same = ["user", "item", "time", *(["type"] if all(has_types) else [])]
        events = events.filter(pl.col("log") == pl.col("log").min().over(same))
    rows = ParsedRows(
        Coded.of(events["user"]),
        Coded.of(events["item"]),
        Coded.of(events["type"]) if any(has_types) else None,
        None if undated else events["time"].to_numpy(),
        events.filter("is_guest")["user"].unique(),
        None if logs[0].context is None else events["context"].struct.unnest(),
    )

    reports = [log.report for log in logs]
    overlap = before - len(events)
    dropped = sum(
        (Counter(report.dropped) for report in reports), Counter({"in two logs": overlap})
    )
    warnings = [
        f"{name}: {message}"
        for name, report in zip(names, reports, strict=True)
        for message in report.warnings
    ]
    if overlap > NOTABLE_SHARE * before:
        warnings.append(
            f"{overlap:,} of {before:,} events are in more than one log, and count once."
        )
    for name, log in zip(names[1:], logs[1:], strict=True):
        if len(log.items) and not log.item_ids.is_in(logs[0].item_ids.implode()).any():
            warnings.append(f"{name} shares no item with {names[0]}. Check --item-column.")
    notes = [
        f"{name}: "
        + ", ".join(f'{role} "{column}"' for role, column in report.columns.items() if column)
        + "."
        for name, report in zip(names[1:], reports[1:], strict=True)
    ]
    report = replace(
        reports[0],
        rows=sum(report.rows for report in reports),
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
    dislikes = [log.dislikes for log in logs if log.dislikes is not None]
    return replace(
        rows.to_log(rows.in_order(np.arange(len(events)))),
        titles=next((log.titles for log in logs if log.titles), None),
        dislikes=pl.concat(dislikes).unique(maintain_order=True) if dislikes else None,
        report=report,
    )


def _as_frame(log: EventLog, people: pl.Series) -> pl.DataFrame:
    """A log's events. One log's session 7 is kept apart from user 7 among `people`."""
    assert log.guests is not None
    clashes = log.user_ids.is_in(people.implode()) & pl.Series(log.guests)
    user_ids = ("session:" + log.user_ids).zip_with(clashes, log.user_ids)
    users = owners(np.diff(log.offsets))
    return pl.DataFrame({"user": user_ids.gather(users)}).with_columns(
        item=log.item_ids.gather(log.items),
        time=pl.lit(None, pl.Float64) if log.times is None else pl.Series(log.times),
        type=pl.lit("")
        if log.types is None
        else pl.Series(log.type_names, dtype=pl.String).gather(log.types),
        is_guest=pl.Series(log.guests[users]),
        context=None if log.context is None else log.context.to_struct(),
    )
