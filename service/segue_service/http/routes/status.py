"""Routes about the service itself."""

import asyncio
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse, Response

from segue.data.visits import Question
from segue.ranking.request import Request
from segue.ranking.slots import Slot
from segue_service.errors import device_lost, gpu_failed
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router
from segue_service.http.schemas import ModelReply, ProbeReply, SlotSummary

router = new_router("Status")


@router.get("/model", response_model=ModelReply)
async def model(call: Call) -> dict[str, Any]:
    """The live version: its models and slots, its validation figures and its training data."""
    recommender = call.service.versions.live.recommender
    manifest, registry = recommender.manifest, recommender.registry
    return {
        "version": manifest.version,
        "created": manifest.created,
        "device": recommender.runtime.device,
        "runtime": recommender.runtime.name,
        "default_model": registry.default_model,
        "question_defaults": {
            question.value: registry.choose(question=question)._asdict() for question in Question
        },
        "slots": {slot.name: _summary(slot) for slot in recommender.slots if slot.arm is None},
        "models": {
            name: {
                "modes": [mode for model, mode in registry.model_keys if model == name and mode],
                "default_mode": entry.default_mode,
            }
            for name, entry in manifest.models.items()
        },
        "exclude_seen": manifest.exclude_seen,
        "event_types": manifest.event_types,
        "columns": recommender.catalog.columns,
        "context_columns": manifest.context_columns,
        "live": not call.service.settings.no_live,
        "half_lives": recommender.live.half_lives.tolist(),
        "title_column": manifest.title_column,
        "encoder": manifest.encoder,
        "holdout": manifest.holdout.kind,
        "validation": manifest.validation,
        "data": manifest.data.model_dump(),
    }


@router.get("/healthz")
@allow(Role.ANYONE)
async def healthz(call: Call) -> ProbeReply:
    """The worker is alive."""
    return _probe()


@router.get("/readyz")
@allow(Role.ANYONE)
async def readyz(call: Call) -> ProbeReply:
    """A version is loaded and warm, as a worker answers nothing until then.

    It stays ready while the history store is down, since it can still answer.
    """
    return _probe()


@router.get("/metrics", response_class=PlainTextResponse)
@allow(Role.ANYONE)
async def read_metrics(call: Call) -> Response:
    """Every worker's metrics, for Prometheus."""
    call.service.tally.flush()
    text = await asyncio.to_thread(call.service.metrics.exposition)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _probe() -> ProbeReply:
    if device_lost.is_set():
        raise gpu_failed()
    return {"status": "ok"}


def _summary(slot: Slot) -> SlotSummary:
    request = Request.model_construct(**slot.defaults, filter=next(iter(slot.filters), None))
    defaults = request.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude_none=True, warnings=False
    )
    if slot.experiment is None:
        return {"defaults": defaults, "experiment": None}
    arms = slot.experiment.arms.items()
    return {
        "defaults": defaults,
        "experiment": {
            "name": slot.experiment.name,
            "arms": {name: {"share": arm.share, "external": arm.external} for name, arm in arms},
        },
    }
