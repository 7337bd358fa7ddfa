"""Finding the best allowed items for a vector."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from segue.arrays import Floats
from segue.query import Query, Ranked

SCORES_AT_ONCE = 1 << 22
"""Bounds the memory of a large batch on a large catalog."""


class Index(Protocol):
    def top(self, vectors: Floats, queries: Sequence[Query]) -> list[Ranked]:
        """For each row of `vectors`, its query's k allowed items of highest inner product."""
        ...


class ExactIndex:
    """Scores every item of a table, [catalog, dim]."""

    def __init__(self, table: Floats) -> None:
        self._table = table

    def top(self, vectors: Floats, queries: Sequence[Query]) -> list[Ranked]:
        step = max(8, SCORES_AT_ONCE // len(self._table))
        ranked: list[Ranked] = []
        for start in range(0, len(queries), step):
            scores = vectors[start : start + step] @ self._table.T
            ranked += map(best_allowed, scores, queries[start : start + step])
        return ranked


def best_allowed(scores: Floats, query: Query) -> Ranked:
    """The query's top k, given a score for every item. Overwrites `scores`."""
    allowed, k = query.allowed, query.k
    scores[allowed.excluded] = -np.inf
    if allowed.mask is not None:
        scores = np.where(allowed.mask, scores, -np.inf)
    # Deal the scores into columns. At least k items reach the k-th best column's best, so one
    # comparison leaves a short list to sort, which is far cheaper than a partition of them all.
    columns = 8 * k
    floor = -np.inf
    if len(scores) >= 2 * columns:
        columns = max(columns, min(256, len(scores) // 2))
        bests = scores[: len(scores) - len(scores) % columns].reshape(-1, columns).max(axis=0)
        bests.partition(-k)
        floor = bests[-k]
    items = (scores >= floor if floor > -np.inf else scores > floor).nonzero()[0]
    items = items[(-scores[items]).argsort(kind="stable")[:k]]
    return Ranked(items, scores[items])
