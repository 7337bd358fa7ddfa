"""`segue export` and `segue results`: take the journal out, and measure what was shown."""

from dataclasses import asdict
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from segue.errors import InputError
from segue.readers.wording import quoted
from segue_cli.console import BundleDir, Json, print_json, stdout, warn
from segue_cli.store import StoreFlags, with_store_flags

commands = typer.Typer()

COUNTED = {
    "conversion": "Counted as conversions",
    "refund": "Counted as refunds",
    "click": "Counted as clicks",
    "nothing": "Not counted",
}


class Metric(StrEnum):
    CLICKS = "clicks"
    CONVERSIONS = "conversions"
    VALUE = "value"


@commands.command()
@with_store_flags
def export(
    bundle: BundleDir,
    out: Annotated[
        str, typer.Option(metavar="FOLDER", help="The same folder, or s3:// path, each time.")
    ],
    as_json: Json = False,
    *,
    store: StoreFlags,
) -> None:
    """Write the journal's new events and lists as Parquet. Safe to repeat, and while serving."""
    from segue.bundle.opening import Bundle
    from segue.readers.s3 import is_s3, mirrored_folder
    from segue_service.journal import export as exporting
    from segue_service.journal.folder import FILES, Meanings

    if "://" in out and not is_s3(out):
        raise InputError("--out must be a folder, or an s3:// path.")
    meanings = Meanings.from_options(Bundle(bundle).peek().manifest.reading)
    with mirrored_folder(out, FILES) as folder:
        exported = store.client(bundle).run(lambda it: exporting.export(it, folder, meanings))
    if exported is None:  # The bundle was never served.
        exported = exporting.Exported(warnings=[exporting.EMPTY_JOURNAL])
    for message in exported.warnings:
        warn(message)
    if as_json:
        print_json(asdict(exported))
        return
    stdout.print(f"Added {exported.events:,} events and {exported.impressions:,} lists to {out}.")
    if exported.erased or exported.merged:
        stdout.print(
            f"Removed {exported.erased:,} rows of erased users, and moved {exported.merged:,} "
            "from guests to their users."
        )


@commands.command()
def results(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The --out of `segue export`.")],
    metric: Annotated[
        Metric | None,
        typer.Option(help="What decides a winner. Default: conversions, or clicks if none came."),
    ] = None,
    conversion_events: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPES", help="The event types that convert. Default: as in the bundle."
        ),
    ] = None,
    window_days: Annotated[
        float, typer.Option(help="How long after a list an event can be credited to it.")
    ] = 7,
    lift: Annotated[
        float, typer.Option(help="Say how many users it takes to find a lift of this size.")
    ] = 0.2,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Leave out what came before this ISO 8601 time."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also draw the results as a page.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Clicks, conversions and value by slot and arm, and which arm has won."""
    from segue.data.event_types import event_type_name
    from segue.readers.options import split_names
    from segue_service.journal import results as measuring
    from segue_service.journal.report import write_report

    if not 0 < window_days <= 3_650:
        raise InputError("--window-days must be over 0, and at most 3650.")
    if not 0.001 <= lift <= 1:
        raise InputError("--lift must be from 0.001 to 1. A lift of 5% is 0.05.")
    types = [*map(event_type_name, split_names(conversion_events or ()))]
    question = measuring.Question(metric and metric.value, types, window_days, lift, _time(since))
    found = measuring.results(folder, question)
    if report:
        write_report(report, found)
    if as_json:
        print_json(found)
    else:
        print_results(found)
    for message in found["warnings"]:
        warn(message)
    for name, experiment in found["experiments"].items():
        for message in experiment["warnings"]:
            warn(f"{name}: {message}")


def print_results(found: dict[str, Any]) -> None:
    from segue_service.journal.wording import caps_note, period

    if found["simulated"]:
        stdout.print("These shoppers are simulated.")
    if found["slots"]:
        stdout.print(f"Lists shown from {period(found['first_list'], found['last_list'])}.")
        stdout.print("Per user, of the events credited to each slot, with 95% margins:")
        _print_table("slot", found["slots"])
    for name, experiment in found["experiments"].items():
        dates = period(experiment["first_list"], experiment["last_list"])
        stdout.print(f"Experiment {name}, {dates}. Per user, of all events since their first list:")
        _print_table("arm", experiment["arms"])
        if experiment["caps"]:
            stdout.print(caps_note(experiment["caps"]))
        stdout.print(experiment["verdict"])
    for kind, title in COUNTED.items():
        if names := [name for name, counted in found["event_types"].items() if counted == kind]:
            stdout.print(f"{title}: {', '.join(map(quoted, names))}")
    if unmatched := found["events"]["unmatched_refunds"]:
        stdout.print(f"Refunds left out, as their purchase is not in the export: {unmatched:,}")


def _print_table(title: str, rows: dict[str, Any]) -> None:
    table = Table(title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("users", "lists", "clicked", *Metric):
        table.add_column(heading, justify="right", overflow="fold")
    for name, row in rows.items():
        clicked = "-" if row["click_rate"] is None else f"{row['click_rate']:.1%}"
        counts = f"{row['users']:,}", f"{row['lists']:,}", clicked
        table.add_row(name, *counts, *(_with_margin(row["per_user"][each]) for each in Metric))
    stdout.print(table)


def _with_margin(figure: dict[str, Any]) -> str:
    mean = figure["mean"]
    digits = 3 if mean < 1 else 2 if mean < 1_000 else 0
    margin = "" if figure["high"] is None else f"±{figure['high'] - mean:,.{digits}f}"
    return f"{mean:,.{digits}f}{margin}"


def _time(text: str | None) -> datetime | None:
    try:
        time = None if text is None else datetime.fromisoformat(text)
        return time and time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError("--since must be a time such as 2026-03-01 or 2026-03-01T12:00.") from None
