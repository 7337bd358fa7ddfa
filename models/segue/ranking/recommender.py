"""Turns histories into ranked items. The service, batch scoring and evaluation all call it.

    resolve ──▶ retrieve ──▶ features ──▶ rerank ──▶ steer ──▶ reply

`prepare` resolves a request, and `run` takes a batch of them through the rest. The middle three
stages are the blend's (`blend.py`). Any other model retrieves and scores in one step.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from segue.bundle.opening import RETIRED, Bundle, Version
from segue.errors import InputError, RequestError, describe
from segue.live.catalog import ROOM
from segue.ranking.cursors import Scroll
from segue.ranking.explanations import explain
from segue.ranking.jobs import Job
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import POPULAR, LoadedModels, ModelKey
from segue.ranking.planning import Plan
from segue.ranking.promotions import MAX_ITEMS
from segue.ranking.recommendation import Recommendation, ScoredItem
from segue.ranking.request import (
    DEFAULT_K,
    ListRequest,
    PageRequest,
    Request,
    SimilarRequest,
    naming_row,
)
from segue.ranking.resolve import Resolver
from segue.ranking.rows import prefetch
from segue.ranking.slots import Slots
from segue.ranking.steering.pins import Progress
from segue.ranking.steering.search import Prefetched
from segue.ranking.users import User
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.search.query import NO_ITEMS, Ranked

Entries = Iterable[str | int | Mapping[str, Any]] | Any
"""Item IDs, events, or a data frame of events."""
AnyRequest = TypeVar("AnyRequest", bound=BaseModel)
NO_ANSWER = Ranked(NO_ITEMS, np.zeros(0, np.float32))


class Recommender:
    """One version of a bundle, loaded. Safe to share between threads.

    `load`, `recommend`, `recommend_batch`, `recommend_page` and `similar` are the public API. The
    rest serves Segue's own service and commands.
    """

    def __init__(self, version: Version, runtime: Runtime, room: int = ROOM) -> None:
        """`room` is for the items that live events may add."""
        self.manifest = version.manifest
        self.runtime = runtime
        self.registry = LoadedModels(version, runtime, room)
        self.live = self.registry.live
        """The counts as of the bundle's log, until more events are folded into them."""
        self.catalog = self.live.catalog
        self.resolver = Resolver(version, self.registry)
        self.slots = Slots()
        self.slot_mistakes: list[str] = []
        """The slots' filters, boosts and pins that did nothing when they were set."""
        self._popularity = version.table(popular.TABLE)
        self._retired = version.table(RETIRED)

    @classmethod
    def load(
        cls,
        bundle: str | Path,
        *,
        version: str | None = None,
        device: str = "cpu",
        runtime: str = "onnx",
        threads: int | None = None,
        slots: str | Path | None = None,
    ) -> Self:
        """Check and load a bundle's live version, or the one named. `slots` is a TOML file."""
        defaults = Slots() if slots is None else Slots.load(slots)
        opened = Bundle(bundle).open(version)
        recommender = cls(opened, open_runtime(opened, device, runtime, threads))
        recommender.set_slots(defaults)
        for mistake in recommender.slot_mistakes:
            logging.getLogger("segue").warning(mistake)
        return recommender

    def recommend(self, history: Entries = (), k: int = DEFAULT_K, **fields: Any) -> Recommendation:
        """What comes next. `history` and `fields` are those of `POST /recommend`."""
        return self.recommend_batch([history], k, **fields)[0]

    def recommend_batch(
        self, histories: Iterable[Entries], k: int = DEFAULT_K, **fields: Any
    ) -> list[Recommendation]:
        """`recommend` for each history, in order, with the models run on batches."""
        if hasattr(histories, "columns"):
            raise RequestError("histories: pass a list with one data frame for each user.")
        requests = [_checked(Request, k, history=history, **fields) for history in histories]
        return self.run([self.prepare(request) for request in requests])

    def recommend_page(
        self, rows: Iterable[Mapping[str, Any]], history: Entries = (), **fields: Any
    ) -> list[Recommendation]:
        """A list for each row, with no item twice. The arguments are `POST /recommend/page`'s."""
        page = _checked(PageRequest, DEFAULT_K, rows=rows, history=history, **fields)
        return self.run_page(self.prepare_page(page))

    def similar(self, item_id: str | int, k: int = DEFAULT_K, **fields: Any) -> Recommendation:
        """The items nearest to one item. `fields` are those of `POST /similar`."""
        return self.run([self.prepare(_checked(SimilarRequest, k, item_id=item_id, **fields))])[0]

    def prepare(
        self, request: ListRequest, user_id: str | None = None, user: User | None = None
    ) -> Job:
        """Check a request against this version, and put it in item indices."""
        job = self.resolver.job_of_request(self.plan(request, user_id), user)
        if job.request.cursor:
            self.resolver.go_on(job, Scroll.of(request, user_id))
        return job

    def prepare_page(
        self, page: PageRequest, user_id: str | None = None, by: Sequence["Recommender"] = ()
    ) -> list[Job]:
        """`prepare` for each row, with the user's fields read once.

        `by` has each row's recommender, where arms put the rows on several versions.
        """
        by, rows = by or [self] * len(page.rows), list[Job]()
        users = {own: own.resolver.users.read(page, own.catalog) for own in set(by)}
        for own, request in zip(by, page.requests(), strict=True):
            with naming_row(len(rows)):
                rows.append(own.prepare(request, user_id, users[own]))
            if sum(job.query.k for job in rows) > MAX_ITEMS:
                raise RequestError(f"rows: their k add up to over {MAX_ITEMS:,} items.")
        return rows

    def plan(self, request: ListRequest, user_id: str | None = None) -> Plan:
        """`prepare`, but for the history. `user_id` only chooses the arm of an experiment."""
        return self.resolver.plan(request, self.slots.find(request.slot, user_id))

    def run(self, jobs: Sequence[Job]) -> list[Recommendation]:
        answers = list(map(self._reply, jobs, self.rank_jobs(jobs)))
        for job, answer in zip(jobs, answers, strict=True):
            if job.scroll:
                answer.cursor = self._next_cursor(job, job.scroll, answer, ())
        return answers

    def run_page(
        self, rows: Sequence[Job], by: Sequence["Recommender"] = ()
    ) -> list[Recommendation]:
        """Each row leaves out what the earlier ones took. `by` is as for `prepare_page`."""
        by, searches, answers, taken = by or [self] * len(rows), {}, [], list[str]()
        for own in set(by):
            numbers = [row for row in range(len(rows)) if by[row] is own]
            found = prefetch([rows[row] for row in numbers], own.registry)
            searches.update({numbers[at]: search for at, search in found.items()})
        for row, (own, job) in enumerate(zip(by, rows, strict=True)):
            own.resolver.leave_out(job, taken)
            ranked = own._steer(job, searches[row]) if row in searches else NO_ANSWER
            answers.append(own._reply(job, ranked))
            taken += [item.item_id for item in answers[-1].items]
        for own, job, answer in zip(by, rows, answers, strict=True):
            if job.scroll:
                answer.cursor = own._next_cursor(job, job.scroll, answer, taken)
        return answers

    def rank_jobs(self, jobs: Sequence[Job]) -> list[Ranked]:
        """Each job's list, in item indices. Jobs for one model are scored as one batch."""
        ranked = [NO_ANSWER] * len(jobs)
        rows_by_model: dict[ModelKey, list[int]] = defaultdict(list)
        for row, job in enumerate(jobs):
            if not job.plan.slot.external:
                rows_by_model[job.model_key].append(row)
        for key, rows in rows_by_model.items():
            scorer, scale = self.registry.scorers[key], self.registry.scale(key)
            queries = [jobs[row].first_query(scale) for row in rows]
            for row, query, answer in zip(rows, queries, scorer.rank(queries), strict=True):
                if jobs[row].plan.steering:
                    answer = self._steer(jobs[row], Prefetched.of(query, answer, scorer))
                ranked[row] = answer
        return ranked

    def search(self, text: str, limit: int) -> list[dict[str, Any]]:
        """The items in the catalog whose title has these words, most popular first."""
        preference = np.zeros(self.catalog.size, np.float32)
        preference[: len(self._popularity)] = self._popularity
        preference[self._retired] = -np.inf
        items = self.catalog.search(text, limit, preference)
        return self.catalog.attributes(items[preference[items] > -np.inf], self.catalog.columns)

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        """Never return these items, until the next call replaces the list."""
        self.resolver.planner.set_unavailable(item_ids)

    def check_slots(self, slots: Slots) -> list[str]:
        """Their mistakes. Raises `InputError` if one names a model or a column that is lacking."""
        found: dict[tuple[str | None, str], str] = {}
        for slot in (own for own in slots if own.version in (None, self.manifest.version)):
            place = slots.place(slot.name, slot.arm)
            try:
                for mistake in self.resolver.planner.mistakes(slot):
                    # An arm has its slot's mistakes too, which are named once.
                    found.setdefault((slot.name, str(mistake)), f"{place}: {mistake}")
            except RequestError as error:
                raise InputError(f"{place}: {error}") from None
        return list(found.values())

    def set_slots(self, slots: Slots) -> None:
        self.slot_mistakes = self.check_slots(slots)
        self.slots = slots

    def _steer(self, job: Job, search: Prefetched) -> Ranked:
        if not (steering := job.plan.steering):
            return search(job.query)
        progress, scale = None, self.registry.scale(job.model_key)
        if job.scroll:
            progress = Progress(job.scroll.shown, job.above)
        unknown = job.unknown_places
        ranked, job.unplaced_pins = steering.apply(job.query, search, scale, progress, unknown)
        return ranked

    def _next_cursor(
        self, job: Job, scroll: Scroll, answer: Recommendation, other_rows: Iterable[str]
    ) -> str | None:
        count = len(answer.items)
        # Quotas may cut a page short, and what they passed over comes on later pages.
        fewest = 1 if job.request.max_per else job.query.k
        if not fewest <= count < self.resolver.items_left(job):
            return None
        return scroll.next_cursor([item.item_id for item in answer.items], other_rows)

    def _id_of(self, job: Job, item: int) -> str:
        return self.catalog.ids[item] if item >= 0 else job.plan.unknown_candidates[~item]

    def _reply(self, job: Job, ranked: Ranked) -> Recommendation:
        has_unknown = len(job.unknown_places.items) > 0
        id_of = partial(self._id_of, job) if has_unknown else self.catalog.ids.__getitem__
        items = list(map(ScoredItem, map(id_of, ranked.items.tolist()), ranked.scores.tolist()))
        if include := job.request.include:
            rows = self.catalog.attributes(np.maximum(ranked.items, 0), include)
            for item, index, row in zip(items, ranked.items.tolist(), rows, strict=True):
                blank = {"item_id": item.item_id}
                item.attributes = row if index >= 0 else {name: blank.get(name) for name in row}
        return Recommendation(
            items=items,
            model=job.model_key.model,
            mode=job.model_key.mode,
            version=self.manifest.version,
            source="popular" if job.model_key.model == POPULAR.model else "model",
            unknown_items=job.unknown_items,
            explanation=explain(job, ranked, id_of) if job.query.explain else None,
            unknown_candidates=job.plan.unknown_candidates,
            slot=job.plan.slot.name,
            arm=job.plan.slot.arm,
            is_paged=job.scroll is not None,
        )


def _checked(kind: type[AnyRequest], k: int, **fields: Any) -> AnyRequest:
    try:
        return kind.model_validate(fields if k is DEFAULT_K else fields | {"k": k})
    except ValidationError as error:
        raise RequestError(describe(error)) from None
