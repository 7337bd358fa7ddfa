"""One worker: sets up its process, and loads the app for uvicorn."""

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fastapi import FastAPI
from prometheus_client.multiprocess import mark_process_dead
from starlette.types import ASGIApp, Receive, Scope, Send
from threadpoolctl import threadpool_limits
from uvicorn.config import STARTUP_FAILURE

from segue.errors import SegueError
from segue_service.errors import device_lost
from segue_service.http.app import ENDPOINTS, app_for
from segue_service.inference.reload import LAST_GOOD_FILE
from segue_service.inference.service import Service
from segue_service.process.shared_folder import FAILURE_FILE, SHARED_VARIABLE
from segue_service.settings import ServeSettings
from segue_service.telemetry import logging

RETRY_SECONDS = 5
LAST_REPLIES_SECONDS = 0.5
GIL_SECONDS = 0.0002
"""How long the event loop waits for a busy thread to give up the GIL. A request waits that long
after each call to NumPy or a socket, so Python's 5 ms would add up to a stall."""
GC_OBJECTS = 30_000
"""New objects between collections. At Python's 700, a queue of requests sets off many."""
NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False}
"""FastAPI would look for OpenTelemetry providers on every request."""


def load(settings: ServeSettings, shared: Path | None = None) -> ASGIApp:
    """Set up this process, which an app inside another program must not do, and load."""
    sys.setswitchinterval(GIL_SECONDS)
    gc.freeze()  # Spares every later collection a walk through the imported modules.
    gc.set_threshold(GC_OBJECTS)
    threadpool_limits(settings.threads)
    service = Service(settings, shared)
    threadpool_limits(settings.threads)  # Again, for the libraries that loading has imported.
    threading.Thread(target=_exit_with_device, name="device", daemon=True).start()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with app.state.segue.loop.lifespan(app):
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            url, version = f"http://{host}:{settings.port}", service.versions.live.version
            logging.write("info", "Serving", url=url, version=version, pid=os.getpid())
            yield
        logging.stop()  # uvicorn ends a worker by a signal, which runs no exit handlers.

    # With no key, `serve` has already refused to listen beyond localhost.
    app = app_for(service, lifespan=lifespan, telemetry=NO_TELEMETRY)
    return app if app.user_middleware else _without_middleware(app)


def start() -> ASGIApp:
    """uvicorn calls this in each of several workers, and in each that replaces a dead one."""
    logging.capture()
    shared = Path(os.environ[SHARED_VARIABLE])
    threading.Thread(target=_stop_with_parent, args=[shared], name="parent", daemon=True).start()
    _forget_dead_workers(shared)
    is_replacement = (shared / LAST_GOOD_FILE).exists()
    try:
        return load(ServeSettings(), shared)
    except Exception as error:
        cause = str(error) if isinstance(error, SegueError) else logging.trace(error)
    if is_replacement:
        message = "A replacement worker failed to start, so the others go on serving"
        logging.write("error", message, pid=os.getpid(), cause=logging.printable(cause))
        time.sleep(RETRY_SECONDS)
    else:
        (shared / FAILURE_FILE).write_text(cause, "utf-8", errors="replace")
    # uvicorn stops at STARTUP_FAILURE, and tries again at any other status. The exit skips Python's
    # clean-up, as uvicorn would take a worker that is slow to exit for a hung one, and wait.
    logging.stop()
    os._exit(1 if is_replacement else STARTUP_FAILURE)


def _without_middleware(app: FastAPI) -> ASGIApp:
    """Send `POST /recommend` straight to its route, which handles its own exceptions.

    FastAPI's middleware and router would add over a tenth to the cost of a fast model's request:
    see the row `routed` of `benchmarks serving`.
    """
    [recommend] = (endpoint for endpoint in ENDPOINTS if endpoint.path == "/recommend")

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") == recommend.path and scope["method"] == "POST":
            scope["app"] = app
            await recommend.handle(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch


def _forget_dead_workers(shared: Path) -> None:
    """Log each worker that has died, and drop its gauges. Each leaves a file named for its ID."""
    for file in shared.glob("*.pid"):
        if not _is_running(pid := int(file.stem)):
            with suppress(FileNotFoundError):  # Another new worker was quicker.
                file.unlink()
                mark_process_dead(pid)
                logging.write("error", "A worker died, and is being replaced", pid=pid)
    (shared / f"{os.getpid()}.pid").touch()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _exit_with_device() -> None:
    """Only a new process can use a GPU again. uvicorn or the platform starts one."""
    device_lost.wait()
    logging.write("error", "A worker is exiting, as its GPU has failed", pid=os.getpid())
    time.sleep(LAST_REPLIES_SECONDS)
    logging.stop()
    os._exit(1)  # CUDA's own clean-up can hang after such an error.


def _stop_with_parent(shared: Path) -> None:
    """A worker whose parent was killed would hold the port against the next start."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(shared, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)
