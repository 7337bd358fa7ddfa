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
    length, pins and variety share one answer.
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
        deepest[model][key] = _deeper(query, earlier, deepest[model].get(key, query))
        earlier += job.query.k
    searches = {}
    for model, queries in deepest.items():
        scorer = registry.scorers[model]
        for key, answer in zip(queries, scorer.rank([*queries.values()]), strict=True):
            searches[model, key] = Prefetched.of(queries[key], answer, scorer)
    return {row: searches[key] for row, key in keys.items()}


def _deeper(query: Query, more: int, other: Query) -> Query:
    """With room for `more` items, and for as many as `other` has."""
    found = query.searching(max(query.k + more, other.k), query.allowed)
    if query.boosts and other.boosts:
        found.boosts = query.boosts._replace(k=max(query.boosts.k + more, other.boosts.k))
    return found


def _apart_from_k(query: Query) -> Hashable:
    arrays = query.history, query.allowed.mask, query.boosts and query.boosts.logs
    excluded = query.allowed.excluded.tobytes()
    return *map(id, arrays), excluded, query.explain, *query.context.items()
