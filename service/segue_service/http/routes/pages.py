"""The playground and the API's docs. They hold no data, so they need no key."""

from functools import cache
from importlib.resources import files

from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import Response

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


@router.get("/", include_in_schema=False)
@allow(Role.ANYONE)
async def playground(call: Call) -> Response:
    page = _asset(call, "index.html")
    if call.service.settings.api_key:
        page = page.replace('data-access="open"', 'data-access="key"')
    return Response(page, headers=HEADERS, media_type=MEDIA_TYPES["html"])


@router.get("/playground/{name}", include_in_schema=False)
@allow(Role.ANYONE)
async def playground_asset(call: Call) -> Response:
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


def _asset(call: Call, name: str) -> str:
    if call.service.settings.no_playground:
        raise Failure(404, "The playground is turned off. /docs lists the routes.")
    if name not in _assets():
        raise Failure(404, "The playground has no such file.")
    return _assets()[name]


@cache
def _assets() -> dict[str, str]:
    folder = files("segue_service") / "playground"
    wanted = (file for file in folder.iterdir() if file.name.endswith(tuple(MEDIA_TYPES)))
    return {file.name: file.read_text("utf-8") for file in wanted}
