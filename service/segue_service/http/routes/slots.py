"""Routes that read, change and try slots. All need the admin key."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Query
from starlette.responses import Response

from segue.errors import RequestError
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router, to_json
from segue_service.http.slot_schemas import (
    RestoreRequest,
    RevisionQuery,
    RevisionsReply,
    SlotBody,
    SlotsReply,
    TrialReply,
    TrialRequest,
)
from segue_service.inference.pending import Pending
from segue_service.inference.slot_editor import SlotState, no_such_slot

router = new_router("Slots")
_NAME = {"name": "name", "in": "path", "required": True, "description": "Percent-encoded."}
NAMED = {"parameters": [_NAME | {"schema": {"type": "string"}, "example": "sale"}]}


@router.get("/slots")
@allow(Role.ADMIN)
async def list_slots(call: Call) -> SlotsReply:
    """The stored slots, the file's and the deleted ones, by name. Needs the admin key."""
    return {"slots": await call.service.slots.listed()}


@router.put("/slots/{name}", response_model=SlotState, openapi_extra=NAMED)
@allow(Role.ADMIN)
async def put_slot(call: Call, body: SlotBody) -> Response:
    """Check a slot against the catalog, and store it over the file's. Needs the admin key."""
    slot, seen = body.model_extra or {}, _seen(call, body.revision)
    return _tagged(await call.service.slots.put(_name(call), slot, seen))


@router.get("/slots/{name}", response_model=SlotBody, openapi_extra=NAMED)
@allow(Role.ADMIN)
async def read_slot(call: Call) -> Response:
    """The slot with its `revision`, ready to change and put back. Needs the admin key."""
    state = await call.service.slots.read(_name(call))
    if state["slot"] is None:
        raise no_such_slot(state["name"])
    return _tagged({**state["slot"], "revision": state["revision"]})


@router.get("/slots/{name}/revisions", openapi_extra=NAMED)
@allow(Role.ADMIN)
async def list_revisions(call: Call) -> RevisionsReply:
    """The last 50, newest first. A deletion's `slot` is null. Needs the admin key."""
    return {"revisions": await call.service.slots.revisions(_name(call))}


@router.post("/slots/{name}/restore", response_model=SlotState, openapi_extra=NAMED)
@allow(Role.ADMIN)
async def restore_slot(call: Call, body: RestoreRequest) -> Response:
    """Store an earlier revision as the newest. Needs the admin key."""
    seen = _seen(call, body.revision)
    return _tagged(await call.service.slots.restore(_name(call), body.to, seen))


@router.post("/slots/{name}/try", response_model=TrialReply, openapi_extra=NAMED)
@allow(Role.ADMIN)
async def try_slot(call: Call, body: TrialRequest) -> dict[str, Any]:
    """The list that a slot would give. Nothing is stored or recorded. Needs the admin key."""
    if body.request.slot is not None:
        raise RequestError("request.slot: leave it out, as the path names the slot.")
    caller = call.caller
    pending = Pending(body.request, caller.request_id, body.request.user_id)
    answer, mistakes = await call.service.try_slot(
        _name(call), body.slot, body.arm, pending, caller
    )
    return answer.to_reply(caller.request_id) | {"mistakes": mistakes}


@router.delete("/slots/{name}", response_model=SlotState, openapi_extra=NAMED)
@allow(Role.ADMIN)
async def delete_slot(call: Call, query: Annotated[RevisionQuery, Query()]) -> Response:
    """Delete a stored slot, which puts the file's back in force. Needs the admin key."""
    return _tagged(await call.service.slots.delete(_name(call), _seen(call, query.revision)))


def _name(call: Call) -> str:
    return unquote(call.path_params["name"])


def _seen(call: Call, revision: int | None) -> int | None:
    """The revision that the caller has read, which HTTP's own header may give too."""
    if (tag := call.headers.get("if-match", "*")) == "*":
        return revision
    if not (found := re.fullmatch(r'(?:W/)?"?([0-9]{1,16})"?', tag)):
        raise RequestError("If-Match: must be the slot's ETag, which is its revision in quotes.")
    return int(found[1])


def _tagged(reply: SlotState | dict[str, Any]) -> Response:
    headers = {"ETag": f'"{reply["revision"]}"', "Cache-Control": "no-store"}
    return Response(to_json(reply), headers=headers, media_type="application/json")
