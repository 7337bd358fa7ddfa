"""Routes about the catalog."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import Query
from starlette.responses import Response

from segue.data.catalog import Catalog, as_read
from segue.live.edits import ID
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router, to_json
from segue_service.http.item_schemas import (
    AvailabilityReply,
    AvailabilityRequest,
    DropReply,
    EditReply,
    IdsQuery,
    ItemsQuery,
    ItemsReply,
    ItemsRequest,
    UnavailableReply,
    checked_edits,
)

router = new_router("Items")


@router.get("/items", response_model=ItemsReply)
async def search_items(call: Call, query: Annotated[ItemsQuery, Query()]) -> dict[str, Any]:
    """The items with these IDs, or else those whose title or ID has these words, by popularity."""
    if not query.id:
        return {"items": await call.service.search(query.q, query.limit, call.caller)}
    catalog, ids = call.service.versions.live.recommender.catalog, list(dict.fromkeys(query.id))
    found = catalog.attributes(catalog.known(ids), catalog.columns)
    return {"items": found, "unknown_items": _unknown(catalog, ids)}


@router.put("/items")
@allow(Role.ADMIN)
async def put_items(call: Call, body: ItemsRequest) -> EditReply:
    """Add or change items, all or none. Safe to repeat. Needs the admin key."""
    await call.service.settle()  # The checks must see what another worker has just stored.
    recommender = call.service.versions.live.recommender
    catalog, currencies = recommender.catalog, recommender.manifest.reading.get("currencies", {})
    edits = await asyncio.to_thread(checked_edits, body.items, catalog, currencies)
    new_columns = [name for name in edits.kinds if name not in catalog.columns]
    await call.service.edit_items(edits)
    new_items = list(edits.cells.get(ID, ()))
    return {"updated": len(body.items), "new_items": new_items, "new_columns": new_columns}


@router.delete("/items/edits")
@allow(Role.ADMIN)
async def drop_edits(call: Call, query: Annotated[IdsQuery, Query()]) -> DropReply:
    """Undo all edits of these items, and get how many Segue knew. Needs the admin key."""
    ids = set(map(as_read, query.id))
    known = len(call.service.versions.live.recommender.catalog.known(ids))
    await call.service.drop_edits(ids)
    return {"dropped": known}


@router.get("/items/availability", response_model=UnavailableReply)
async def read_availability(call: Call) -> Response:
    """The items that are switched off, in order of ID."""
    ids = await call.service.availability.listed()
    text = await asyncio.to_thread(lambda: to_json({"unavailable": ids.sort().to_list()}))
    return Response(text, media_type="application/json")


@router.put("/items/availability")
@allow(Role.ADMIN)
async def set_availability(call: Call, body: AvailabilityRequest) -> AvailabilityReply:
    """Say which items must not be returned, and get how many there are. Needs the admin key."""
    service, ids = call.service, [*body.unavailable, *body.available]
    count = await service.availability.set(body.unavailable, body.available, body.replace)
    new_items = await asyncio.to_thread(_unknown, service.versions.live.recommender.catalog, ids)
    return {"unavailable": count, "new_items": new_items}


def _unknown(catalog: Catalog, ids: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(ids[at] for at in np.flatnonzero(catalog.lookup(ids) < 0).tolist()))
