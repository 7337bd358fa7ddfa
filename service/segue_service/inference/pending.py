"""A request on its way to an answer, and the caller who waits for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ConfigDict, Field

from segue.ranking.entries import Event, Id
from segue.ranking.request import Request, SimilarRequest


class RecommendRequest(Request):
    """Ask what comes next after a history, sent or stored."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"history": ["A", "B"], "k": 10}]})

    user_id: Id | None = Field(
        None, description="Use the stored history. `history` is appended for this request only."
    )


@dataclass(slots=True)
class Pending:
    """A request, and what the store has added to it."""

    request: RecommendRequest | SimilarRequest
    request_id: str
    user_id: str | None = None
    stored: Sequence[Event] = ()
    ignored: Sequence[str] = ()
    """The items that `max_shown` leaves out."""
    store_failed: bool = False


@dataclass(slots=True)
class Caller:
    request_id: str
    has_left: bool = False
    """Whether it has closed its connection, so that its queued work can be dropped."""
    sent_large_body: bool = False
    """Whether its body has too many values to work through on the event loop."""

    def batch_id(self, row: int) -> str:
        """Each list of a batch has an ID of its own, for events to refer to."""
        return f"{self.request_id}-{row}"
