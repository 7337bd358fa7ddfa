"""A request on its way to an answer, and the caller who waits for it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, Field

from segue.data.visits import is_new_visit
from segue.live.counts import LiveCounts
from segue.ranking.entries import Event, Id
from segue.ranking.request import ListRequest, PageRequest, Request, SimilarRequest, UserFields

AnyFields = TypeVar("AnyFields", bound=UserFields)


class _StoredUser(BaseModel):
    user_id: Id | None = Field(
        None, description="Use the stored history. `history` is appended for this request only."
    )


class RecommendRequest(_StoredUser, Request):
    """Ask what comes next after a history, sent or stored."""


class SimilarItemsRequest(_StoredUser, SimilarRequest):
    """Ask for the items nearest to one item. With a user, they lean to that user's taste."""


class RecommendPageRequest(_StoredUser, PageRequest):
    """Ask for several lists for one user, with no item twice."""


@dataclass(slots=True)
class Pending:
    """A request, and what the store has added to it."""

    request: ListRequest
    request_id: str
    user_id: str | None = None
    stored: Sequence[Event] = ()
    ignored: Sequence[str] = ()
    """The items that `max_shown` leaves out."""
    store_failed: bool = False
    units: float = 1
    """Its rough size, which `Engine.work` sets."""


@dataclass(slots=True)
class Caller:
    request_id: str
    leaving: Callable[[], Awaitable[object]] | None = None
    """Waits until it has closed its connection, after which its queued work can be dropped."""
    sent_large_body: bool = False
    """Whether its body has too many values to work through on the event loop."""
    is_preview: bool = False
    """Whether it only tries a request out, so that its lists are not recorded or counted."""

    def batch_id(self, row: int) -> str:
        """Each list of a batch has an ID of its own, for events to refer to."""
        return f"{self.request_id}-{row}"


def with_stored(request: AnyFields, stored: Sequence[Event], live: LiveCounts) -> AnyFields:
    """A user's request, with their stored events first, and `at` defaulting to now."""
    sent, at, now = request.history, request.at, time.time()
    last = max([0, *(event.get("timestamp") or 0 for event in (*stored[-1:], *sent))])
    if at is None and live.is_replaying(now) and not is_new_visit(last, live.clock, by_day=False):
        return request.model_copy(update={"history": [*stored, *sent]})  # The visit is under way.
    # Events after `at` are cut off, and a caller's clock may be ahead of this one.
    now = max(now, last)
    at = now if at is None else at
    if stored:
        # An entry that is sent with no time is what the user is doing at that moment.
        when = min(now, at)
        sent = [{**e, "timestamp": when} if e.get("timestamp") is None else e for e in sent]
    return request.model_copy(update={"history": [*stored, *sent], "at": at})
