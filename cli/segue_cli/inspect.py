"""`segue inspect`: how a log and an item file are read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from segue.readers.options import ReadOptions
from segue.readers.summary import all_warnings, date, totals
from segue.readers.wording import printable
from segue_cli.console import Json, print_json, stdout, warn
from segue_cli.reading import LOG_HELP, with_read_options

if TYPE_CHECKING:
    from segue.data.event_log import EventLog, ItemTable
    from segue.data.read_report import Report

commands = typer.Typer()


@commands.command()
@with_read_options
def inspect(
    source: Annotated[list[str], typer.Argument(metavar="LOG", help=LOG_HELP)],
    items: Annotated[str | None, typer.Option(metavar="FILE", help="The item file.")] = None,
    as_json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show how a log and an item file are read."""
    from segue.readers.events import read_log_and_items

    log, table = read_log_and_items(source, items, reading)
    item_file = None if table is None else _item_summary(table, log)
    if as_json:
        print_json(log.report.summary() | {"item_file": item_file})
    else:
        _print_log(log.report)
        if item_file:
            _print_items(item_file)
    for message in all_warnings(log, table):
        warn(message)


def _item_summary(items: "ItemTable", log: "EventLog") -> dict[str, Any]:
    from segue.data.catalog import dates_as_text

    frame = items.frame
    kinds = {"String": "text", "List": "list", "Boolean": "true or false"}
    kinds |= {"Date": "date", "Datetime": "date"}
    return {
        "items": len(frame),
        "in_log": frame["item_id"].is_in(log.item_ids.implode()).sum(),
        "id_column": items.id_column,
        "title_column": items.title_column,
        "text_columns": items.text_columns,
        "columns": {
            name: kinds.get(str(dtype.base_type()), "number")
            for name, dtype in frame.schema.items()
        },
        "sample": frame.head(3).with_columns(map(dates_as_text, frame.head(3))).to_dicts(),
        "warnings": items.warnings,
    }


def _print_log(report: "Report") -> None:
    stdout.print(totals(report), style="bold")
    parts = f", in {report.files:,} parts" if report.files > 1 else ""
    stdout.print(f"Read as {report.format}{parts}.", *report.notes)
    _section(
        "Columns",
        [
            (role, column or "(none)", report.column_reasons.get(role, ""))
            for role, column in report.columns.items()
        ],
    )
    _section(
        "First rows, as read",
        [
            (row["user_id"], row["item_id"], date(row["timestamp"]), row["event_type"] or "")
            for row in report.sample
        ],
    )
    lengths, repeats = report.history_lengths, report.repeats
    spread = "shortest {min:,}, median {median:,}, 90th percentile {p90:,}, longest {max:,}"
    _section(
        "Histories",
        [
            ("events for each user", spread.format(**lengths)),
            ("users with one event", _share(lengths["single_event"], report.users)),
            ("repeats of an item", _share(repeats["seen_before"], report.events)),
            ("repeats in a row", _share(repeats["in_a_row"], report.events)),
        ],
    )
    counts, meanings = report.event_types, report.event_meanings
    _section(
        "Event types",
        [
            (
                name or "(empty)",
                meanings.get(name, "interest"),
                _share(counts[name], report.events) if name in counts else "",
            )
            for name in counts | meanings
        ],
    )
    _section(
        "Dropped",
        [
            (reason, _share(count, report.rows), "; ".join(report.dropped_examples[reason]))
            for reason, count in report.dropped.items()
        ],
    )


def _print_items(summary: dict[str, Any]) -> None:
    uses = dict.fromkeys(summary["text_columns"], "describes the item")
    uses |= {summary["title_column"]: "title", "item_id": f"from {summary['id_column']}"}
    first = summary["sample"][0]
    _section(
        f"Item file: {summary['items']:,} items, {summary['in_log']:,} of them in the log",
        [
            (name, kind, uses.get(name, ""), "" if first[name] is None else printable(first[name]))
            for name, kind in summary["columns"].items()
        ],
    )


def _section(title: str, rows: Iterable[tuple[str, ...]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*(printable(cell, 400) for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    if table.rows:
        stdout.print(f"\n{title}", style="bold")
        stdout.print(table, soft_wrap=False)


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})"
