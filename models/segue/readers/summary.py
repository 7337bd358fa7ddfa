"""How a log and its items were read, in a few lines."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from segue.readers.wording import counted, listed, quoted

if TYPE_CHECKING:
    from segue.data.event_log import EventLog, ItemTable
    from segue.data.read_report import Report


def summary_lines(log: "EventLog", items: "ItemTable | None") -> Iterator[str]:
    report = log.report
    yield totals(report)
    yield f"Columns: {column_list(report)}"
    if report.dropped:
        reasons = (f"{reason} {count:,}" for reason, count in report.dropped.items())
        yield f"Dropped: {', '.join(reasons)}"
    if items:
        text = listed(items.text_columns) or "no column"
        yield f"Item text: {counted(len(items.frame), 'item')}, described by {text}"


def column_list(report: "Report") -> str:
    return ", ".join(f"{role} {quoted(name)}" for role, name in report.columns.items() if name)


def all_warnings(log: "EventLog", items: "ItemTable | None") -> tuple[str, ...]:
    return log.report.warnings + (items.warnings if items else ())


def totals(report: "Report") -> str:
    span = "in row order"
    if report.first_timestamp is not None:
        span = f"from {date(report.first_timestamp)} to {date(report.last_timestamp)}"
    guests = f" ({report.guests:,} of them a guest's session or order)" if report.guests else ""
    return (
        f"{counted(report.rows, 'row')}: {counted(report.events, 'event')}, "
        f"{counted(report.users, 'user')}{guests}, {counted(report.items, 'item')}, {span}"
    )


def date(seconds: float | None) -> str:
    if seconds is None:
        return ""
    # Unlike fromtimestamp, this also works before 1970 on Windows.
    return f"{datetime(1970, 1, 1) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S} UTC"
