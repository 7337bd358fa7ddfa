"""Turns histories into ranked items. The service, batch scoring and evaluation all call it.

    resolve ──▶ retrieve ──▶ features ──▶ rerank ──▶ rules ──▶ reply

`prepare` resolves a request, and `run` takes a batch of them through the rest. The middle three
stages are the blend's (`blend.py`). Any other model retrieves and scores in one step.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import ValidationError

from segue.bundle.opening import RETIRED, Bundle, Version
from segue.errors import InputError, RequestError, describe
from segue.live.catalog import ROOM
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import POPULAR, LoadedModels, ModelKey
from segue.ranking.recommendation import Recommendation, ScoredItem
from segue.ranking.request import DEFAULT_K, Request, Rules, SimilarRequest
from segue.ranking.resolve import Job, Plan, Resolver
from segue.ranking.rules import RuleEngine
from segue.ranking.slots import Slots
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.search.query import NO_ITEMS, Ranked

Entries = Iterable[str | int | Mapping[str, Any]] | Any
"""Item IDs, events, or a data frame of events."""
AnyRequest = TypeVar("AnyRequest", bound=Rules)


class Recommender:
    """One version of a bundle, loaded. Safe to share between threads.

    `load`, `recommend`, `recommend_batch` and `similar` are the public API. The rest serves
    Segue's own service and commands.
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
        self._rules = RuleEngine(self.catalog)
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

    def similar(self, item_id: str | int, k: int = DEFAULT_K, **fields: Any) -> Recommendation:
        """The items nearest to one item. `fields` are those of `POST /similar`."""
        return self.run([self.prepare(_checked(SimilarRequest, k, item_id=item_id, **fields))])[0]

    def prepare(self, request: Request | SimilarRequest, user_id: str | None = None) -> Job:
        """Check a request against this version, and put it in item indices."""
        return self.resolver.job_of_request(self.plan(request, user_id))

    def plan(self, request: Rules, user_id: str | None = None) -> Plan:
        """`prepare`, but for the history. `user_id` only chooses the arm of an experiment."""
        return self.resolver.plan(request, self.slots.find(request.slot, user_id))

    def run(self, jobs: Sequence[Job]) -> list[Recommendation]:
        return list(map(self._reply, jobs, self.rank_jobs(jobs)))

    def rank_jobs(self, jobs: Sequence[Job]) -> list[Ranked]:
        """Each job's list, in item indices. Jobs for one model are scored as one batch."""
        ranked = [Ranked(NO_ITEMS, np.zeros(0, np.float32))] * len(jobs)
        rows_by_model: dict[ModelKey, list[int]] = defaultdict(list)
        for row, job in enumerate(jobs):
            if not job.plan.slot.external:
                rows_by_model[job.model_key].append(row)
        for key, rows in rows_by_model.items():
            scorer, scale = self.registry.scorers[key], self.registry.scale(key)
            answers = scorer.rank([self._rules.widen(jobs[row], scale) for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                ranked[row] = self._rules.apply(jobs[row], answer, scorer, scale)
        return ranked

    def search(self, text: str, limit: int) -> list[dict[str, Any]]:
        """The items in the catalog whose title has these words, most popular first."""
        preference = self._popularity.copy()
        preference[self._retired] = -np.inf
        items = self.catalog.search(text, limit, preference)
        return self.catalog.attributes(
            items[preference[items] > -np.inf], self.catalog.frame.columns
        )

    def set_unavailable(self, item_ids: Iterable[str]) -> None:
        """Never return these items, until the next call replaces the list."""
        self.resolver.set_unavailable(item_ids)

    def check_slots(self, slots: Slots) -> None:
        """Raises `InputError` if a slot names a model or a column that this version lacks."""
        for slot in slots:
            try:
                self.resolver.plan(Request(), slot)
            except RequestError as error:
                raise InputError(f"{slots.place(slot.name, slot.arm)}: {error}") from None

    def set_slots(self, slots: Slots) -> None:
        self.check_slots(slots)
        self.slots = slots

    def _reply(self, job: Job, ranked: Ranked) -> Recommendation:
        ids = self.catalog.ids
        item_ids = map(ids.__getitem__, ranked.items.tolist())
        items = list(map(ScoredItem, item_ids, ranked.scores.tolist()))
        if job.rules.include:
            rows = self.catalog.attributes(ranked.items, job.rules.include)
            for item, attributes in zip(items, rows, strict=True):
                item.attributes = attributes
        explanation = None
        if job.query.explain:
            explanation = {"question": str(job.question)} | _with_ids(ranked.explanation or {}, ids)
        return Recommendation(
            items=items,
            model=job.model_key.model,
            mode=job.model_key.mode,
            version=self.manifest.version,
            source="popular" if job.model_key.model == POPULAR.model else "model",
            unknown_items=job.unknown_items,
            explanation=explanation,
            unknown_candidates=job.plan.unknown_candidates,
            slot=job.plan.slot.name,
            arm=job.plan.slot.arm,
        )


def _checked(kind: type[AnyRequest], k: int, **fields: Any) -> AnyRequest:
    try:
        return kind.model_validate(fields if k is DEFAULT_K else fields | {"k": k})
    except ValidationError as error:
        raise RequestError(describe(error)) from None


def _with_ids(node: Any, ids: Sequence[str]) -> Any:
    if isinstance(node, list):
        return [_with_ids(child, ids) for child in node]
    if not isinstance(node, dict):
        return node
    named = {"item_id": ids[node["item"]]} if "item" in node else {}
    return named | {key: _with_ids(child, ids) for key, child in node.items() if key != "item"}
