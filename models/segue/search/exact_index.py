"""Finding the best allowed items for a vector."""

from collections.abc import Callable
from typing import Protocol

from segue.arrays import Floats, Ints
from segue.search.lists import Lists
from segue.search.selection import Restrictions, best_of_catalog, best_of_lists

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
        found = scan(lambda rows: rows @ self._table.T, len(self._table), vectors, counts, allowed)
        return best_of_lists(found, counts)


def scan(
    score: Callable[[Floats], Floats],
    catalog_size: int,
    vectors: Floats,
    counts: Ints,
    allowed: Restrictions,
) -> Lists:
    """Each vector's best items, in no order. `score` gives [rows, catalog] for a few vectors."""
    step = max(FEWEST_ROWS, SCORES_AT_ONCE // catalog_size)
    if len(vectors) <= step:
        return best_of_catalog(score(vectors), counts, allowed)
    spans = [(start, start + step) for start in range(0, len(vectors), step)]
    return Lists.join(
        [best_of_catalog(score(vectors[a:b]), counts[a:b], allowed.of_rows(a, b)) for a, b in spans]
    )
