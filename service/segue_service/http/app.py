"""The FastAPI app."""

import weakref
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response

from segue.errors import InputError
from segue_service.http.access import SECURITY_SCHEMES, Access, Role, foreign_origin
from segue_service.http.endpoints import Context, Endpoint, no_such_route
from segue_service.http.errors import error_response
from segue_service.http.examples import add_examples
from segue_service.http.routes import console, histories, items, recommend, slots, static, status
from segue_service.inference.service import Service
from segue_service.settings import ServeSettings

ENDPOINTS = [
    route
    for module in (recommend, histories, items, slots, console, status, static)
    for route in module.router.routes
    if isinstance(route, Endpoint)
]
SERVER_FLAGS = ("host", "port", "workers", "idle_seconds", "drain_seconds")


def create_app(bundle: str | Path, **flags: Any) -> FastAPI:
    """Segue's HTTP API, to run, to mount in another app or to test with `TestClient`.

    The keyword arguments are the flags of `segue serve`, as in `state_dir=` and `api_key=`.
    The admin routes are closed, unless `admin_key=` guards them or `no_auth=True` opens them.
    The bundle is loaded here. Raises `SegueError` if it or a flag can't be used.
    """
    for name in flags.keys() & SERVER_FLAGS:
        raise InputError(f"{name}: set this on the server that runs the app, such as uvicorn.")
    settings = ServeSettings(bundle=bundle, **flags)
    return app_for(Service(settings), is_standalone=False)


def app_for(service: Service, is_standalone: bool = True, **fastapi_options: Any) -> FastAPI:
    context = Context(service, Access(service.settings, is_standalone))
    app = _App(**{"lifespan": context.loop.lifespan, **fastapi_options})
    app.state.segue = context
    # By the time of the exit handlers no thread can take work, and nothing is left to write.
    weakref.finalize(app, context.loop.stop_thread).atexit = False
    service.metrics.declare_routes(endpoint.path for endpoint in ENDPOINTS)
    if service.settings.cors_origin:
        app.add_middleware(
            _Cors,
            allow_origins=service.settings.cors_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Request-ID"],
        )
    return app


def openapi() -> dict[str, Any]:
    """The spec, with no bundle loaded."""
    return _App().openapi()


class _App(FastAPI):
    def __init__(self, **options: Any) -> None:
        super().__init__(
            title="Segue",
            version="1",
            summary="Next-item recommendation.",
            docs_url=None,  # FastAPI's own page loads Swagger UI from a CDN.
            redoc_url=None,
            redirect_slashes=False,
            **options,
        )
        # Routes are tried in order, and `/recommend` comes first.
        self.router.routes[:0] = ENDPOINTS
        self.router.default = no_such_route

    def openapi(self) -> dict[str, Any]:
        spec = super().openapi()
        spec["components"].setdefault("securitySchemes", {}).update(SECURITY_SCHEMES)
        documented = (each for each in ENDPOINTS if each.include_in_schema)
        for endpoint in (each for each in documented if each.role is not Role.ANYONE):
            for operation in spec["paths"][endpoint.path].values():
                # The empty choice is for a service that was started with no key.
                operation["security"] = [*({name: []} for name in SECURITY_SCHEMES), {}]
        add_examples(spec)
        return spec


class _Cors(CORSMiddleware):
    def preflight_response(self, request_headers: Headers) -> Response:
        response = super().preflight_response(request_headers)
        return response if response.status_code == 200 else error_response(foreign_origin())
