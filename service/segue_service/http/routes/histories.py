"""Routes that read and write users' histories."""

from typing import Annotated, Any

from fastapi import Path

from segue.ranking.entries import MAX_ID_LENGTH
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router
from segue_service.http.history_schemas import (
    EraseReply,
    EventsReply,
    EventsRequest,
    HistoryReply,
    MergeReply,
    MergeRequest,
)

router = new_router("Histories")
UserId = Annotated[
    str, Path(min_length=1, max_length=MAX_ID_LENGTH, description="Percent-encoded.")
]


@router.post("/events")
@allow(Role.USER, users=lambda body: [event["user_id"] for event in body.events])
async def add_events(call: Call, body: EventsRequest) -> EventsReply:
    """Store events, all or none. Histories have them at once, and live counts within a second."""
    accepted, duplicates = await call.service.histories.add(body.events)
    if accepted and not call.service.settings.no_live:
        await call.service.settle()
    metrics = call.service.metrics
    metrics.events.inc(accepted)
    metrics.referred_events.inc(sum(event.get("request_id") is not None for event in body.events))
    return {"accepted": accepted, "duplicates": duplicates}


@router.get("/users/{user_id}/history", response_model=HistoryReply)
@allow(Role.ADMIN)
async def read_history(call: Call, user_id: UserId) -> dict[str, Any]:
    """A user's stored events, oldest first. Needs the admin key."""
    [history] = await call.service.histories.read([user_id])
    return {"history": history}


@router.delete("/users/{user_id}/history")
@allow(Role.ADMIN)
async def erase_history(call: Call, user_id: UserId) -> EraseReply:
    """Erase a user. Events dated before now are ignored from here on. Needs the admin key."""
    return {"erased": await call.service.histories.erase(user_id)}


@router.post("/users/{user_id}/merge")
async def merge_history(call: Call, user_id: UserId, body: MergeRequest) -> MergeReply:
    """Move a guest's history to the user who logged in. Safe to repeat."""
    return {"moved": await call.service.histories.merge(body.guest_id, user_id)}
