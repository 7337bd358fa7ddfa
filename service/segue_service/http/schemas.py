"""The routes' bodies, and their replies as OpenAPI describes them."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from segue.bundle.manifest import DataSummary, Figures
from segue.errors import RequestError, describe
from segue.ranking.entries import Id
from segue.ranking.request import Request
from segue_service.inference.pending import RecommendRequest

MAX_BODY_BYTES = 1 << 20
MAX_BATCH_REQUESTS = 256
MAX_BATCH_RESULTS = 25_600


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _keep_error(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError as error:
        return RequestError(describe(error))


class BatchRequest(Body):
    requests: list[Annotated[RecommendRequest, WrapValidator(_keep_error)]] = Field(
        max_length=MAX_BATCH_REQUESTS, description="One that is invalid fails alone."
    )

    @model_validator(mode="after")
    def _limit_results(self) -> Self:
        if sum(r.length for r in self.requests if isinstance(r, Request)) > MAX_BATCH_RESULTS:
            raise ValueError(f"requests: their k add up to over {MAX_BATCH_RESULTS:,} results.")
        return self


class UserPath(Body):
    user_id: Id


@with_config(ConfigDict(extra="allow"))
class Item(TypedDict):
    """An item, with columns of the item file."""

    item_id: str


@with_config(ConfigDict(extra="allow"))
class ScoredItem(Item):
    """An item, with the columns that `include` named."""

    score: float


class Reply(TypedDict):
    request_id: str
    items: list[ScoredItem]
    model: str
    mode: str | None
    version: str
    source: Literal["model", "popular"]
    unknown_items: list[str]
    unknown_candidates: list[str]
    degraded: list[str]
    slot: NotRequired[str]
    arm: NotRequired[str]
    cursor: NotRequired[str | None]
    explanation: NotRequired[dict[str, Any]]


class PageReply(TypedDict):
    rows: list[Reply]


class Error(TypedDict):
    code: str
    message: str


class ErrorReply(TypedDict):
    error: Error


class BatchReply(TypedDict):
    results: list[Reply | ErrorReply]


class ModelModes(TypedDict):
    modes: list[str]
    default_mode: str | None


class ModelChoice(TypedDict):
    model: str
    mode: str | None


class ArmSummary(TypedDict):
    share: float
    external: bool


class ExperimentSummary(TypedDict):
    name: str
    arms: dict[str, ArmSummary]


class SlotSummary(TypedDict):
    defaults: dict[str, Any]
    experiment: ExperimentSummary | None


class ModelReply(TypedDict):
    version: str
    created: datetime
    device: str
    runtime: str
    default_model: str
    question_defaults: dict[str, ModelChoice]
    models: dict[str, ModelModes]
    slots: dict[str, SlotSummary]
    exclude_seen: bool
    event_types: list[str]
    columns: list[str]
    context_columns: list[str]
    live: bool
    half_lives: list[float]
    title_column: str | None
    encoder: str | None
    holdout: str
    validation: Figures
    data: DataSummary


class ProbeReply(TypedDict):
    status: Literal["ok"]
