"""Sends the calls, with time-outs and retries. Every failure is a `ServiceError`."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self, Unpack

import httpx
import jwt

from segue.client import calls
from segue.client.calls import (
    Call,
    Event,
    History,
    Id,
    Options,
    Reply,
    Result,
    Row,
    ServiceError,
    SimilarOptions,
    Stored,
    Unavailable,
    Updated,
    Upload,
    UserEvent,
    UserOptions,
)
from segue.errors import RequestError
from segue.ranking.request import DEFAULT_K

LOCAL = "http://127.0.0.1:8000"
TOKEN_SECONDS = 3_600


class Client:
    """Safe to share between threads. `timeout` is in seconds, for each of `1 + retries` tries."""

    def __init__(
        self, url: str = LOCAL, *, key: str | None = None, timeout: float = 5, retries: int = 2
    ) -> None:
        options: dict[str, Any] = {"base_url": url, "headers": _headers(key), "timeout": timeout}
        self._open = partial(httpx.Client, **options, verify=httpx.create_ssl_context())
        # Threads that share an httpx client can close each other's connections, so a call has one
        # to itself while it lasts.
        self._idle = deque([self._open()])
        self._key, self._retries = key, retries

    def recommend(
        self, history: History = (), k: int = DEFAULT_K, **options: Unpack[Options]
    ) -> Reply:
        """What comes next after a history, a stored one named by `user_id`, or both."""
        return self._send(calls.recommend(history, k, options))

    def recommend_batch(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply | ServiceError]:
        """An answer for each request, in order. One that fails has its error in its place."""
        return self._send(calls.recommend_batch(requests))

    def recommend_page(
        self, rows: Iterable[Row], history: History = (), **user: Unpack[UserOptions]
    ) -> list[Reply]:
        """A list for each row, all for one user, with no item twice."""
        return self._send(calls.recommend_page(rows, history, user))

    def similar(self, item_id: Id, k: int = DEFAULT_K, **options: Unpack[SimilarOptions]) -> Reply:
        """The items nearest to one item. With a user, they lean to that user's taste."""
        return self._send(calls.similar(item_id, k, options))

    def send_events(self, events: Iterable[UserEvent]) -> Stored:
        """Store any number of events. Each gets an `event_id` if need be, so retries are safe."""
        with Upload(events) as upload:
            for call in upload.calls():
                self._send(call)
        return upload.stored

    def history(self, user_id: Id) -> list[Event]:
        """A user's stored events, oldest first."""
        return self._send(calls.history(user_id))

    def erase(self, user_id: Id) -> int:
        """Erase a user, and say how many events went."""
        return self._send(calls.erase(user_id))

    def merge(self, user_id: Id, *, guest_id: Id) -> int:
        """Move a guest's history to a user, and say how many events moved."""
        return self._send(calls.merge(user_id, guest_id))

    def set_availability(
        self, *, unavailable: Iterable[Id] = (), available: Iterable[Id] = (), replace: bool = False
    ) -> Unavailable:
        """Say which items must not be returned, and get how many there now are."""
        return self._send(calls.set_availability(unavailable, available, replace))

    def unavailable(self) -> list[str]:
        """The items that are switched off."""
        return self._send(calls.unavailable())

    def put_items(self, items: Iterable[Mapping[str, Any]]) -> Updated:
        """Add or change up to 1,000 items, all or none. A column that is left out stays."""
        return self._send(calls.put_items(items))

    def get_items(self, item_ids: Iterable[Id]) -> list[dict[str, Any]]:
        """What Segue holds of up to 100 items. Unknown IDs are left out."""
        return self._send(calls.get_items(item_ids))

    def drop_edits(self, item_ids: Iterable[Id]) -> int:
        """Undo `put_items` for up to 100 items, and say how many of them Segue knew."""
        return self._send(calls.drop_edits(item_ids))

    def slots(self) -> list[dict[str, Any]]:
        """Every slot, each with its `name`, `source`, `revision`, `slot` and `mistakes`."""
        return self._send(calls.slots())

    def get_slot(self, name: str) -> dict[str, Any]:
        """A slot with its `revision`, to change and give to `put_slot`."""
        return self._send(calls.get_slot(name))

    def put_slot(
        self, name: str, slot: Mapping[str, Any], *, overwrite: bool = False
    ) -> dict[str, Any]:
        """Store a new slot, or one from `get_slot`. It fails if anyone has saved in between."""
        return self._send(calls.put_slot(name, slot, overwrite))

    def delete_slot(self, name: str, *, revision: int | None = None) -> dict[str, Any]:
        """Delete a stored slot, which puts the file's back in force."""
        return self._send(calls.delete_slot(name, revision))

    def slot_revisions(self, name: str) -> list[dict[str, Any]]:
        """Newest first."""
        return self._send(calls.slot_revisions(name))

    def restore_slot(self, name: str, to: int, *, revision: int | None = None) -> dict[str, Any]:
        """Store the earlier revision `to` as the newest."""
        return self._send(calls.restore_slot(name, to, revision))

    def search(self, text: str, limit: int = 20) -> list[dict[str, Any]]:
        """The items whose title has these words."""
        return self._send(calls.search(text, limit))

    def model(self) -> dict[str, Any]:
        """The live version and its figures."""
        return self._send(calls.model())

    def token(self, user_id: Id, seconds: float = TOKEN_SECONDS) -> str:
        """A credential for one user's page or app, signed with this client's API key."""
        return _token(self._key, user_id, seconds)

    def close(self) -> None:
        for http in list(self._idle):
            http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[Result]) -> Result:
        content, attempt = call.content(), 0
        outcome: httpx.Response | httpx.RequestError
        while True:
            try:
                http = self._idle.pop()
            except IndexError:
                http = self._open()
            try:
                outcome = http.request(call.method, call.path, content=content)
            except httpx.RequestError as error:
                outcome = error
            finally:
                self._idle.append(http)
            if attempt >= self._retries or (seconds := call.wait(outcome, attempt)) is None:
                return call.result(outcome)
            time.sleep(seconds)
            attempt += 1


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str = LOCAL, *, key: str | None = None, timeout: float = 5, retries: int = 2
    ) -> None:
        self._http = httpx.AsyncClient(base_url=url, headers=_headers(key), timeout=timeout)
        self._key, self._retries = key, retries

    async def recommend(
        self, history: History = (), k: int = DEFAULT_K, **options: Unpack[Options]
    ) -> Reply:
        """What comes next after a history, a stored one named by `user_id`, or both."""
        return await self._send(calls.recommend(history, k, options))

    async def recommend_batch(
        self, requests: Iterable[Mapping[str, Any]]
    ) -> list[Reply | ServiceError]:
        """An answer for each request, in order. One that fails has its error in its place."""
        return await self._send(calls.recommend_batch(requests))

    async def recommend_page(
        self, rows: Iterable[Row], history: History = (), **user: Unpack[UserOptions]
    ) -> list[Reply]:
        """A list for each row, all for one user, with no item twice."""
        return await self._send(calls.recommend_page(rows, history, user))

    async def similar(
        self, item_id: Id, k: int = DEFAULT_K, **options: Unpack[SimilarOptions]
    ) -> Reply:
        """The items nearest to one item. With a user, they lean to that user's taste."""
        return await self._send(calls.similar(item_id, k, options))

    async def send_events(self, events: Iterable[UserEvent]) -> Stored:
        """Store any number of events. Each gets an `event_id` if need be, so retries are safe."""
        with Upload(events) as upload:
            for call in upload.calls():
                await self._send(call)
        return upload.stored

    async def history(self, user_id: Id) -> list[Event]:
        """A user's stored events, oldest first."""
        return await self._send(calls.history(user_id))

    async def erase(self, user_id: Id) -> int:
        """Erase a user, and say how many events went."""
        return await self._send(calls.erase(user_id))

    async def merge(self, user_id: Id, *, guest_id: Id) -> int:
        """Move a guest's history to a user, and say how many events moved."""
        return await self._send(calls.merge(user_id, guest_id))

    async def set_availability(
        self, *, unavailable: Iterable[Id] = (), available: Iterable[Id] = (), replace: bool = False
    ) -> Unavailable:
        """Say which items must not be returned, and get how many there now are."""
        return await self._send(calls.set_availability(unavailable, available, replace))

    async def unavailable(self) -> list[str]:
        """The items that are switched off."""
        return await self._send(calls.unavailable())

    async def put_items(self, items: Iterable[Mapping[str, Any]]) -> Updated:
        """Add or change up to 1,000 items, all or none. A column that is left out stays."""
        return await self._send(calls.put_items(items))

    async def get_items(self, item_ids: Iterable[Id]) -> list[dict[str, Any]]:
        """What Segue holds of up to 100 items. Unknown IDs are left out."""
        return await self._send(calls.get_items(item_ids))

    async def drop_edits(self, item_ids: Iterable[Id]) -> int:
        """Undo `put_items` for up to 100 items, and say how many of them Segue knew."""
        return await self._send(calls.drop_edits(item_ids))

    async def slots(self) -> list[dict[str, Any]]:
        """Every slot, each with its `name`, `source`, `revision`, `slot` and `mistakes`."""
        return await self._send(calls.slots())

    async def get_slot(self, name: str) -> dict[str, Any]:
        """A slot with its `revision`, to change and give to `put_slot`."""
        return await self._send(calls.get_slot(name))

    async def put_slot(
        self, name: str, slot: Mapping[str, Any], *, overwrite: bool = False
    ) -> dict[str, Any]:
        """Store a new slot, or one from `get_slot`. It fails if anyone has saved in between."""
        return await self._send(calls.put_slot(name, slot, overwrite))

    async def delete_slot(self, name: str, *, revision: int | None = None) -> dict[str, Any]:
        """Delete a stored slot, which puts the file's back in force."""
        return await self._send(calls.delete_slot(name, revision))

    async def slot_revisions(self, name: str) -> list[dict[str, Any]]:
        """Newest first."""
        return await self._send(calls.slot_revisions(name))

    async def restore_slot(
        self, name: str, to: int, *, revision: int | None = None
    ) -> dict[str, Any]:
        """Store the earlier revision `to` as the newest."""
        return await self._send(calls.restore_slot(name, to, revision))

    async def search(self, text: str, limit: int = 20) -> list[dict[str, Any]]:
        """The items whose title has these words."""
        return await self._send(calls.search(text, limit))

    async def model(self) -> dict[str, Any]:
        """The live version and its figures."""
        return await self._send(calls.model())

    def token(self, user_id: Id, seconds: float = TOKEN_SECONDS) -> str:
        """A credential for one user's page or app, signed with this client's API key."""
        return _token(self._key, user_id, seconds)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send(self, call: Call[Result]) -> Result:
        content, attempt = call.content(), 0
        outcome: httpx.Response | httpx.RequestError
        while True:
            try:
                outcome = await self._http.request(call.method, call.path, content=content)
            except httpx.RequestError as error:
                outcome = error
            if attempt >= self._retries or (seconds := call.wait(outcome, attempt)) is None:
                return call.result(outcome)
            await asyncio.sleep(seconds)
            attempt += 1


def _token(key: str | None, user_id: Id, seconds: float) -> str:
    if not key:
        raise RequestError("A token is signed with an API key. Pass `key=` to the client.")
    if user_id is None or user_id == "":
        raise RequestError("user_id: a token needs one. For a guest, make up an ID.")
    return jwt.encode({"sub": str(user_id), "exp": math.ceil(time.time() + seconds)}, key, "HS256")


def _headers(key: str | None) -> dict[str, str]:
    return {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )
