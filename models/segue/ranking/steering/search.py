"""How steering asks a model for lists. It needs nothing else of one, so it works with any."""

from collections.abc import Callable
from dataclasses import dataclass

from segue.search.query import Query, Ranked, Scorer

Search = Callable[[Query], Ranked]


@dataclass(slots=True)
class Prefetched:
    """A search that has one long answer already, and asks the model only if that runs out.

    Every query must be for the same user as that answer, and allow no item that it did not.
    """

    answer: Ranked
    scorer: Scorer | None = None
    """None if the answer has every allowed item."""

    def __call__(self, query: Query) -> Ranked:
        items, scores = self.answer.items, self.answer.scores
        kept = query.allowed.keeps(items).nonzero()[0][: query.k]
        if len(kept) < query.k and self.scorer:
            return self.scorer.rank([query])[0]
        return Ranked(items[kept], scores[kept], self.answer.explanation)

    @classmethod
    def of(cls, query: Query, answer: Ranked, scorer: Scorer) -> "Prefetched":
        return cls(answer, scorer if len(answer.items) == query.k else None)
