"""Routes about the catalog."""

from typing import Annotated, Any

from fastapi import Query

from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router
from segue_service.http.schemas import (
    AvailabilityReply,
    AvailabilityRequest,
    SearchQuery,
    SearchReply,
)

router = new_router("Items")


@router.get("/items", response_model=SearchReply)
async def search_items(call: Call, query: Annotated[SearchQuery, Query()]) -> dict[str, Any]:
    """The items whose title or ID has these words, most popular first."""
    return {"items": await call.service.search(query.q, query.limit, call.caller)}


@router.put("/items/availability")
@allow(Role.ADMIN)
async def set_availability(call: Call, body: AvailabilityRequest) -> AvailabilityReply:
    """Say which items must not be returned, and get how many there are. Needs the admin key."""
    availability = call.service.availability
    return {"unavailable": await availability.set(body.unavailable, body.available, body.replace)}
