"""The flags that say how files are read, and the short report of how they were."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from segue.readers.options import FLAGS, ReadOptions
from segue.readers.summary import all_warnings, summary_lines
from segue_cli.console import stderr, warn
from segue_cli.flag_groups import flag_group

if TYPE_CHECKING:
    from segue.data.event_log import EventLog, ItemTable


LOG_HELP = "A file, folder, glob, s3:// path or postgresql:// URL. Several are read as one log."


def _flag(name: str) -> Any:
    field = ReadOptions.model_fields[name]
    kind: Any = list[str] | None if field.default == () else field.annotation
    return Annotated[kind, typer.Option(help=field.description, rich_help_panel="Reading files")]


with_read_options = flag_group(
    "reading", {name: _flag(name) for name in FLAGS}, ReadOptions.from_flags
)


def print_short_report(log: "EventLog", items: "ItemTable | None") -> None:
    for line in summary_lines(log, items):
        stderr.print(line)
    for message in all_warnings(log, items):
        warn(message)
