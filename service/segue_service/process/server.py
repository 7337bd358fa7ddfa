"""`segue serve`: runs uvicorn, with one worker or several."""

import contextlib
import gc
import ipaddress
import os
import resource
import signal
import socket
import tempfile
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from segue.bundle.copies import remove_unused
from segue.errors import InputError, SegueError
from segue_service.process.cores import share_of_cores
from segue_service.process.shared_folder import FAILURE_FILE, SHARED_VARIABLE
from segue_service.settings import ServeSettings
from segue_service.telemetry import logging

GRACE_SECONDS = 25
"""How long the requests in flight have to finish, after SIGTERM."""
HUNG_SECONDS = 10
"""uvicorn replaces a worker that is silent this long, and meanwhile watches no other."""
IMPORTING_GC_OBJECTS = 100_000
"""New objects between collections. At Python's 700, those take a sixth of the imports' time."""
MOST_FILES = 10_240
"""macOS reports no hard limit on open files, but refuses more than this."""


def serve(settings: ServeSettings) -> None:
    """Serve until SIGTERM or SIGINT. Raises `SegueError` if the service can't start."""
    if settings.admin_key and not settings.api_key:
        raise InputError("--admin-key alone would leave the other routes open. Add --api-key.")
    settings = with_address(settings)
    threads = max(settings.threads, share_of_cores(settings.workers))
    # Libraries read these when they are imported, which is why the worker is imported late.
    os.environ["POLARS_MAX_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads)
    _raise_file_limit()
    logging.capture()
    if settings.workers > 1:
        return _run_workers(settings)
    gc.set_threshold(IMPORTING_GC_OBJECTS)
    from segue_service.process import worker

    app = worker.load(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Once drained, uvicorn raises the signal again, and a clean stop would look like a kill.
        signal.signal(number, lambda *_: None)
    return _run(app, settings)


def with_address(settings: ServeSettings) -> ServeSettings:
    """Resolve the host and a port of 0, and check before the slow start that they can be used."""
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found)  # IPv4, where a name has both.
        local = ipaddress.ip_address(address[0]).is_loopback
        if not (local or settings.api_key or settings.no_auth):
            raise InputError(
                f"--host {settings.host} lets other machines read and erase histories. "
                "Set --api-key, or pass --no-auth."
            )
        with socket.create_server(address, family=family) as trial:
            host, port = trial.getsockname()[:2]
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"Can't listen on {settings.host}, port {settings.port}: {cause}. "
            "Choose another --port or --host."
        ) from error
    return settings.model_copy(update={"host": host, "port": port})


def _run_workers(settings: ServeSettings) -> None:
    with contextlib.ExitStack() as stack:
        try:
            shared = stack.enter_context(tempfile.TemporaryDirectory(prefix="segue-workers-"))
        except OSError as error:
            raise InputError(f"--workers needs a temporary folder: {error}. Set TMPDIR.") from error
        stack.callback(remove_unused)
        os.environ.update(settings.as_variables() | {SHARED_VARIABLE: shared})
        _run("segue_service.process.worker:start", settings)
        if (failure := Path(shared, FAILURE_FILE)).exists():
            raise SegueError(failure.read_text("utf-8"))


def _run(app: ASGIApp | str, settings: ServeSettings) -> None:
    try:
        uvicorn.run(
            app,
            factory=isinstance(app, str),
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http="segue_service.process.protocol:HttpProtocol",
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="error",  # It warns of each malformed request, which any caller can send.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.idle_seconds,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=GRACE_SECONDS,
            timeout_worker_healthcheck=HUNG_SECONDS,
        )
    except SystemExit:
        raise SegueError("The server could not start. The log has the cause.") from None


def _raise_file_limit() -> None:
    """The usual soft limit, 1,024 or 256, is less than a busy worker needs."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = MOST_FILES if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < most:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
