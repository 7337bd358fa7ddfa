"""Routes that say what the whole service is doing. They need the admin key."""

import asyncio
from typing import Annotated, Any

import numpy as np
from fastapi import Query

from segue.kernels.fold import ALL
from segue.live.catalog import LiveCatalog
from segue.live.counts import SHORTEST
from segue.ranking.recommender import Recommender
from segue_service.http.access import Role
from segue_service.http.endpoints import Call, allow, new_router
from segue_service.http.slot_schemas import (
    ArmState,
    ExperimentsReply,
    ExperimentState,
    NowQuery,
    NowReply,
)
from segue_service.stores.activity import Shown

router = new_router("Status")
QUALITIES = ("short", "empty", "fallback", "unknown_items")


@router.get("/now", response_model=NowReply)
@allow(Role.ADMIN)
async def now(call: Call, query: Annotated[NowQuery, Query()]) -> dict[str, Any]:
    """What is trending and new, what all workers have shown, and their lag. Needs the admin key."""
    service, recommender = call.service, call.service.versions.live.recommender
    await service.share_activity(at_once=True)
    (shown, seconds), workers = await service.activity.window(), await service.activity.workers()
    return {
        "version": recommender.manifest.version,
        "version_created": recommender.manifest.created.timestamp(),
        "live": not service.settings.no_live,
        "half_life_seconds": recommender.live.half_lives[SHORTEST],
        "window_seconds": round(seconds),
        "lists": shown.lists,
        "quality": {name: shown.quality[name] for name in QUALITIES},
        **await asyncio.to_thread(_item_lists, recommender, shown, query.limit),
        "feed_lag_seconds": max((own["feed_lag_seconds"] for own in workers.values()), default=0),
        "workers": [
            {"worker": name, "version": own["version"], "feed_lag_seconds": own["feed_lag_seconds"]}
            for name, own in sorted(workers.items())
        ],
    }


@router.get("/experiments")
@allow(Role.ADMIN)
async def experiments(call: Call) -> ExperimentsReply:
    """Each experiment's arms, and its results from the journal. Needs the admin key.

    It answers at once with the last results. While `computing` is true, newer ones are on the way.
    """
    so_far, found = await call.service.results.read(), dict[str, ExperimentState]()
    results = so_far["experiments"]
    for slot in call.service.versions.in_force.slots:
        if slot.name and slot.experiment and slot.arm is None:
            name, arms = slot.experiment.name, slot.experiment.arms
            own = ExperimentState(name=name, slots=[], running=True, arms={}, results=None)
            own = found.setdefault(name, own)
            own["slots"].append(slot.name)
            own["results"] = results.get(name)
            for arm_name, arm in arms.items():
                state = ArmState(share=arm.share, external=arm.external, version=arm.version)
                own["arms"].setdefault(arm_name, state)
    for name in results.keys() - found.keys():
        ended = results[name]
        found[name] = ExperimentState(
            name=name, slots=ended["slots"], running=False, arms={}, results=ended
        )
    return {
        "journal": call.service.settings.journal,
        "computing": so_far["computing"],
        "computed_at": so_far["computed_at"],
        "simulated": so_far["simulated"],
        "error": so_far["error"],
        "experiments": sorted(found.values(), key=lambda own: (not own["running"], own["name"])),
    }


def _item_lists(recommender: Recommender, shown: Shown, limit: int) -> dict[str, Any]:
    live, catalog = recommender.live, recommender.catalog
    trending = live.order(ALL, SHORTEST)[:limit]
    counts = live.tables.taken[trending, SHORTEST] / live.tables.units[SHORTEST]
    taken = zip(trending.tolist(), counts.tolist(), strict=True)
    new = np.arange(len(catalog), len(catalog.ids))
    new = new[catalog.is_listed[new] | (catalog.users[new] > 0)]
    offered = len(catalog) + len(catalog.offered_new)
    return {
        "trending": [_named(catalog, catalog.ids[item], count=own) for item, own in taken if own],
        "shown_most": [_named(catalog, id_, count=n) for id_, n in shown.items.most_common(limit)],
        "catalog": {"items": offered, "shown": min(shown.distinct_items, offered)},
        "new_item_count": len(new),
        "new_items": [
            _named(
                catalog,
                catalog.ids[item],
                users=int(catalog.users[item]),
                offered=bool(catalog.offered[item]),
                listed=bool(catalog.is_listed[item]),
            )
            for item in new[(-catalog.users[new]).argsort(kind="stable")[:limit]].tolist()
        ],
    }


def _named(catalog: LiveCatalog, item_id: str, **figures: float) -> dict[str, Any]:
    column, item = catalog.title_column, catalog.listed([item_id])
    title = catalog.attributes(item, [column])[0][column] if column and item[0] >= 0 else None
    return {"item_id": item_id, "title": title, **figures}
