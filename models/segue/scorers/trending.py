"""The simple rules that read live counts: what is taken just now, and what follows just now."""

from collections.abc import Sequence

import numpy as np

from segue.kernels.fold import SPANS
from segue.kernels.live import FOLLOWS
from segue.live.counts import LONGEST, SHORTEST, LiveCounts
from segue.scorers.counting import TIE_BREAK, because
from segue.scorers.live_batch import LiveBatch
from segue.scorers.popular import PopularScorer
from segue.search.lists import Lists
from segue.search.query import Query, Ranked

IN_CONTEXT = 100
"""How many of each context value's most taken items are considered."""
FOLLOWERS_SPAN = 1
"""Pairs are rarer than items, so they are read at the second half-life."""


class TrendingScorer:
    """Ranks by the shortest count, lifted by the context. Older popularity breaks ties."""

    def __init__(self, live: LiveCounts, popular: PopularScorer, by_followers: bool) -> None:
        """`by_followers` ranks by the votes of the history's last items, and by trend only then."""
        self._live, self._popular, self._by_followers = live, popular, by_followers

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        batch = LiveBatch(queries, self._live, self._popular)
        sources = [batch.most_taken(span, batch.counts) for span in (SHORTEST, LONGEST)]
        sources += batch.fillers()
        if self._live.columns:
            sources += [batch.most_taken_in_context(s, IN_CONTEXT) for s in (SHORTEST, LONGEST)]
        voted = batch.voted(FOLLOWS + FOLLOWERS_SPAN) if self._by_followers else sources.pop(0)
        offsets, items, votes = lists = batch.merge(voted, sources, 0)

        counts = batch.taken(items)
        if self._live.columns:
            lifts = batch.lifts(lists, batch.groups)
            counts *= lifts.reshape(len(self._live.columns), SPANS, len(items)).prod(axis=0)
        fades = np.array([self._live.fade(query.at) for query in queries], np.float32)
        older = counts[LONGEST] / (counts[LONGEST] + 1) + batch.popularity(items) * TIE_BREAK
        scores = (counts[SHORTEST] + older * TIE_BREAK) * fades.repeat(np.diff(offsets))
        if self._by_followers:
            scores = votes + scores / (scores + 1) * TIE_BREAK
        answers = batch.best(Lists(offsets, items, scores), batch.counts, in_order=True).ranked()
        for query, ranked in zip(queries, answers, strict=True):
            if query.explain:
                alone = LiveBatch([query], self._live, self._popular)
                voters = alone.voters() if self._by_followers else {}
                ranked.explanation = {"items": [because(i, voters) for i in ranked.items.tolist()]}
        return answers
