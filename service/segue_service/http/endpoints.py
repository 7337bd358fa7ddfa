"""The route class: check a call's key, parse its arguments, run it, count it and log it.

FastAPI finds the route, and writes the OpenAPI spec from its signature. Its dependency solver and
reply checks are skipped, as they take longer than a model does.
"""

import asyncio
from time import perf_counter
from typing import Any, get_type_hints
from urllib.parse import unquote

import orjson
from fastapi import APIRouter
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from segue.errors import RequestError, describe
from segue.ranking.recommendation import new_request_id
from segue_service.errors import Failure, overloaded
from segue_service.http.access import OPEN_ROUTES, Access
from segue_service.http.errors import as_failure, error_response
from segue_service.http.hosting import ServiceLoop
from segue_service.http.parsing import is_large, parse_body, read_body
from segue_service.http.schemas import ErrorReply, UserPath
from segue_service.inference.batcher import LaneFull
from segue_service.inference.request import Caller
from segue_service.inference.service import Service
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import UNMATCHED

SEND_WHOLE = "segue.send_whole"
"""In a scope, the server's quicker way to send a reply. It gives False if ASGI's must be used."""


class Context:
    """What all of one app's routes share. It is kept as `app.state.segue`."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.access = Access(service.settings)
        self.loop = ServiceLoop(service)
        self._access_log = not service.settings.no_access_log

    def record(self, request_id: str, method: str, route: str, status: int, ms: float) -> None:
        self.service.metrics.requests(route, status).inc()
        if self._access_log and not (status == 200 and route in OPEN_ROUTES):
            fields = {"method": method, "route": route, "status": status, "ms": ms}
            logging.write("info", "request", request_id=request_id, **fields)


class Call(Request):
    """One HTTP call, and the service that is to answer it."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.started = perf_counter()
        self.context: Context = scope["app"].state.segue
        self.service = self.context.service
        # Only `segue serve` can tell that a caller has left.
        self.caller = Caller(new_request_id(), scope.get("state", {}).get("has_left", bool))

    async def respond(self, route: str, response: Response, send: Send) -> None:
        ms = round((perf_counter() - self.started) * 1000, 2)
        request_id, status = self.caller.request_id, response.status_code
        self.context.record(request_id, self.scope["method"], route, status, ms)
        headers = [
            *response.raw_headers,
            (b"x-request-id", request_id.encode()),
            (b"server-timing", b"total;dur=%.2f" % ms),
        ]
        send_whole = self.scope.get(SEND_WHOLE)
        if not (send_whole and send_whole(status, headers, response.body)):
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": response.body})


class Endpoint(APIRoute):
    """A route whose function takes `call`, and any of `body`, `query` and `user_id`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._takes = get_type_hints(self.endpoint)

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if self.param_convertors and b"%" in (scope.get("raw_path") or b""):
            # Match the path before it is decoded, so that a slash in an ID stays in the ID.
            segments = scope["raw_path"].decode("latin-1").split("/")
            path = "/".join(["", *segments[-self.path.count("/") :]])
            if unquote(path) != scope["path"].removeprefix(scope.get("root_path", "")):
                return Match.NONE, {}
            scope = {**scope, "path": path, "root_path": ""}
        if scope.get("method") == "HEAD":
            scope = {**scope, "method": "GET"}
        return super().matches(scope)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        call, headers = Call(scope, receive), dict(scope["headers"])
        try:
            if scope["method"] not in (self.methods or ()):
                self._check_method(scope)
            call.caller.is_admin = call.context.access.check(self.path, headers)
            body = await read_body(receive, headers) if "body" in self._takes else None
            response = await call.context.loop.run(self._answer, call, body)
        except HTTPException:
            raise  # From a parent app's middleware, such as its limit on bodies.
        except Exception as error:
            response = error_response(as_failure(error, call.caller.request_id))
        await call.respond(self.path, response, send)

    def _check_method(self, scope: Scope) -> None:
        if scope["method"] != "HEAD" or "GET" not in (self.methods or ()):
            routes = [each for each in scope["app"].routes if isinstance(each, Endpoint)]
            allowed = [m for each in routes if each.path == self.path for m in each.methods or ()]
            methods = ", ".join(allowed)
            raise Failure(405, f"This route takes {methods}.", headers={"Allow": methods})

    async def _answer(self, call: Call, body: bytes | None) -> Response:
        service, arguments = call.service, self._path_and_query(call)
        if body is not None:
            if service.shedder.is_active and service.shedder.refuses(body):
                await asyncio.sleep(service.shedder.hold_seconds)
                raise overloaded()
            started = perf_counter()
            if is_large(body):
                call.caller.sent_large_body = True
                arguments["body"] = await service.offload(parse_body, self._takes["body"], body)
            else:
                arguments["body"] = parse_body(self._takes["body"], body)
                call.caller.loop_seconds = perf_counter() - started
            service.metrics.stages["parse"].observe(perf_counter() - started)
        try:
            result = await self.endpoint(call, **arguments)
        except LaneFull as full:
            service.shedder.learn(body or b"", full)
            raise
        if isinstance(result, Response):
            return result
        started = perf_counter()
        response = Response(to_json(result), media_type="application/json")
        service.metrics.stages["reply"].observe(perf_counter() - started)
        return response

    def _path_and_query(self, call: Call) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        try:
            if "user_id" in self._takes:
                text = unquote(call.path_params["user_id"], errors="strict")
                arguments["user_id"] = UserPath(user_id=text).user_id
            if "query" in self._takes:
                arguments["query"] = self._takes["query"].model_validate(dict(call.query_params))
        except UnicodeDecodeError:
            raise RequestError("user_id: is not percent-encoded UTF-8.") from None
        except ValidationError as error:
            raise RequestError(describe(error)) from None
        return arguments


async def no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    failure = Failure(404, "There is no such route. /docs lists them.")
    return await Call(scope, receive).respond(UNMATCHED, error_response(failure), send)


def to_json(result: object) -> bytes:
    return orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY)


def new_router(tag: str) -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": ErrorReply, "description": "The call was refused."},
        "5XX": {"model": ErrorReply, "description": "The service could not answer."},
    }
    return APIRouter(
        tags=[tag],
        route_class=Endpoint,
        responses=errors,
        generate_unique_id_function=lambda route: route.name,
    )
