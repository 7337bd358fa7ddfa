"""The route class: check a call's rights, parse its arguments, run it, count it and log it.

FastAPI finds the route, and writes the OpenAPI spec from its signature. Its dependency solver and
reply checks are skipped, as they take longer than a model does.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any, TypeVar, get_type_hints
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
from segue_service.errors import Failure
from segue_service.http.access import Access, Rights, Role
from segue_service.http.errors import as_failure, error_response
from segue_service.http.hosting import ServiceLoop
from segue_service.http.parsing import is_large, parse_body, read_body
from segue_service.http.schemas import ErrorReply, UserPath
from segue_service.inference.pending import Caller
from segue_service.inference.service import Service
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import UNMATCHED

Function = TypeVar("Function", bound=Callable[..., Any])
NamedUsers = Callable[[Any], Iterable[str | None]]
"""From a route's body to the users that it names."""

WATCH_AFTER_SECONDS = 0.05
"""Only a call that takes this long is worth a task to see whether its caller is still there."""


def allow(role: Role, users: NamedUsers | None = None) -> Callable[[Function], Function]:
    """Say who may call a route. One that doesn't say needs an API key."""
    assert users or role is not Role.USER, "A token is checked against the users that a call names."

    def mark(function: Function) -> Function:
        vars(function).update(role=role, users=users)
        return function

    return mark


class Context:
    """What all of one app's routes share. It is kept as `app.state.segue`."""

    def __init__(self, service: Service, access: Access) -> None:
        self.service, self.access = service, access
        self.loop = ServiceLoop(service)


class Call(Request):
    """One HTTP call, and the service that is to answer it."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.started = perf_counter()
        self.context: Context = scope["app"].state.segue
        self.service = self.context.service
        self.caller = Caller(new_request_id())
        self._watching: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def watch_caller(self) -> None:
        """Set `caller.has_left` if it closes its connection. The body must have been read."""

        async def watch() -> None:
            self.caller.has_left = (await self.receive())["type"] == "http.disconnect"

        def begin() -> None:
            self._watching = asyncio.create_task(watch())

        self._watching = asyncio.get_running_loop().call_later(WATCH_AFTER_SECONDS, begin)

    async def respond(self, route: str, response: Response, send: Send, is_probe: bool) -> None:
        if self._watching:
            self._watching.cancel()
            self._watching = None
        ms = round((perf_counter() - self.started) * 1000, 2)
        request_id, status = self.caller.request_id, response.status_code
        self.service.metrics.requests(route, status).inc()
        if not (self.service.settings.no_access_log or (is_probe and status == 200)):
            fields = {"method": self.scope["method"], "route": route, "status": status, "ms": ms}
            logging.write("info", "request", request_id=request_id, **fields)
        headers = [
            *response.raw_headers,
            (b"x-request-id", request_id.encode()),
            (b"server-timing", b"total;dur=%.2f" % ms),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})


class Endpoint(APIRoute):
    """A route whose function takes `call`, and any of `body`, `query` and `user_id`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._takes = get_type_hints(self.endpoint)
        self.role: Role = getattr(self.endpoint, "role", Role.API)
        self._named_users: NamedUsers | None = getattr(self.endpoint, "users", None)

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
        call.caller.is_preview = b"x-segue-preview" in headers
        try:
            if scope["method"] not in (self.methods or ()):
                self._check_method(scope)
            rights = call.context.access.check(self.role, headers)
            body = None
            if "body" in self._takes:
                body = await read_body(receive, headers)
                call.watch_caller()
            response = await call.context.loop.run(self._answer, call, rights, body)
        except HTTPException:
            raise  # From a parent app's middleware, such as its limit on bodies.
        except Exception as error:
            response = error_response(as_failure(error, call.caller.request_id))
        await call.respond(self.path, response, send, is_probe=self.role is Role.ANYONE)
        await call.context.loop.settle()

    def _check_method(self, scope: Scope) -> None:
        if scope["method"] != "HEAD" or "GET" not in (self.methods or ()):
            routes = [each for each in scope["app"].routes if isinstance(each, Endpoint)]
            allowed = [m for each in routes if each.path == self.path for m in each.methods or ()]
            methods = ", ".join(allowed)
            raise Failure(405, f"This route takes {methods}.", headers={"Allow": methods})

    async def _answer(self, call: Call, rights: Rights, body: bytes | None) -> Response:
        service, arguments = call.service, self._path_and_query(call)
        rights.check_users([arguments.get("user_id")])
        if body is not None:
            started, parse = perf_counter(), partial(parse_body, self._takes["body"], body)
            if is_large(body):
                call.caller.sent_large_body = True
                arguments["body"] = await service.batcher.in_thread("parse", parse, call.caller)
            else:
                arguments["body"] = parse()
            service.metrics.stages["parse"].observe(perf_counter() - started)
            if self._named_users:
                rights.check_users(self._named_users(arguments["body"]))
        result = await self.endpoint(call, **arguments)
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
    return await Call(scope, receive).respond(UNMATCHED, error_response(failure), send, False)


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
