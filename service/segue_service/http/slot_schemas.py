"""The bodies and replies of the routes for slots and for the console."""

from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, StrictInt
from typing_extensions import TypedDict

from segue_service.http.schemas import Body, Reply
from segue_service.inference.pending import RecommendRequest
from segue_service.inference.slot_editor import SlotState
from segue_service.stores.slots import Revision

Number = Annotated[StrictInt, Field(ge=0, le=2**53)]
SEEN = "The revision that you read. If the slot has changed since, the answer is 409."
EXAMPLE: dict[str, Any] = {"k": 4, "model": "popular"}


class SlotBody(Body):
    """A slot, as in the slots file: any fields of a request, and `experiment`."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [EXAMPLE]})

    revision: Number | None = Field(None, description=SEEN)


class RevisionQuery(Body):
    revision: int | None = Field(None, ge=0, description=SEEN)


class RestoreRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"to": 1}]})

    to: Number = Field(description="The revision to bring back. 0 is that of no stored slot.")
    revision: Number | None = Field(None, description=SEEN)


class TrialRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"slot": EXAMPLE}]})

    slot: dict[str, Any] | None = Field(None, description="Default: the slot as it stands.")
    arm: str | None = Field(None, max_length=64, description="Default: the user's own.")
    request: RecommendRequest = Field(default_factory=RecommendRequest)


class TrialReply(Reply):
    mistakes: list[str]


class SlotsReply(TypedDict):
    slots: list[SlotState]


class RevisionsReply(TypedDict):
    revisions: list[Revision]


class NowQuery(Body):
    limit: int = Field(20, ge=1, le=100, description="How many items each list has.")


class NamedItem(TypedDict):
    item_id: str
    title: Any
    count: NotRequired[float]
    users: NotRequired[int]
    offered: NotRequired[bool]
    listed: NotRequired[bool]


class Worker(TypedDict):
    worker: str
    version: str
    feed_lag_seconds: float


class NowReply(TypedDict):
    version: str
    version_created: float
    live: bool
    trending: list[NamedItem]
    half_life_seconds: float
    window_seconds: float
    lists: int
    quality: dict[str, int]
    shown_most: list[NamedItem]
    catalog: dict[str, int]
    new_item_count: int
    new_items: list[NamedItem]
    feed_lag_seconds: float
    workers: list[Worker]


class ArmState(TypedDict):
    share: float
    external: bool
    version: str | None


class ExperimentState(TypedDict):
    name: str
    slots: list[str]
    running: bool
    arms: dict[str, ArmState]
    results: dict[str, Any] | None


class ExperimentsReply(TypedDict):
    journal: bool
    computing: bool
    computed_at: float | None
    simulated: bool
    error: str | None
    experiments: list[ExperimentState]
