"""Finding the best allowed items for a vector."""

from typing import Protocol

import numpy as np

from segue.arrays import Floats, Ints
from segue.search.lists import Lists
from segue.search.query import EVERYTHING, Ranked
from segue.search.selection import Restrictions, best_of_catalog

SCORES_AT_ONCE = 1 << 18
"""So that a batch's scores stay in the CPU's cache."""
FEWEST_ROWS = 16
"""Fewer would read a large table too often."""


class Index(Protocol):
    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        """For each row of `vectors`, its allowed items of highest inner product, best first."""
        ...


class ExactIndex:
    """Scores every item of a table, [catalog, dim]."""

    def __init__(self, table: Floats) -> None:
        self._table = table

    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        step = max(FEWEST_ROWS, SCORES_AT_ONCE // len(self._table))
        spans = [(start, start + step) for start in range(0, len(vectors), step)]
        return Lists.join(
            [
                best_of_catalog(vectors[a:b] @ self._table.T, counts[a:b], allowed.of_rows(a, b))
                for a, b in spans
            ]
        )


def top_ten(index: Index, vectors: Floats) -> list[Ranked]:
    allowed = Restrictions.of([EVERYTHING] * len(vectors))
    return index.top(np.ascontiguousarray(vectors), np.full(len(vectors), 10), allowed).ranked()


def recall_at_ten(index: Index, vectors: Floats, exact: list[Ranked]) -> float:
    """By score, so that either of two items with one vector counts."""
    found = np.array([own.scores for own in top_ten(index, vectors)])
    best = np.array([own.scores for own in exact])
    rounding = 1e-5 * np.abs(best).max(axis=1, keepdims=True)
    return float(np.mean(found >= best[:, -1:] - rounding))
