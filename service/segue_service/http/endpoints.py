"""The route class: check a call's rights, parse its arguments, run it, count it and log it.

FastAPI finds the route, and writes the OpenAPI spec from its signature. Its dependency solver and
reply checks are skipped, as they take longer than a model does.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any, TypeVar, get_origin, get_type_hints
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
from segue_service.http.hosting import ServiceLoop, on_loop
from segue_service.http.parsing import is_large, parse_body, read_body
from segue_service.http.schemas import ErrorReply, UserPath
from segue_service.inference.pending import Caller
from segue_service.inference.service import Service
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import UNMATCHED

Function = TypeVar("Function", bound=Callable[..., Any])
NamedUsers = Callable[[Any], Iterable[str | None]]
"""From a route's body to the users that it names."""

JSON = (b"content-type", b"application/json")
TIMING = b"total;dur=%.2f"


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

    async def respond(
        self, route: str, reply: Response | bytes, send: Send, is_probe: bool = False
    ) -> None:
        """Count the call, send its reply and log it. Bytes are the JSON of a reply that is OK."""
        service, request_id = self.service, self.caller.request_id
        if isinstance(reply, bytes):
            status, body, headers = 200, reply, [(b"content-length", b"%d" % len(reply)), JSON]
        else:
            status, body, headers = reply.status_code, bytes(reply.body), [*reply.raw_headers]
        service.metrics.requests(route, status).inc()
        ms = (perf_counter() - self.started) * 1000
        headers += (b"x-request-id", request_id.encode()), (b"server-timing", TIMING % ms)
        try:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})
        finally:
            service.metrics.flush()
            if not (service.settings.no_access_log or (is_probe and status == 200)):
                logging.write(
                    "info",
                    "request",
                    request_id=request_id,
                    method=self.scope["method"],
                    route=route,
                    status=status,
                    ms=round(ms, 2),
                )


class Endpoint(APIRoute):
    """A route whose function takes `call`, and any of `body`, `query` and `user_id`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._takes = get_type_hints(self.endpoint)
        self._reads_url = bool(self._takes.keys() & {"user_id", "query"})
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
        context, here = call.context, asyncio.get_running_loop()
        call.caller.is_preview = b"x-segue-preview" in headers
        try:
            if scope["method"] not in (self.methods or ()):
                self._check_method(scope)
            rights = context.access.check(self.role, headers)
            body = None
            if "body" in self._takes:
                body = await read_body(receive, headers)
                call.caller.leaving = partial(_leaving, receive, here)
            reply = await context.loop.run(here, self._answer(call, rights, body))
        except HTTPException:
            raise  # From a parent app's middleware, such as its limit on bodies.
        except Exception as error:
            reply = error_response(as_failure(error, call.caller.request_id))
        await call.respond(self.path, reply, send, self.role is Role.ANYONE)
        if context.loop.is_in_thread:  # With no lifespan, nothing would write it at shutdown.
            await context.loop.run(here, call.service.flush_journal())

    def _check_method(self, scope: Scope) -> None:
        if scope["method"] != "HEAD" or "GET" not in (self.methods or ()):
            routes = [each for each in scope["app"].routes if isinstance(each, Endpoint)]
            allowed = [m for each in routes if each.path == self.path for m in each.methods or ()]
            methods = ", ".join(allowed)
            raise Failure(405, f"This route takes {methods}.", headers={"Allow": methods})

    async def _answer(self, call: Call, rights: Rights, body: bytes | None) -> Response | bytes:
        service, arguments = call.service, {}
        if self._reads_url:
            arguments = self._path_and_query(call)
            rights.check_users([arguments.get("user_id")])
        if body is not None:
            started, model = perf_counter(), self._takes["body"]
            if is_large(body):
                call.caller.sent_large_body, parse = True, partial(parse_body, model, body)
                arguments["body"] = await service.batcher.in_thread("parse", parse, call.caller)
            else:
                arguments["body"] = parse_body(model, body)
            service.metrics.stages["parse"].observe(perf_counter() - started)
            if self._named_users:
                rights.check_users(self._named_users(arguments["body"]))
        result = await self.endpoint(call, **arguments)
        if isinstance(result, Response):
            return result
        started = perf_counter()
        text = to_json(result)
        service.metrics.stages["reply"].observe(perf_counter() - started)
        return text

    def _path_and_query(self, call: Call) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        try:
            if "user_id" in self._takes:
                text = unquote(call.path_params["user_id"], errors="strict")
                arguments["user_id"] = UserPath(user_id=text).user_id
            if "query" in self._takes:
                model, given = self._takes["query"], call.query_params
                fields = model.model_fields.items()
                lists = [name for name, own in fields if get_origin(own.annotation) is list]
                values = {n: given.getlist(n) if n in lists else given[n] for n in given}
                arguments["query"] = model.model_validate(values)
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


async def _leaving(receive: Receive, loop: asyncio.AbstractEventLoop) -> None:
    """Wait for the caller to close its connection. `receive` may be called only on `loop`."""

    async def wait() -> None:
        while (await receive())["type"] != "http.disconnect":
            await asyncio.sleep(1)  # ASGI has no other message after a body, but a test app may.

    await on_loop(loop, wait())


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
