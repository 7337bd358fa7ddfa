"""`segue refresh`, `versions`, `promote` and `rollback`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Table

from segue.errors import BundleError, InputError, needs_extra
from segue.readers.options import ReadOptions
from segue.readers.wording import counted
from segue_cli.console import BundleDir, Json, print_json, stdout, warn
from segue_cli.progress import showing_stages
from segue_cli.reading import print_short_report, with_read_options
from segue_cli.releasing import Keep, TrustRemoteCode, describe_release, end_release
from segue_cli.store import StoreFlags, skip_erased, with_store_flags

if TYPE_CHECKING:
    from segue.bundle.opening import Bundle

commands = typer.Typer()

PANEL = "Versions"


@commands.command(rich_help_panel=PANEL)
@with_read_options
@with_store_flags
def refresh(
    bundle: BundleDir,
    items: Annotated[
        str | None, typer.Option(metavar="FILE", help="The new and changed items.")
    ] = None,
    log: Annotated[
        list[str] | None,
        typer.Option("--log", metavar="LOG", help="An event log with new events. Repeatable."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Retire the items that are not in FILE.")
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    keep: Keep = None,
    as_json: Json = False,
    *,
    store: StoreFlags,
    reading: ReadOptions,
) -> None:
    """Take in an item file, the store's item edits and new events, with no retraining."""
    if replace and items is None:
        raise InputError("--replace needs --items.")
    client = store.client(bundle)
    edits = client.item_edits()
    if items is None and not (log or edits):
        raise InputError("Give --items, --log or both. The store has no item edits to take in.")
    from segue.bundle.opening import Bundle
    from segue.readers.events import read_log
    from segue.readers.items import read_items

    manifest = Bundle(bundle).peek().manifest
    reading = reading.over(ReadOptions.model_validate(manifest.reading))
    has_titles = manifest.title_column is not None
    table = None if items is None else read_items(items, reading, has_titles=has_titles)
    for message in table.warnings if table else ():
        warn(message)
    events = None
    if log:
        events = read_log(log, reading)
        print_short_report(events, None)
        events = skip_erased(events, store, bundle)
    with needs_extra("cpu,train"), showing_stages() as stages:
        from segue_training.release.refresh import refresh

        outcome, changes = refresh(
            bundle,
            table,
            stages,
            replace,
            keep,
            trust_remote_code,
            events,
            edits,
            client.arm_versions,
        )
    if as_json:
        print_json(asdict(changes) | describe_release(outcome, bundle))
    elif changes.written:
        restored = f", {changes.restored:,} restored" if changes.restored else ""
        events_said = f"; {counted(changes.events, 'new event')} counted" if log else ""
        stdout.print(
            f"Wrote version {outcome.version.manifest.version}: {changes.added:,} items added, "
            f"{changes.changed:,} changed, {changes.retired:,} retired{restored}{events_said}."
        )
    else:
        stdout.print(f"Nothing has changed since version {outcome.version.manifest.version}.")
    end_release(outcome, bundle)


@commands.command(rich_help_panel=PANEL)
def versions(bundle: BundleDir, as_json: Json = False) -> None:
    """List a bundle's versions, oldest first."""
    from segue.bundle.lineage import is_held, trainings

    opened = _existing(bundle)
    training = trainings(opened)
    rows = [
        _describe(opened, name) | {"training": training.get(name)} for name in opened.versions()
    ]
    if as_json:
        print_json({"current": opened.current(), "held": is_held(opened), "versions": rows})
        return
    table = Table(
        "version", "state", "training", "items", "default", "ndcg@10", box=box.SIMPLE_HEAD
    )
    for row in rows:
        state = "damaged" if "error" in row else "live" if row["live"] else ""
        figure = "" if row.get("ndcg@10") is None else f"{row['ndcg@10']:.4f}"
        cells = (str(row.get(name) or "") for name in ("training", "items", "default_model"))
        table.add_row(str(row["version"]), state, *cells, figure)
    stdout.print(table)
    if is_held(opened):
        stdout.print("A rollback holds the live version until `segue promote`.")


@commands.command(rich_help_panel=PANEL)
def promote(
    bundle: BundleDir,
    version: Annotated[str, typer.Argument(help="A name from `segue versions`.")],
    as_json: Json = False,
) -> None:
    """Make a version live, and end a rollback's hold."""
    from segue.bundle.publishing import publishing

    with publishing(_existing(bundle).path, override=True) as publisher:
        publisher.promote(version)
    if as_json:
        print_json({"current": version, "held": False})
    else:
        stdout.print(f"Version {version} is live.")


@commands.command(rich_help_panel=PANEL)
def rollback(
    bundle: BundleDir,
    training: Annotated[
        bool,
        typer.Option("--training", help="Go back to the training before, with today's catalog."),
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Go back to the version that was live before, and hold it."""
    from segue.bundle.publishing import publishing

    path = _existing(bundle).path
    if training:
        with needs_extra("cpu,train"), showing_stages() as stages:
            from segue_training.release.rollback import rollback_training

            version = rollback_training(path, stages, trust_remote_code)
    else:
        with publishing(path, override=True) as publisher:
            version = publisher.rollback()
    if as_json:
        print_json({"current": version, "held": True})
    else:
        stdout.print(f"Version {version} is live, and stays so until `segue promote`.")


def _existing(path: Path) -> "Bundle":
    from segue.bundle.opening import Bundle

    if not (bundle := Bundle(path)).versions():
        raise BundleError(
            f"{path} has no versions. Give the folder that `segue train --out` wrote."
        )
    return bundle


def _describe(bundle: "Bundle", name: str) -> dict[str, Any]:
    row = {"version": name, "live": name == bundle.current()}
    try:
        manifest = bundle.peek(name).manifest
    except BundleError as error:
        return row | {"error": str(error)}
    return row | {
        "created": manifest.created,
        "items": manifest.data.items,
        "events": manifest.data.events,
        "default_model": manifest.default_model,
        "ndcg@10": manifest.validation.get(manifest.default_model, {}).get("ndcg@10"),
    }
