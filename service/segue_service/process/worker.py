"""One worker: loads the service, and answers on the listening socket until it is told to stop."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import cast

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send
from threadpoolctl import threadpool_limits

from segue_service.http.app import ENDPOINTS, app_for
from segue_service.http.endpoints import SEND_WHOLE
from segue_service.inference.reload import LastGood
from segue_service.inference.service import Service
from segue_service.process.connections import Connection, send_whole
from segue_service.process.limits import Limits
from segue_service.process.refusals import Refusals
from segue_service.settings import ServeSettings
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import Metrics

GRACE_SECONDS = 25
"""How long the requests in flight have to finish, after SIGTERM."""
GIL_SECONDS = 0.0002
"""How long the event loop waits for a busy thread to give up the GIL. A request waits that long
after each call to NumPy or a socket, so Python's 5 ms would add up to a stall."""
GC_OBJECTS = 30_000
"""New objects between collections. At Python's 700, a queue of requests sets off many."""
NO_TELEMETRY = {"tracing": False, "metrics": False, "logs": False}
"""FastAPI would look for OpenTelemetry providers on every request."""


def load(
    settings: ServeSettings, metrics: Metrics | None = None, last_good: LastGood | None = None
) -> Service:
    """Set up this process, which an app inside another program must not do, and load."""
    logging.capture()
    sys.setswitchinterval(GIL_SECONDS)
    gc.freeze()  # Spares every later collection a walk through the imported modules.
    gc.set_threshold(GC_OBJECTS)
    threadpool_limits(settings.threads)
    service = Service(settings, metrics, last_good)
    threadpool_limits(settings.threads)  # Again, for the libraries that loading has imported.
    return service


def run(
    service: Service, listener: socket.socket, each_second: Callable[[], None] = lambda: None
) -> None:
    settings, app = service.settings, app_for(service, telemetry=NO_TELEMETRY)
    has_started = False

    async def notify() -> None:
        nonlocal has_started
        each_second()
        if not has_started:
            has_started = True
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            url, version = f"http://{host}:{settings.port}", service.versions.live.version
            logging.write("info", "Serving", url=url, version=version, pid=os.getpid())

    connection = partial(Connection, listener, Limits(), Refusals(app.state.segue))
    config = uvicorn.Config(
        _without_middleware(app),
        workers=1,
        http=cast(type[Connection], connection),
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="error",  # It warns of each malformed request, which any caller can send.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        callback_notify=notify,
        timeout_notify=0,
        timeout_keep_alive=settings.idle_seconds,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):
        # Once drained, uvicorn raises the signal again, and a clean stop would look like a kill.
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    server.run([listener])


def _without_middleware(app: FastAPI) -> ASGIApp:
    """Send `POST /recommend` straight to its route.

    The middleware that FastAPI puts around it is for exceptions, which the route class handles.
    """
    [recommend] = (endpoint for endpoint in ENDPOINTS if endpoint.path == "/recommend")

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != recommend.path or scope["method"] != "POST":
            return await app(scope, receive, send)
        scope["app"], scope[SEND_WHOLE] = app, partial(send_whole, send)
        try:
            return await recommend.handle(scope, receive, send)
        finally:
            # `send` refers to the scope, and collecting such circles would pause the worker.
            del scope[SEND_WHOLE]

    return app if app.user_middleware else dispatch
