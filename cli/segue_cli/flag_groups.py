"""Groups of flags that several commands share, each passed to a command as one value.

Typer reads a command's flags from its signature alone, and has no way to share a group of them. So
a group gives Typer a signature in which one parameter is replaced by the group's flags.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def flag_group(
    parameter: str, flags: Mapping[str, Any], collect: Callable[[dict[str, Any]], object]
) -> Decorator:
    """A decorator that fills a command's `parameter` with `collect` of the flags that were given.

    `flags` has each flag's name and annotation.
    """

    def add_flags(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            values = {name: arguments.pop(name, None) for name in flags}
            given = {name: value for name, value in values.items() if value is not None}
            command(**arguments, **{parameter: collect(given)})

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [each for name, each in own.items() if name != parameter]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return add_flags


def with_service_options(panels: Mapping[str, type[BaseModel]]) -> Decorator:
    """A flag for each field of these options, as `flags`. `SEGUE_*` variables fill in the rest."""
    flags = {
        name: _service_flag(name, field, panel)
        for panel, options in panels.items()
        for name, field in options.model_fields.items()
    }
    return flag_group("flags", flags, dict)


def _service_flag(name: str, field: FieldInfo, panel: str) -> Any:
    # Values stay text, so that a flag and its variable pass the same checks.
    kind: Any = list[str] if get_origin(field.annotation) is tuple else str
    is_switch = field.annotation is bool
    default = f" Default: {field.default}." if field.default else ""
    option = typer.Option(
        "--" + name.replace("_", "-"),
        help=f"{field.description}{default}",
        metavar=None if is_switch else name.rpartition("_")[2].upper(),
        rich_help_panel=panel,
    )
    return Annotated[(bool if is_switch else kind) | None, option]
