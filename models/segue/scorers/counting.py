"""What the models that only count have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Floats, Ints, ranges
from segue.bundle.opening import Version
from segue.kernels.compiling import read_only
from segue.kernels.retrieval import Ties
from segue.scorers.batch import QueryBatch
from segue.scorers.popular import PopularScorer
from segue.search.lists import NO_SCORES, Lists
from segue.search.query import Explanation, Query, Ranked

TIE_BREAK = 1e-3
"""What the most popular item gains over one that nobody wants."""

Voters = dict[int, tuple[int, float]]
"""For each item that got a vote, the item of the history or cart that gave it the most, and the
count of that pair. No occasion adds more than 1 to a count."""


class Neighbours(NamedTuple):
    """A sparse table from item to item: item `i` has the rows `offsets[i]:offsets[i + 1]`."""

    offsets: Ints
    items: Ints
    counts: Floats
    """[rows, columns]."""

    @classmethod
    def load(cls, version: Version, folder: str) -> Self:
        return cls(*(version.table(f"{folder}/{name}") for name in cls._fields))

    def as_ties(self, damping: Floats = NO_SCORES) -> Ties:
        """As the compiled loops take it."""
        kinds = np.int64, np.int32, np.float32, np.float32
        return Ties(*map(read_only, (*self, damping), kinds))

    def voters(self, seeds: Ints, weights: Floats) -> Voters:
        """A seed's vote for a neighbour is its weight times their first count."""
        starts = self.offsets.take(seeds, mode="clip")  # An item added while serving has none.
        lengths = self.offsets.take(seeds + 1, mode="clip") - starts
        rows = ranges(starts, lengths)
        votes = self.counts[rows, 0] * weights.repeat(lengths)
        weakest_first = (-votes).argsort(kind="stable")[: np.count_nonzero(votes)][::-1]
        columns = self.items[rows], seeds.repeat(lengths), self.counts[rows, 0]
        ties = zip(*(column[weakest_first].tolist() for column in columns), strict=True)
        return {item: (seed, count) for item, seed, count in ties}


class CountingScorer:
    """Ranks by summed votes. Popularity breaks ties, and orders the items that have no vote."""

    def __init__(
        self,
        votes: Callable[[QueryBatch], Lists],
        voters: Callable[[QueryBatch], Voters],
        by_popularity: PopularScorer,
    ) -> None:
        """`voters` is given a batch of one query."""
        self._votes, self._voters, self._popular = votes, voters, by_popularity
        self._tie_break = np.float32(TIE_BREAK) / by_popularity.popularity.max()

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        popularity = self._popular.popularity
        batch = QueryBatch(queries, len(popularity))
        fillers = self._popular.top(batch, batch.counts)
        offsets, items, votes = batch.merge(self._votes(batch), [fillers], 0)
        scored = Lists(offsets, items, votes + popularity[items] * self._tie_break)
        answers = batch.best(scored, batch.counts, in_order=True).ranked()
        for query, ranked in zip(queries, answers, strict=True):
            if query.explain:
                voters = self._voters(QueryBatch([query], len(popularity)))
                ranked.explanation = {"items": [because(i, voters) for i in ranked.items.tolist()]}
        return answers


def because(item: int, voters: Voters) -> Explanation:
    """`times` is the fewest occasions that the pair's count can have come from."""
    if item not in voters:
        return {"item": item}
    seed, count = voters[item]
    return {"item": item, "because": {"item": seed, "times": max(1, int(count + 1e-3))}}
