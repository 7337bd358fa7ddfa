"""A request's `candidate_weight`: the order of its `candidates` counts beside the model's."""

from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Ints
from segue.ranking.steering.pins import Placed
from segue.ranking.steering.search import Prefetched, Search
from segue.search.query import Allowed, Query, Ranked


class CandidateOrder(NamedTuple):
    items: Ints
    """Distinct, in the caller's order. The nth of the unknown candidates is `~n`, below 0."""
    weight: float

    def rescored(self, search: Search, query: Query) -> Search:
        """A search by the weighted mean of two log-likelihoods: an item's own, and its position's.

        The nth position is worth the model's nth highest. So the two orders are on one scale with
        any model, and a boost means what it does without a weight.
        """
        ranked = search(query.searching(len(self.items), query.allowed))
        items = self.items[self.items >= 0]
        items = items[query.allowed.keeps(items)]
        logs = ranked.scores if len(ranked.items) else np.zeros(1)
        by_position = logs[np.arange(len(items)) * len(logs) // max(len(items), 1)]
        # A bundle's own models don't rank an item that is new to it, which so has its position's.
        own, order = by_position.copy(), items.argsort()
        own[order[items[order].searchsorted(ranked.items)]] = ranked.scores
        scores = (1 - self.weight) * own + self.weight * by_position
        return Prefetched(Ranked.best(items, scores, len(items)))

    def unknown_places(self, allowed: Allowed, is_kept: Bools) -> Placed:
        """Where the unknown candidates stand among all that may be shown.

        `is_kept` says which of the unknown ones may be.
        """
        is_unknown = self.items < 0
        stays = allowed.keeps(np.maximum(self.items, 0))
        stays[is_unknown] = is_kept
        return Placed(stays.cumsum(), self.items).only(stays & is_unknown)
