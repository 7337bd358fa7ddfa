"""Joining a Ray cluster, or starting a private one that talks to nothing beyond this machine."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

from segue.errors import InputError, needs_extra
from segue_service.process.cores import usable_cores

STARTUP_DEATHS = 3
"""The job ends once this many actors in a row have died while starting."""
API_SERVER = "ray._private.node.Node.start_api_server"
"""Even with the dashboard and usage statistics off, Ray starts its API server, which asks the
clouds' metadata addresses where it runs. No public option prevents that, so this private method is
patched out. If a later Ray has no such method, Segue refuses to start it."""


@contextmanager
def connected(address: str | None, cores: int | None) -> Iterator[dict[str, float]]:
    """Gives the cluster's resources, such as `CPU` and `GPU`."""
    if address == "local":  # Ray's own word for starting one.
        address = None
    if not address:
        # Ray reads these when imported. The second keeps it on loopback, on Linux too.
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with needs_extra("ray"):
        import ray.data

    # Ray prints news, such as the death of an actor, to stdout, where the result belongs.
    with redirect_stdout(sys.stderr):
        _connect(address, cores or usable_cores())
        try:
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order = True
            context.max_consecutive_actor_init_deaths = STARTUP_DEATHS
            context.enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.CRITICAL)
            yield ray.cluster_resources()
        finally:
            ray.shutdown()


def _connect(address: str | None, cores: int) -> None:
    import ray

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quiet)
        else:
            with _without_api_server():
                # On a machine with TPUs, Ray would ask Google's metadata address about them.
                own = {"num_cpus": cores, "resources": {"TPU": 0}}
                ray.init("local", include_dashboard=False, **own, **quiet)
    except (OSError, ValueError, RuntimeError) as error:
        what = f"--ray-address {address} can't be joined" if address else "Ray did not start"
        raise InputError(f"{what}: {' '.join(str(error).split())}") from error


def _without_api_server() -> ExitStack:
    stack = ExitStack()
    try:
        stack.enter_context(patch(API_SERVER))
    except (AttributeError, ImportError) as error:
        raise InputError(
            "This version of Ray can't be started without its cloud metadata lookups. Install the "
            "one in constraints.txt, or start Ray yourself and pass --ray-address."
        ) from error
    return stack
