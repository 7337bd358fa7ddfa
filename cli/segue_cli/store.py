"""The flags that name the service's store, and what other commands take from it."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from segue_cli.console import stderr

if TYPE_CHECKING:
    from segue.data.event_log import EventLog
    from segue_service.stores.client import StoreClient

HELP = {
    "state_dir": "The service's --state-dir. Default: the bundle's own, if it has been served.",
    "redis_url": "The service's --redis-url.",
    "redis_prefix": "The service's --redis-prefix.",
}


class StoreFlags(NamedTuple):
    """As given on the command line. `SEGUE_*` variables fill in the rest."""

    state_dir: str | None = None
    redis_url: str | None = None
    redis_prefix: str | None = None

    def client(self, bundle: Path) -> "StoreClient":
        from segue_service.stores.client import StoreClient

        return StoreClient(bundle, *self)


def with_store_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `store` parameter with one flag for each field of `StoreFlags`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        store = StoreFlags(*(arguments.pop(name, None) for name in HELP))
        command(**arguments, store=store)

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [parameter for name, parameter in own.items() if name != "store"]
    for name, text in HELP.items():
        metavar = name.rpartition("_")[2].upper()
        option = typer.Option(help=text, metavar=metavar, rich_help_panel="The service's store")
        annotation = Annotated[str | None, option]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def skip_erased(log: "EventLog", store: StoreFlags, bundle: Path) -> "EventLog":
    """The log without the events of the users that the store has erased."""
    kept = store.client(bundle).without_erased(log)
    if skipped := len(log.items) - len(kept.items):
        stderr.print(f"Skipped events of erased users: {skipped:,}")
    return kept
