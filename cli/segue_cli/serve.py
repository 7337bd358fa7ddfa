"""`segue serve`: answer requests over HTTP."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from segue_service.options import AccessOptions, JournalOptions, ServerOptions
from segue_service.store_options import StoreOptions

Command = Callable[..., None]
commands = typer.Typer()


def with_flags(panels: Mapping[str, type[BaseModel]]) -> Callable[[Command], Command]:
    """Turn a command's `**flags` into one flag for each field of these options."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = own + [
            _flag(name, field, panel)
            for panel, options in panels.items()
            for name, field in options.model_fields.items()
        ]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags on the command line. The environment may fill in the others."""
    return {name: value for name, value in flags.items() if value or value == ""}


def _flag(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    # Values stay text, so that a flag and its variable pass the same checks.
    kind: Any = list[str] | None if get_origin(field.annotation) is tuple else str | None
    is_switch = field.annotation is bool
    option = typer.Option(
        "--" + name.replace("_", "-"),
        help=f"{field.description} Default: {field.default}."
        if field.default
        else field.description,
        metavar=None if is_switch else name.rpartition("_")[2].upper(),
        rich_help_panel=panel,
    )
    annotation: Any = Annotated[bool if is_switch else kind, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


@commands.command(epilog="Each flag is also a variable: --deadline-ms is SEGUE_DEADLINE_MS.")
@with_flags(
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
    **flags: Any,
) -> None:
    """Answer requests over HTTP."""
    from segue_service.process import server
    from segue_service.settings import ServeSettings

    server.serve(ServeSettings(bundle=bundle, **given(flags)))
