"""The items nearest to an item, by the cosine of their vectors."""

from collections.abc import Sequence

import numpy as np

from segue.arrays import rows_of
from segue.bundle.opening import Version
from segue.runtimes import Runtime
from segue.scorers.batch import QueryBatch
from segue.search.query import Query, Ranked, ScoreScale

TABLE = "directions"
SCALE = ScoreScale(temperature=0.1)
"""For boosts: an item that is 0.1 nearer, by cosine, counts as e times as likely."""


class SimilarScorer:
    """Ranks by nearness to the newest item of each history."""

    def __init__(self, version: Version, runtime: Runtime) -> None:
        self._directions = version.table(TABLE)
        self._index = runtime.index(TABLE)

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        items = np.array([query.history.items[-1] for query in queries])
        vectors, batch = (
            rows_of(self._directions, items),
            QueryBatch(queries, len(self._directions)),
        )
        return self._index.top(vectors, batch.counts, batch.allowed).ranked()
