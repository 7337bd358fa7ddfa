"""Each call of the API as data: what to send, how to read its reply, and when to send it again."""

import random
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any, Generic, NamedTuple, NotRequired, Protocol, Self, TypedDict, TypeVar
from urllib.parse import quote

import httpx
import orjson

from segue.errors import RequestError, SegueError
from segue.ranking.entries import events_of_frame
from segue.ranking.recommendation import Recommendation, ScoredItem
from segue.ranking.request import DEFAULT_K

Id = str | int
Context = Mapping[str, str | int | float | bool | None]
Time = float | str | date
Result = TypeVar("Result")

NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
LONGEST_WAIT_SECONDS = 5
EVENTS_PER_CALL = 1_000
BYTES_PER_CALL = (1 << 20) - len('{"events":[]}')
"""The service's limits on `POST /events`."""


class Event(TypedDict):
    """One entry of a history."""

    item_id: Id
    timestamp: NotRequired[float | str | datetime | None]
    event_type: NotRequired[str | None]


class UserEvent(Event):
    """An event to store."""

    user_id: Id
    event_id: NotRequired[Id | None]
    request_id: NotRequired[str | None]
    """That of the reply in which the user was shown this item."""
    quantity: NotRequired[float | None]
    value: NotRequired[float | Decimal | None]
    """What the whole line was worth."""
    rating: NotRequired[float | None]
    context: NotRequired[Context | None]


class Frame(Protocol):
    """A pandas, polars or Arrow frame with `item_id`, and perhaps `timestamp` and `event_type`."""

    @property
    def columns(self) -> Any: ...


History = Iterable[Id | Event] | Frame


_Period = TypedDict("_Period", {"from": Time, "until": Time}, total=False)


class Boost(_Period, total=False):
    """A `factor` on the items of `filter` or `items`, or else a `column` and its `power`."""

    factor: float
    filter: Mapping[str, Any]
    items: Sequence[Id]
    column: str
    power: float


class Pin(_Period):
    item_id: Id
    position: int


class MaxShown(TypedDict):
    times: int
    days: float


class _ListFields(TypedDict, total=False):
    exclude: Sequence[Id]
    candidates: Sequence[Id]
    candidate_weight: float
    filter: Mapping[str, Any]
    max_per: Mapping[str, int]
    diversity: float
    include: Sequence[str]
    boost: Sequence[Boost]
    pin: Sequence[Pin]
    cursor: str | bool
    slot: str
    explain: bool


class _NextFields(TypedDict, total=False):
    model: str
    mode: str
    exclude_seen: bool | Sequence[str]
    only_seen: bool | Sequence[str]
    max_shown: MaxShown


class UserOptions(TypedDict, total=False):
    user_id: Id
    at: Time
    cart: Sequence[Id]
    context: Context


class Options(UserOptions, _ListFields, _NextFields):
    pass


class SimilarOptions(UserOptions, _ListFields, total=False):
    history: History


class Row(_ListFields, _NextFields, total=False):
    """One list of a page. With `item_id`, it has the items similar to that one."""

    k: int
    item_id: Id


@dataclass(slots=True, kw_only=True)
class Reply(Recommendation):
    request_id: str


class Stored(NamedTuple):
    accepted: int
    duplicates: int


class Updated(NamedTuple):
    updated: int
    new_items: list[str]
    """The IDs that the catalog lacked, and now has. A mistyped one shows here."""
    new_columns: list[str]


class Unavailable(int):
    """How many items are unavailable."""

    new_items: Sequence[str] = ()
    """The call's IDs that Segue has never met. A mistyped one shows here."""


class ServiceError(SegueError):
    """The service refused a call, or could not be reached."""

    def __init__(self, message: str, code: str = "unreachable", status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.events_sent = 0
        """After `send_events`: how many of the first events were stored before this failure."""


@dataclass(frozen=True)
class Call(Generic[Result]):
    method: str
    path: str
    read: Callable[[Any], Result]
    body: object = None
    repeatable: bool = True
    """Whether to send it again when it may have been carried out already."""

    def content(self) -> bytes | None:
        return None if self.body is None else _json(self.body)

    def wait(self, outcome: httpx.Response | httpx.RequestError, attempt: int) -> float | None:
        """The seconds until it should be sent again, or None if it should not be."""
        backoff = min(0.1 * 2 ** min(attempt, 10), LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
        if isinstance(outcome, httpx.RequestError):
            return backoff if self.repeatable or isinstance(outcome, NEVER_SENT) else None
        if outcome.status_code == 429 or (
            self.repeatable and outcome.status_code in (502, 503, 504)
        ):
            asked = outcome.headers.get("retry-after", "")
            return backoff + (min(float(asked), LONGEST_WAIT_SECONDS) if asked.isdecimal() else 0)
        return None

    def result(self, outcome: httpx.Response | httpx.RequestError) -> Result:
        if isinstance(outcome, httpx.RequestError):
            cause = str(outcome) or type(outcome).__name__
            raise ServiceError(f"Segue did not answer: {cause}") from outcome
        status = outcome.status_code
        try:
            reply = orjson.loads(outcome.content)
            if outcome.is_success:
                return self.read(reply)
            raise _error(reply, status)
        except (ValueError, LookupError, TypeError) as error:
            message = f"The reply, of status {status}, is not Segue's. Check the URL."
            raise ServiceError(message, "bad_reply", status) from error


class Upload:
    """Events, split into as few calls as the service's limits allow, and what became of them."""

    def __init__(self, events: Iterable[UserEvent]) -> None:
        if hasattr(events, "columns"):
            raise RequestError('events: is a data frame. Pass its rows, as `to_dict("records")`.')
        self._parts: list[list[orjson.Fragment]] = [[]]
        size = 0
        for event in events:
            own_id = {"event_id": uuid.uuid4().hex} if event.get("event_id") is None else {}
            text = _json({**event, **own_id})
            if size and (
                len(self._parts[-1]) == EVENTS_PER_CALL or size + len(text) > BYTES_PER_CALL
            ):
                self._parts.append([])
                size = 0
            self._parts[-1].append(orjson.Fragment(text))
            size += len(text) + len(",")
        self.stored = Stored(0, 0)
        self._sent = 0

    def calls(self) -> Iterator[Call[None]]:
        """Send each one before taking the next."""
        for part in self._parts:
            yield Call("POST", "events", self._count, {"events": part})
            self._sent += len(part)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ServiceError) and self._sent:
            error.events_sent = self._sent
            error.args = (f"The first {self._sent:,} events were stored. Of the rest: {error}",)

    def _count(self, reply: Any) -> None:
        accepted, duplicates = self.stored
        self.stored = Stored(accepted + reply["accepted"], duplicates + reply["duplicates"])


def recommend(history: History, k: int, options: Options) -> Call[Reply]:
    return Call("POST", "recommend", _reply, _request({"history": history, "k": k, **options}))


def recommend_batch(requests: Iterable[Mapping[str, Any]]) -> Call[list[Reply | ServiceError]]:
    def read(reply: Any) -> list[Reply | ServiceError]:
        return [_error(one) if "error" in one else _reply(one) for one in reply["results"]]

    return Call("POST", "recommend/batch", read, {"requests": list(map(_request, requests))})


def recommend_page(rows: Iterable[Row], history: History, user: UserOptions) -> Call[list[Reply]]:
    body = _request({"rows": rows, "history": history, **user})
    return Call("POST", "recommend/page", lambda reply: list(map(_reply, reply["rows"])), body)


def similar(item_id: Id, k: int, options: SimilarOptions) -> Call[Reply]:
    return Call("POST", "similar", _reply, _request({"item_id": item_id, "k": k, **options}))


def history(user_id: Id) -> Call[list[Event]]:
    return Call("GET", _user_path(user_id, "history"), itemgetter("history"))


def erase(user_id: Id) -> Call[int]:
    # A repeat would also erase the events that came in between.
    return Call("DELETE", _user_path(user_id, "history"), itemgetter("erased"), repeatable=False)


def merge(user_id: Id, guest_id: Id) -> Call[int]:
    return Call("POST", _user_path(user_id, "merge"), itemgetter("moved"), {"from": guest_id})


def set_availability(
    unavailable: Iterable[Id], available: Iterable[Id], replace: bool
) -> Call[Unavailable]:
    def read(reply: Any) -> Unavailable:
        count = Unavailable(reply["unavailable"])
        count.new_items = reply.get("new_items", [])
        return count

    body = {"unavailable": unavailable, "available": available, "replace": replace}
    # A repeat could undo a change that someone else made in between.
    return Call("PUT", "items/availability", read, body, repeatable=False)


def unavailable() -> Call[list[str]]:
    return Call("GET", "items/availability", itemgetter("unavailable"))


def put_items(items: Iterable[Mapping[str, Any]]) -> Call[Updated]:
    def read(reply: Any) -> Updated:
        return Updated(*map(reply.__getitem__, Updated._fields))

    if hasattr(items, "columns"):
        raise RequestError('items: is a data frame. Pass its rows, as `to_dict("records")`.')
    # As with availability, a repeat could undo someone else's change.
    return Call("PUT", "items", read, {"items": items}, repeatable=False)


def get_items(item_ids: Iterable[Id]) -> Call[list[dict[str, Any]]]:
    return Call("GET", f"items?{_id_query(item_ids)}", itemgetter("items"))


def drop_edits(item_ids: Iterable[Id]) -> Call[int]:
    path = f"items/edits?{_id_query(item_ids)}"
    return Call("DELETE", path, itemgetter("dropped"), repeatable=False)


def slots() -> Call[list[dict[str, Any]]]:
    return Call("GET", "slots", itemgetter("slots"))


def get_slot(name: str) -> Call[dict[str, Any]]:
    return Call("GET", _slot_path(name), dict)


def put_slot(name: str, slot: Mapping[str, Any], overwrite: bool) -> Call[dict[str, Any]]:
    # With no revision it may only create the slot, so that nobody's work is replaced unawares.
    seen = None if overwrite else slot.get("revision", 0)
    return Call("PUT", _slot_path(name), dict, {**slot, "revision": seen}, repeatable=not overwrite)


def delete_slot(name: str, revision: int | None) -> Call[dict[str, Any]]:
    query = "" if revision is None else f"?{httpx.QueryParams(revision=revision)}"
    return Call("DELETE", _slot_path(name) + query, dict, repeatable=False)


def slot_revisions(name: str) -> Call[list[dict[str, Any]]]:
    return Call("GET", f"{_slot_path(name)}/revisions", itemgetter("revisions"))


def restore_slot(name: str, to: int, revision: int | None) -> Call[dict[str, Any]]:
    body = {"to": to, "revision": revision}
    return Call("POST", f"{_slot_path(name)}/restore", dict, body, repeatable=False)


def search(text: str, limit: int) -> Call[list[dict[str, Any]]]:
    return Call("GET", f"items?{httpx.QueryParams(q=text, limit=limit)}", itemgetter("items"))


def model() -> Call[dict[str, Any]]:
    return Call("GET", "model", dict)


def _user_path(user_id: Id, route: str) -> str:
    return f"users/{_segment(user_id)}/{route}"


def _slot_path(name: str) -> str:
    return f"slots/{_segment(name)}"


def _segment(name: Id) -> str:
    # Dots too, or the names "." and ".." would be read as steps in the path.
    return quote(str(name), safe="").replace(".", "%2E")


def _id_query(item_ids: Iterable[Id]) -> httpx.QueryParams:
    ids = [item_ids] if isinstance(item_ids, str | int) else list(map(str, item_ids))
    if not ids:  # `GET /items` with no ID is a search.
        raise RequestError("item_ids: give at least one.")
    return httpx.QueryParams(id=ids)


def _request(fields: Mapping[str, Any]) -> dict[str, Any]:
    # A k that the caller did not choose is left out, so that a slot's k applies.
    request = {name: value for name, value in fields.items() if value is not DEFAULT_K}
    if "history" in request:
        try:
            request["history"] = events_of_frame(request["history"])
        except ValueError as error:
            raise RequestError(f"history: {error}.") from None
    return request


def _json(value: object) -> bytes:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise RequestError(f"The request can't be written as JSON: {error}.") from error


def _plain(value: object) -> object:
    """What JSON has for a value that orjson doesn't know."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    # Iterating over a data frame would give its columns, which would pass for IDs.
    if isinstance(value, Iterable) and not (isinstance(value, bytes) or hasattr(value, "columns")):
        return list(value)
    raise TypeError


def _reply(reply: dict[str, Any]) -> Reply:
    items = [ScoredItem(item.pop("item_id"), item.pop("score"), item) for item in reply["items"]]
    # Only the fields known here, so that a newer service can add others.
    known = {name: reply[name] for name in Reply.__dataclass_fields__ if name in reply}
    known |= {"items": items, "is_paged": "cursor" in reply}
    return Reply(**known)


def _error(reply: dict[str, Any], status: int | None = None) -> ServiceError:
    return ServiceError(reply["error"]["message"], reply["error"]["code"], status)
