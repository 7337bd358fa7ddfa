"""What every engine does to a batch of users, and what it needs to know for that."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segue.arrays import Array, Ints, owners, ranges
from segue.data.history import History
from segue.live.edits import ItemEdits
from segue.live.records import Records
from segue.ranking.model_choice import ModelKey
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request
from segue.ranking.slots import Slot
from segue.search.query import NO_ITEMS

ROW = np.dtype([("user", np.int64), ("rank", np.int32), ("item", np.int32), ("score", np.float32)])
"""One recommendation, with the user's position in the log and the item's in the catalog."""


class Batch(NamedTuple):
    """Consecutive users of a log, in item indices."""

    first_user: int
    histories: Sequence[History]
    type_names: Sequence[str]
    """What the histories' `types` index."""
    arms: Ints
    """[users]: each one's position in `Task.slots`."""
    carts: Mapping[int, Ints]
    excluded: Mapping[int, Ints]
    """Disliked items, and those past `max_shown`. Like `carts`, by position in the batch."""
    contexts: Sequence[Mapping[str, str]]


class BatchResult(NamedTuple):
    rows: Array
    """`ROW`s, by user and then by rank."""
    users_by_model: Counter[ModelKey | None]
    """None counts the users with no known item, who got `popular`. External arms are left out."""


class Changes(NamedTuple):
    """What has happened since the version was made."""

    unavailable: Sequence[str]
    edits: ItemEdits
    events: Records | None

    def apply(self, recommender: Recommender) -> None:
        """New items get the same indices in every recommender of the version."""
        if self.edits:
            recommender.live.edit(self.edits)
            recommender.registry.edited_texts.embed_all()
        if self.events is not None:
            recommender.live.fold(self.events)
        recommender.set_unavailable(self.unavailable)


@dataclass(frozen=True)
class Task:
    """One request, to be answered for every user. Ray sends it to each actor."""

    bundle: Path
    version: str
    """Named, so that a promotion in the middle of a job changes nothing."""
    request: Request
    """Its `at` is the moment by which sales, and filters on "now", apply."""
    at: float
    """The moment that the models are asked about, or NaN."""
    slots: Sequence[Slot]
    """The request's slot or, if that has an experiment, each of its arms."""
    changes: Changes
    device: str
    runtime: str

    def load(self) -> Recommender:
        # One thread for each batch, and several batches at once, beats splitting small graphs.
        recommender = Recommender.load(
            self.bundle, version=self.version, device=self.device, runtime=self.runtime, threads=1
        )
        self.changes.apply(recommender)
        return recommender

    def rank(self, recommender: Recommender, batch: Batch) -> BatchResult:
        resolver, arms = recommender.resolver, batch.arms.tolist()
        plans = {arm: resolver.plan(self.request, self.slots[arm]) for arm in set(arms)}
        carts = (batch.carts.get(user, NO_ITEMS) for user in range(len(arms)))
        users = zip(arms, batch.histories, carts, batch.contexts, strict=True)
        jobs = [
            resolver.job(plans[arm], history, self.at, cart, batch.type_names, context)
            for arm, history, cart, context in users
        ]
        for user, items in batch.excluded.items():
            jobs[user] = jobs[user].without(items)
        ranked = recommender.rank_jobs(jobs)

        counts = np.array([len(answer.items) for answer in ranked])
        rows = np.empty(counts.sum(), ROW)
        rows["user"] = batch.first_user + owners(counts)
        rows["rank"] = ranges(np.ones_like(counts), counts)
        rows["item"] = np.concatenate([answer.items for answer in ranked])
        rows["score"] = np.concatenate([answer.scores for answer in ranked])
        models = (
            job.model_key if len(job.query.history.items) or len(job.query.cart) else None
            for job in jobs
            if not job.plan.slot.external
        )
        return BatchResult(rows, Counter(models))
