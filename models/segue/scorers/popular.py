"""What has been popular lately: the baseline, and the answer when nothing is known."""

from collections.abc import Mapping, Sequence

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.runtimes import Runtime
from segue.scorers.batch import QueryBatch
from segue.search.lists import Lists
from segue.search.query import Modes, Query, Ranked, Scorer
from segue.search.selection import first_allowed

TABLE = "popularity"


class PopularScorer:
    def __init__(self, popularity: Floats) -> None:
        self.popularity = popularity
        self.order = (-popularity).argsort(kind="stable")

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        batch = QueryBatch(queries, len(self.order))
        offsets, items, _ = self.top(batch, batch.counts)
        answers = Lists(offsets, items, self.popularity[items]).ranked()
        for query, ranked in zip(queries, answers, strict=True):
            if query.explain:
                ranked.explanation = {"items": [{"item": item} for item in ranked.items.tolist()]}
        return answers

    def top(self, batch: QueryBatch, counts: Ints) -> Lists:
        """Reads only as far down the order as it takes to find that many allowed items."""
        return first_allowed(self.order, counts, batch.allowed, batch.scratch)


def find(others: Mapping[str, Scorer]) -> PopularScorer:
    """For the models that lean on popularity. Every bundle has it."""
    scorer = others["popular"]
    assert isinstance(scorer, PopularScorer)
    return scorer


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    return {None: PopularScorer(version.table(TABLE))}
