"""Accuracy against variety, for each of several values of a request's `diversity`."""

from typing import Any

import numpy as np

from segue.arrays import Ints
from segue.ranking.model_choice import ModelKey
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request
from segue.ranking.steering.diversity import ItemVectors
from segue.ranking.steering.pins import Placed
from segue.ranking.steering.search import Prefetched
from segue_training.data.cases import Cases
from segue_training.evaluation import metrics
from segue_training.evaluation.bootstrap import Bootstrap, interval
from segue_training.evaluation.replay import Replay

DIVERSITIES = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
K = 10
MOST_CASES = 2_000


def curve(
    recommender: Recommender,
    cases: Cases,
    model: str,
    exclude_seen: bool | None = None,
    replay: Replay | None = None,
) -> list[dict[str, Any]]:
    """A point for each diversity, from the first cases, whose order is random.

    There is none if `model`, such as `isdsrec:clean`, is not the bundle's, or no list has two items
    to compare.
    """
    key, cases = ModelKey.parse(model), cases[:MOST_CASES]
    if key not in recommender.registry.scorers:
        return []
    fields = {"k": K, "exclude_seen": exclude_seen, **key._asdict()}
    tables = np.empty((len(DIVERSITIES), len(cases), metrics.DEPTH), np.int32)
    is_live = key in recommender.registry.live_keys
    for rows in replay.batches(cases.times) if replay and is_live else [np.arange(len(cases))]:
        tables[:, rows] = _lists(recommender, cases[rows], fields)

    varieties = [variety(recommender.resolver.planner.vectors, table[:, :K]) for table in tables]
    if None in varieties:
        return []
    gains = np.array([metrics.score(table, cases.answers)[f"ndcg@{K}"] for table in tables])
    points = zip(DIVERSITIES, gains, Bootstrap(cases.users).means(gains), varieties, strict=True)
    return [
        {
            "diversity": diversity,
            f"ndcg@{K}": float(own.mean()),
            "interval": interval(resampled).tolist(),
            "variety": spread,
            "cases": len(cases),
        }
        for diversity, own, resampled, spread in points
    ]


def variety(vectors: ItemVectors, table: Ints) -> float | None:
    """1 less the mean cosine of two items of one list. table: [lists, k], below 0 for no item.

    As with `diversity`, a cosine below 0 counts as 0. An item that has no vector is left out.
    """
    rows = vectors.of(np.maximum(table, 0).ravel()).reshape(*table.shape, -1)
    is_known = (table >= 0) & rows.any(axis=2)
    is_pair = np.triu(is_known[:, :, None] & is_known[:, None, :], 1)
    cosines = (rows @ rows.transpose(0, 2, 1))[is_pair]
    return 1 - float(cosines.clip(0, 1).mean()) if len(cosines) else None


def _lists(recommender: Recommender, cases: Cases, fields: dict[str, Any]) -> list[Ints]:
    """A table for each diversity. The model ranks once, and each is steered from that answer."""
    plans = [recommender.plan(Request(diversity=own, **fields)) for own in DIVERSITIES]
    type_names, registry = ("", *recommender.manifest.event_types), recommender.registry
    asked = zip(cases.histories(), cases.at.tolist(), cases.carts, cases.contexts, strict=True)
    lists = []
    for history, at, cart, context in asked:
        job = recommender.resolver.job(plans[-1], history, at, cart, type_names, context)
        scorer, scale = registry.scorers[job.model_key], registry.scale(job.model_key)
        first = job.first_query(scale)
        search = Prefetched.of(first, scorer.rank([first])[0], scorer)
        lists.append(
            [
                plan.steering.apply(job.query, search, scale, None, Placed())[0]
                if plan.steering
                else search(job.query)
                for plan in plans
            ]
        )
    return list(map(metrics.as_table, zip(*lists, strict=True)))
