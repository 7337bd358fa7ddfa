"""`segue serve`: answer requests over HTTP."""

from pathlib import Path
from typing import Annotated, Any

import typer

from segue_cli.flag_groups import with_service_options
from segue_service.options import AccessOptions, JournalOptions, ServerOptions
from segue_service.store_options import StoreOptions

commands = typer.Typer()


@commands.command(epilog="Each flag is also a variable: --deadline-ms is SEGUE_DEADLINE_MS.")
@with_service_options(
    {
        "Server": ServerOptions,
        "Histories": StoreOptions,
        "Journal": JournalOptions,
        "Access": AccessOptions,
    }
)
def serve(
    bundle: Annotated[
        Path, typer.Argument(metavar="DIR", envvar="SEGUE_BUNDLE", help="The bundle's folder.")
    ],
    *,
    flags: dict[str, Any],
) -> None:
    """Answer requests over HTTP."""
    from segue_service.process import server
    from segue_service.settings import ServeSettings

    server.serve(ServeSettings(bundle=bundle, **flags))
