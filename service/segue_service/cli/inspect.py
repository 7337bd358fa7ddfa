"""`segue inspect`: how a log and an item file are read."""

import typer

from segue.logs.options import ReadOptions
from segue_service.cli.console import Json, print_json
from segue_service.cli.reading import with_read_options

commands = typer.Typer()


@commands.command()
@with_read_options
def inspect(log: str, as_json: Json = False, *, reading: ReadOptions) -> None:
    """Show how a log and an item file are read."""
    from segue.logs.events import read_log

    print_json(read_log(log, reading).report.summary())
