"""What the live reranker knows about a batch of queries, and the candidates that it retrieves."""

from collections.abc import Sequence

import numpy as np

from segue.arrays import Floats, Ints
from segue.kernels.fold import ALL
from segue.kernels.retrieval import LIVE_SOURCES, live_candidates
from segue.live.counts import LONGEST, SHORTEST, LiveCounts
from segue.scorers.batch import Tally
from segue.scorers.live_batch import LiveBatch
from segue.scorers.popular import PopularScorer
from segue.search.lists import Lists
from segue.search.query import NO_ITEMS, Query, Ranked

WANTED = np.array([40, 30, 30, 20, 1], np.int64)
"""How many items each of `LIVE_SOURCES` proposes. The fillers are only on or off."""
IN_CONTEXT = 40


def _only(source: str) -> Ints:
    return WANTED * (np.array(LIVE_SOURCES) == source)


FILLERS = _only("fillers")


class LiveSignals(LiveBatch):
    def __init__(
        self,
        queries: Sequence[Query],
        first: Sequence[Ranked],
        live: LiveCounts,
        popular: PopularScorer,
    ) -> None:
        """`first` are the lists that the bundle alone gives, scored by log-likelihood."""
        super().__init__(queries, live, popular)
        self.first = Lists.of(first)

    def retrieve(self, is_live: bool) -> "LiveCandidates":
        """Until live events come, only the context's longest counts propose items."""
        wanted = WANTED if is_live else FILLERS
        return LiveCandidates(self, self._union(self.first, self._in_context(is_live), wanted))

    def sources(self, is_live: bool) -> dict[str, Ints]:
        """The items that each source proposes."""
        nothing = Lists.side_by_side([], self.queries)
        names = ("trending", "live_followers") if is_live else ()
        found = {name: self._union(nothing, nothing, _only(name)).items for name in names}
        return {"context": self._in_context(is_live).items} | found

    def _in_context(self, is_live: bool) -> Lists:
        spans = () if not self.live.columns else (SHORTEST, LONGEST) if is_live else (LONGEST,)
        lists = [self.most_taken_in_context(span, IN_CONTEXT // len(spans)) for span in spans]
        return Lists.side_by_side(lists, self.queries)

    def _union(self, first: Lists, given: Lists, wanted: Ints) -> Lists:
        live, hottest, hot = self.live, NO_ITEMS, NO_ITEMS
        if wanted is not FILLERS:
            hottest, hot = live.order(ALL, SHORTEST), live.order(ALL, SHORTEST + 1)
        orders = hottest, hot, self.popular.order, self.new_items()
        counted = *first, *self.votes, live.catalog.offered, *orders
        asked = given.offsets, given.items, wanted, self.counts, *self.allowed
        return Lists(*live_candidates(*counted, *asked, self.scratch))


class LiveCandidates:
    def __init__(self, signals: LiveSignals, lists: Lists) -> None:
        self.signals, self.lists = signals, lists
        """Scored as in the first lists."""

    @property
    def counts(self) -> Ints:
        return np.diff(self.lists.offsets)

    def look_up(self, tally: Tally) -> Floats:
        return self.signals.look_up(tally, self.lists)
