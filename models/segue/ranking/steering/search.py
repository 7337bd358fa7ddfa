"""How steering asks a model for lists. It needs nothing else of one, so it works with any."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from segue.arrays import Floats
from segue.search.query import Boosting, Query, Ranked, Scorer

Search = Callable[[Query], Ranked]


@dataclass(slots=True)
class Prefetched:
    """A search that has one long answer already, and asks the model only if that runs out.

    Every query must be for the same user as that answer, and allow no item that it did not.
    """

    answer: Ranked
    further: Search | None = None
    """None if the answer has every allowed item."""
    boosted: "Prefetched | None" = None
    """The same by boosted log-likelihood, if the model has applied the boosts itself."""

    def __call__(self, query: Query) -> Ranked:
        items, scores = self.answer.items, self.answer.scores
        kept = query.allowed.keeps(items).nonzero()[0][: query.k]
        if len(kept) < query.k and self.further:
            return self.further(query)
        return Ranked(items[kept], scores[kept], self.answer.explanation)

    @classmethod
    def of(cls, query: Query, answer: Ranked, scorer: Scorer) -> "Prefetched":
        is_whole = len(answer.items) < query.k and not answer.boosted
        found = cls(answer, None if is_whole else partial(_rank, scorer))
        if query.boosts and (boosted := answer.boosted):
            further = partial(_rank_boosted, scorer, query.boosts.logs)
            found.boosted = cls(boosted, further if len(boosted.items) == query.boosts.k else None)
        return found


def _rank(scorer: Scorer, query: Query) -> Ranked:
    return scorer.rank([query])[0]


def _rank_boosted(scorer: Scorer, logs: Floats, query: Query) -> Ranked:
    boosts = Boosting(logs, query.k)
    found = _rank(scorer, replace(query, boosts=boosts))
    return found.boosted or boosts.best(found.items, found.scores)
