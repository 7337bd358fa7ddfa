"""Routes that rank items."""

import asyncio
from time import perf_counter
from typing import Any

from starlette.responses import Response

from segue.ranking.recommendation import Recommendation
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router, to_json
from segue_service.http.errors import as_failure
from segue_service.http.schemas import BatchReply, BatchRequest, PageReply, Reply
from segue_service.inference.pending import (
    Caller,
    RecommendPageRequest,
    RecommendRequest,
    SimilarItemsRequest,
)
from segue_service.inference.service import Answer

router = new_router("Recommendations")


@router.post("/recommend", response_model=Reply)
@allow(Role.USER, users=lambda body: [body.user_id])
async def recommend(call: Call, body: RecommendRequest) -> dict[str, Any]:
    """What comes next after a history."""
    return _reply(call, await call.service.recommend(body, call.caller))


@router.post("/recommend/page", response_model=PageReply)
@allow(Role.USER, users=lambda body: [body.user_id])
async def recommend_page(call: Call, body: RecommendPageRequest) -> dict[str, Any]:
    """Several lists for one user, with no item twice. Each has a `request_id` of its own."""
    rows = enumerate(await call.service.recommend_page(body, call.caller))
    return {"rows": [_reply(call, answer, call.caller.batch_id(row)) for row, answer in rows]}


@router.post("/recommend/batch", response_model=BatchReply)
@allow(Role.USER, users=lambda body: [getattr(each, "user_id", None) for each in body.requests])
async def recommend_batch(call: Call, body: BatchRequest) -> Response:
    """Several requests, answered in order. One that fails has an `error` in its place."""
    answers = await call.service.recommend_batch(body.requests, call.caller)
    text = await asyncio.to_thread(_batch_json, answers, call.caller)
    return Response(text, media_type="application/json")


@router.post("/similar", response_model=Reply)
@allow(Role.USER, users=lambda body: [body.user_id])
async def similar(call: Call, body: SimilarItemsRequest) -> dict[str, Any]:
    """The items nearest to one item."""
    return _reply(call, await call.service.recommend(body, call.caller))


def _reply(call: Call, answer: Recommendation, row_id: str | None = None) -> dict[str, Any]:
    labels = answer.model, answer.mode or "", answer.slot or ""
    call.service.metrics.request_seconds(*labels).observe(perf_counter() - call.started)
    return answer.to_reply(row_id or call.caller.request_id)


def _batch_json(answers: list[Answer], caller: Caller) -> bytes:
    """One result at a time, as a single call to orjson would hold the GIL for the whole reply."""
    parts = [b'{"results":[']
    for row, answer in enumerate(answers):
        if isinstance(answer, Exception):
            result = as_failure(answer, caller.batch_id(row)).body()
        else:
            result = answer.to_reply(caller.batch_id(row))
        parts += [b"," if row else b"", to_json(result)]
    return b"".join([*parts, b"]}"])
