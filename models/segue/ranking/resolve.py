"""The first stage: a plan (`planning.py`) and a user (`users.py`) become a job for one model."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from segue.arrays import Ints
from segue.bundle.opening import Version
from segue.data.catalog import Catalog
from segue.data.history import History
from segue.ranking.cursors import ItemHashes, Scroll, item_hash
from segue.ranking.jobs import Job
from segue.ranking.model_choice import (
    LIVE_POPULAR,
    POPULAR,
    SIMILAR,
    TRENDING,
    LoadedModels,
    ModelKey,
)
from segue.ranking.planning import Plan, Planner
from segue.ranking.put_items import READERS
from segue.ranking.request import ListRequest, Request, SimilarRequest
from segue.ranking.users import User, UserReader
from segue.search.query import Allowed, Query

LIVE_FOLLOWERS = ModelKey("followers", "live")
REMEMBERED_ITEMS = 50
"""For `diversity`, so many of a cursor's last items count as above its next page."""


class Resolver:
    def __init__(self, version: Version, registry: LoadedModels) -> None:
        self._manifest, self._registry = version.manifest, registry
        self._catalog = registry.live.catalog
        self._hashes = ItemHashes(self._catalog)
        self.planner, self.users = Planner(version, registry), UserReader(version.manifest)
        self.plan = self.planner.plan

    def job(
        self,
        plan: Plan,
        history: History,
        at: float,
        cart: Ints,
        type_names: Sequence[str],
        context: Mapping[str, str] | None = None,
    ) -> Job:
        """A plan for one user, whose history and sorted cart are already in item indices.

        `history.types` index `type_names`. `context` is laid over the request's.
        """
        return self._next_job(plan, self.users.of(history, at, cart, type_names, []), context)

    def job_of_request(self, plan: Plan, user: User | None = None) -> Job:
        """`user` is the request's, if that has been read already."""
        request = plan.request
        user = user or self.users.read(request, self._catalog)
        if isinstance(request, SimilarRequest):
            job = self._similar_job(plan, user, request.item_id)
        else:
            job = self._next_job(plan, user)
        if plan.unknown_candidates and plan.steering and (order := plan.steering.order):
            is_kept = self._allowed_of_unknown(plan).as_mask(len(plan.unknown_candidates))
            job.unknown_places = order.unknown_places(job.query.allowed, is_kept)
        return job

    def go_on(self, job: Job, scroll: Scroll) -> None:
        """Make the job the next page of an endless list."""
        shown = self._hashes.find(scroll.hashes)
        k, allowed = min(job.query.k, scroll.room), job.query.allowed.without(shown)
        job.query, job.scroll = job.query.searching(k, allowed), scroll
        job.above = shown[::-1][: min(scroll.shown, REMEMBERED_ITEMS)]
        if unknown := job.unknown_ids():
            hashes = set(scroll.hashes)
            job.keep_unknown([item_hash(own) not in hashes for own in unknown], scroll.shown)

    def leave_out(self, job: Job, item_ids: Collection[str]) -> None:
        query = job.query
        job.query = query.searching(query.k, query.allowed.without(self._catalog.known(item_ids)))
        if unknown := job.unknown_ids():
            ids = set(item_ids)
            job.keep_unknown([own not in ids for own in unknown])

    def items_left(self, job: Job) -> int:
        """How many items the job could list at most, if k were no limit."""
        size, allowed = len(self._catalog.ids), job.query.allowed.mask
        mask = self._catalog.offered[:size] & (True if allowed is None else allowed[:size])
        mask[job.query.allowed.excluded] = False
        return int(np.count_nonzero(mask)) + len(job.unknown_places.items)

    def _next_job(self, plan: Plan, user: User, context: Mapping[str, str] | None = None) -> Job:
        request = plan.request
        assert isinstance(request, Request)
        allowed = self._allowed(request, user, plan.allowed, self._catalog.size)
        context = {**cast("dict[str, str]", request.context or {}), **(context or {})}
        k, explain = request.length, request.explain
        shared: dict[Hashable, Any] | None = {} if plan.steering else None
        query = Query(user.history, k, allowed, explain, user.at, user.cart, context, shared)
        question = query.question(self._manifest.data.by_day)
        key = self._registry.choose(request.model, request.mode, question)
        if falls_back := not self._can_answer(key, query):
            key = LIVE_POPULAR if self._registry.is_live(LIVE_POPULAR, query) else POPULAR
        return Job(plan, query, question, key, falls_back, user.unknown_items)

    def _similar_job(self, plan: Plan, user: User, item_id: str) -> Job:
        """The item goes last in the history, after the user's others."""
        own, request = self._catalog.known([item_id]), plan.request
        key, others = self._similar_model(int(own[0])) if len(own) else POPULAR, user.history.items
        items = np.concatenate([others[others != own[0]], own]) if key == SIMILAR else own
        history = History(items, np.full(len(items), np.nan), np.zeros_like(items))
        allowed = user.allowed(plan.allowed).without(own)
        query = Query(history, request.length, allowed, request.explain)
        unknown = [*dict.fromkeys([item_id] * (not len(own)) + user.unknown_items)]
        return Job(plan, query, None, key, key == POPULAR, unknown)

    def _similar_model(self, item: int) -> ModelKey:
        """An item with neither text nor training events has a vector that says nothing of it."""
        registry = self._registry
        if item < self._manifest.data.trained_items or (
            self._catalog.has_vector[item] and registry.put_items.text.rows(np.array([item])).any()
        ):
            return SIMILAR
        return LIVE_FOLLOWERS if registry.live.has_followers(item) else POPULAR

    def _allowed(self, request: ListRequest, user: User, allowed: Allowed, size: int) -> Allowed:
        allowed = user.allowed(allowed)
        if not isinstance(request, Request):
            return allowed
        if only_seen := request.only_seen not in (None, False):
            mask = np.zeros(size, np.bool_)
            mask[user.seen(request.only_seen)] = True
            allowed = allowed.within(mask)
        exclude_seen = request.exclude_seen
        if exclude_seen is None:
            exclude_seen = self._manifest.exclude_seen and not only_seen
        return allowed.without(user.seen(exclude_seen))

    def _allowed_of_unknown(self, plan: Plan) -> Allowed:
        """The request again, over a catalog of only its unknown candidates.

        They have no columns, so like new items they pass no filter.
        """
        request, ids = plan.request, plan.unknown_candidates
        catalog = Catalog(pl.DataFrame({"item_id": ids}))
        gone = [*(request.exclude or ()), *filter(self._catalog.is_withheld, ids)]
        if isinstance(request, SimilarRequest):
            gone.append(request.item_id)
        passes = np.full(len(ids), not (request.filter or plan.slot.filters))
        user = self.users.read(request, catalog)
        return self._allowed(request, user, Allowed(catalog.known(gone), passes), len(ids))

    def _can_answer(self, key: ModelKey, query: Query) -> bool:
        if key.model in (POPULAR.model, TRENDING.model):
            return True
        if self._has_bundle_item(query.history.items) or self._has_bundle_item(query.cart):
            return True
        new = np.concatenate([query.history.items, query.cart])
        if key.model in READERS and self._catalog.has_vector[new].any():
            return True
        return len(new) > 0 and self._registry.is_live(key, query)

    def _has_bundle_item(self, items: Ints) -> bool:
        size = len(self._catalog)
        return bool(len(items) and (items[0] < size or items.min() < size))
