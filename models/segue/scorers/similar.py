"""The items nearest to an item, by the cosine of their vectors."""

from collections.abc import Sequence

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.runtimes import Runtime
from segue.scorers.batch import QueryBatch
from segue.search.item_table import ItemTable
from segue.search.query import Query, Ranked, ScoreScale

TABLE = "directions"
SCALE = ScoreScale(temperature=0.1)
"""For boosts: an item that is 0.1 nearer, by cosine, counts as e times as likely."""
TASTE_ITEMS, TASTE_WEIGHT = 20, 0.5
"""The mean of so many of the user's newest items counts for this, beside 1 for the item itself.

The mean of a mixed taste is short, so it moves the list less than a narrow taste does.
"""


class SimilarScorer:
    """Ranks by nearness to the last item of each history, leaning to the items before it."""

    def __init__(self, version: Version, runtime: Runtime) -> None:
        self.directions = ItemTable(version.table(TABLE), runtime.index(TABLE))

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        vectors = np.array([self._vector(query.history.items) for query in queries])
        batch = QueryBatch(queries, self.directions.size)
        return self.directions.top(vectors, batch.counts, batch.allowed).ranked()

    def _vector(self, items: Ints) -> Floats:
        rows = self.directions.rows(items[-TASTE_ITEMS - 1 :])
        vector: Floats = rows[-1]
        if len(rows) > 1:
            vector = vector + np.float32(TASTE_WEIGHT) * rows[:-1].mean(axis=0)
            vector /= np.linalg.norm(vector) + np.float32(1e-6)
        return vector
