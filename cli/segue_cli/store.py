"""The flags that name the service's store, and what other commands take from it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from segue_cli.console import stderr
from segue_cli.flag_groups import flag_group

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


def _flag(name: str) -> Any:
    metavar = name.rpartition("_")[2].upper()
    option = typer.Option(help=HELP[name], metavar=metavar, rich_help_panel="The service's store")
    return Annotated[str | None, option]


with_store_flags = flag_group(
    "store", {name: _flag(name) for name in HELP}, lambda given: StoreFlags(**given)
)


def skip_erased(log: "EventLog", store: StoreFlags, bundle: Path) -> "EventLog":
    """The log without the events of the users that the store has erased."""
    kept = store.client(bundle).without_erased(log)
    if skipped := len(log.items) - len(kept.items):
        stderr.print(f"Skipped events of erased users: {skipped:,}")
    return kept
