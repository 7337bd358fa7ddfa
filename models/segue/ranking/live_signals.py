"""What the live reranker knows about a batch of queries, and the candidates that it retrieves."""

from collections.abc import Sequence

import numpy as np

from segue.arrays import Bools, Floats
from segue.data.visits import is_new_visit
from segue.kernels.live import FOLLOWS_SHARE, TOGETHER_SHARE
from segue.live.counts import LONGEST, SHORTEST, LiveCounts
from segue.scorers.batch import Tally, lazy
from segue.scorers.live_batch import LiveBatch
from segue.scorers.popular import PopularScorer
from segue.search.lists import Lists
from segue.search.query import Query, Ranked
from segue.search.selection import best_of_lists, only_allowed

BELOW_FIRST = 1.0
"""An item that the first list lacks starts this far below that list's last."""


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
        ends = [own.scores[[-1, 0]] if len(own.scores) else (0, 0) for own in first]
        self.first_range: Floats = np.array(ends, np.float32).T
        """[2, queries]: each first list's lowest and highest score."""

    @lazy
    def _pauses(self) -> tuple[Floats, Floats]:
        """Each query's last event, and its `at`. With no `at`, it is the newest event of all."""
        last, at = np.array([(query.last_time, query.at) for query in self.queries]).T
        return last, np.where(at == at, at, np.fmax(self.live.clock, last))

    @lazy
    def away(self) -> Floats:
        """The log of the time since the user's last event. It is 0 if that is unknown."""
        last, at = self._pauses
        return np.log1p(np.fmax(at - last, 0) / self.live.half_lives[SHORTEST])

    @lazy
    def opens_visit(self) -> Bools:
        """A history with no times is taken to be of the visit under way, and so is a cart."""
        last, at = self._pauses
        has_paused = is_new_visit(last, at, by_day=False) & (last == last)
        offsets, cart_sizes, *_ = self.sequences
        return (has_paused & (cart_sizes == 0)) | (offsets[1:] == offsets[:-1])

    def sources(self, is_live: bool) -> dict[str, list[Lists]]:
        """What the counts propose. Until live events come, only the longest have a say."""
        found: dict[str, list[Lists]] = {}
        if self.live.columns:
            spans = (SHORTEST, LONGEST) if is_live else (LONGEST,)
            found["context"] = [
                self.most_taken_in_context(span, 40 // len(spans)) for span in spans
            ]
        if is_live:
            found["trending"] = [
                self.most_taken(SHORTEST, self.each(40)),
                self.most_taken(SHORTEST + 1, self.each(30)),
            ]
            found["live_followers"] = [
                self.best(self.voted(FOLLOWS_SHARE + 1), self.each(30)),
                self.best(self.voted(TOGETHER_SHARE + 2), self.each(20)),
            ]
        return found

    def retrieve(self, is_live: bool) -> "LiveCandidates":
        proposed = [lists for own in self.sources(is_live).values() for lists in own]
        offsets, items, scores = self.merge(self.first, proposed + self.fillers(), -np.inf)
        floors = (self.first_range[0] - BELOW_FIRST).repeat(np.diff(offsets))
        lists = Lists(offsets, items, np.maximum(scores, floors))
        allowed = only_allowed(lists, self.allowed, self.scratch)
        return LiveCandidates(self, best_of_lists(allowed, np.diff(offsets), in_order=False))


class LiveCandidates:
    def __init__(self, signals: LiveSignals, lists: Lists) -> None:
        self.signals, self.lists = signals, lists
        """Scored as in the first lists."""
        self.counts = lists.offsets[1:] - lists.offsets[:-1]

    def look_up(self, tally: Tally) -> Floats:
        return self.signals.look_up(tally, self.lists)

    @lazy
    def taken(self) -> Floats:
        """[SPANS, candidates]."""
        return self.signals.taken(self.lists.items)
