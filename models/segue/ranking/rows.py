"""The rows of a page go to each model as one batch, before any row takes its items."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from segue.ranking.jobs import Job
from segue.ranking.model_choice import LoadedModels, ModelKey
from segue.ranking.steering.search import Prefetched
from segue.search.query import Query


def prefetch(rows: Sequence[Job], registry: LoadedModels) -> dict[int, Prefetched]:
    """A search for each row that is not an external arm's. The rows must be one user's.

    A row ranks as many more items as the earlier rows may take. Rows that differ only in their
    length and steering share one answer.
    """
    deepest: dict[ModelKey, dict[Hashable, Query]] = defaultdict(dict)
    keys: dict[int, tuple[ModelKey, Hashable]] = {}
    earlier, shared = 0, dict[Hashable, Any]()
    for row, job in enumerate(rows):
        if job.plan.slot.external:
            continue
        job.query.shared = shared
        query = job.first_query(registry.scale(job.model_key))
        keys[row] = model, key = job.model_key, _apart_from_k(query)
        depth = max(query.k + earlier, deepest[model].get(key, query).k)
        deepest[model][key] = query.searching(depth, query.allowed)
        earlier += job.query.k
    searches = {}
    for model, queries in deepest.items():
        scorer = registry.scorers[model]
        for key, answer in zip(queries, scorer.rank([*queries.values()]), strict=True):
            searches[model, key] = Prefetched.of(queries[key], answer, scorer)
    return {row: searches[key] for row, key in keys.items()}


def _apart_from_k(query: Query) -> Hashable:
    mask, excluded = query.allowed.mask, query.allowed.excluded
    return id(query.history), id(mask), excluded.tobytes(), query.explain, *query.context.items()
