"""Search that scores every item in bytes, and then the best few exactly.

Reading the table is most of a search's time, and in bytes it is a quarter of the size.
"""

from collections.abc import Callable, Sequence

from segue.arrays import Floats, Ints
from segue.search.exact_index import scan
from segue.search.lists import Lists
from segue.search.selection import Restrictions, best_of_lists

MIDDLE = 64
"""A vector is rounded to 7 bits around this. With 8, sums would overflow on CPUs without VNNI."""
SPARE = 16
"""Rounding moves an item by a few places at most, so this many more than 1.25 k are rescored."""

RoughScores = Callable[[Floats], Sequence[Floats]]
"""A graph from vectors [batch, dim] to [batch, catalog], in about the order of the exact scores."""


def int8_graph(table: str) -> str:
    """The name of a table's graph of `RoughScores`."""
    return f"{table}.int8"


class Int8Index:
    def __init__(self, table: Floats, rough_scores: RoughScores) -> None:
        self._table, self._rough_scores = table, rough_scores

    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        wider = counts + (counts // 4 + SPARE)
        found = scan(self._score, len(self._table), vectors, wider, allowed)
        return best_of_lists(found.scored_by(self._table, vectors), counts)

    def _score(self, vectors: Floats) -> Floats:
        return self._rough_scores(vectors)[0]
