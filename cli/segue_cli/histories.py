"""`segue import-history`: load existing users into the history store."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from segue.readers.options import ReadOptions
from segue_cli.console import BundleDir, Json, print_json, progress_bars, stdout
from segue_cli.flag_groups import with_service_options
from segue_cli.reading import LOG_HELP, print_short_report, with_read_options
from segue_service.store_options import StoreOptions

commands = typer.Typer()


@commands.command("import-history")
@with_read_options
@with_service_options({"Histories": StoreOptions})
def import_history(
    bundle: BundleDir,
    log: Annotated[list[str], typer.Argument(metavar="LOG...", help=LOG_HELP)],
    as_json: Json = False,
    *,
    reading: ReadOptions,
    flags: dict[str, Any],
) -> None:
    """Load existing users into the history store. Safe to repeat, and to run while serving."""
    import asyncio
    from functools import partial

    from segue.bundle.opening import Bundle
    from segue.readers.events import read_log
    from segue_service.settings import StoreSettings
    from segue_service.stores.importing import import_log

    settings = StoreSettings(bundle=bundle, **flags)
    recorded = Bundle(bundle).peek().manifest.reading
    events = read_log(log, reading.over(ReadOptions.model_validate(recorded)))
    print_short_report(events, None)
    events = events.without_guests()
    with progress_bars() as bars:
        advance = partial(bars.advance, bars.add_task("Importing", total=len(events.user_ids)))
        imported = asyncio.run(import_log(events, settings, recorded, advance))
    if as_json:
        print_json(asdict(imported))
        return
    stdout.print(
        f"Stored {imported.accepted:,} events of {imported.users:,} users. "
        f"{imported.duplicates:,} were there already."
    )
    if imported.past_history_length:
        stdout.print(
            f"{imported.past_history_length:,} found no room, as a history keeps only "
            f"{settings.history_length:,} events. --history-length sets that."
        )
    if imported.erased:
        stdout.print(f"{imported.erased:,} were from before their user was erased.")
