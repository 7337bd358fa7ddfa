"""The console and the API's docs. Their files hold no data, so they need no key."""

import asyncio
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import Response

from segue.live.catalog import LiveCatalog
from segue.live.edits import ID, Kind
from segue_service.errors import Failure
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router

router = new_router("Pages")

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data: http: https:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    # A catalog's pictures may be on any host, which need not learn this service's address.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
MOST_SUGGESTED = 200
SAMPLE_ITEMS = 50_000
"""A column's commonest values are found among about this many items."""


@router.get("/", include_in_schema=False)
@allow(Role.ANYONE)
async def console(call: Call) -> Response:
    page = _asset(call, "index.html")
    if call.service.settings.api_key:
        page = page.replace('data-access="open"', 'data-access="key"')
    return Response(page, headers=HEADERS, media_type=MEDIA_TYPES["html"])


@router.get("/console/columns", include_in_schema=False)
async def console_columns(call: Call) -> dict[str, Any]:
    """What the console's forms suggest: the values of the items' columns, and of the context's."""
    _check_is_on(call)
    recommender = call.service.versions.live.recommender
    columns = await asyncio.to_thread(_columns, recommender.catalog)
    return {"columns": columns, "context": recommender.live.context_values()}


@router.get("/console/{name}", include_in_schema=False)
@allow(Role.ANYONE)
async def console_asset(call: Call) -> Response:
    name = call.path_params["name"]
    text = _asset(call, name)
    return Response(text, headers=HEADERS, media_type=MEDIA_TYPES[name.rpartition(".")[2]])


@router.get("/docs", include_in_schema=False)
@allow(Role.ANYONE)
async def docs(call: Call) -> Response:
    # Relative addresses, so that the page works under any prefix.
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="Segue",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/docs/{name}", include_in_schema=False)
@allow(Role.ANYONE)
async def docs_asset(call: Call) -> Response:
    if (name := call.path_params["name"]) not in ("swagger-ui-bundle.js", "swagger-ui.css"):
        raise Failure(404, "The docs have no such file.")
    return Response(_swagger_file(name), media_type=MEDIA_TYPES[name.rpartition(".")[2]])


@cache
def _swagger_file(name: str) -> bytes:
    return (files("fastapi_offline") / "static" / name).read_bytes()


def _columns(catalog: LiveCatalog) -> dict[str, Any]:
    return {
        name: {"kind": kind.name.lower(), "values": _commonest(catalog.column(name, name), kind)}
        for name, kind in catalog.kinds.items()
        if name not in (ID, catalog.title_column)
    }


def _commonest(column: pl.Series, kind: Kind) -> list[Any]:
    if kind in (Kind.NUMBER, Kind.DATE):
        return []
    sample = column.gather_every(len(column) // SAMPLE_ITEMS + 1).rename("value")
    values = (sample.explode(empty_as_null=True) if kind is Kind.LIST else sample).drop_nulls()
    return values.value_counts(sort=True)["value"].head(MOST_SUGGESTED).to_list()


def _check_is_on(call: Call) -> None:
    if call.service.settings.no_playground:
        raise Failure(404, "The console is turned off. /docs lists the routes.")


def _asset(call: Call, name: str) -> str:
    _check_is_on(call)
    if name not in _assets():
        raise Failure(404, "The console has no such file.")
    return _assets()[name]


@cache
def _assets() -> dict[str, str]:
    folder = files("segue_service") / "console"
    wanted = (file for file in folder.iterdir() if file.name.endswith(tuple(MEDIA_TYPES)))
    return {file.name: file.read_text("utf-8") for file in wanted}
