"""A request's `boost`: items rank as if they were some factor more, or less, likely."""

from dataclasses import dataclass, replace

import numpy as np

from segue.arrays import Bools, Floats
from segue.ranking.steering.search import Search
from segue.search.query import NO_ITEMS, Allowed, Query, Ranked

MOST_SEARCHES = 6
"""Further searches for one list. The last is of the most boosted items that are left."""
FIRST_ITEMS, FURTHER_ITEMS, ANCHORS = 100, 80, 20
FEWEST_BOOSTED = 20
"""A model that applies boosts itself is asked for so many, which gives the blend a choice."""
ROUNDING = 1e-4


@dataclass(slots=True)
class Boosts:
    """A factor for each item, and a search for the models that can't apply those themselves."""

    logs: Floats
    """[catalog]: the log of each item's factor."""
    highest: float
    """No item's log is above this."""

    def search(self, unboosted: Search, query: Query) -> Ranked:
        """The best k by boosted log-likelihood.

        No item outside a ranked list scores above that list's last. So only the items whose factor
        could lift them from there into the top k are searched again, and each search leaves fewer.
        Where an item's score doesn't depend on the other candidates, the result equals a scan of
        them all, unless the searches run out.
        """
        depth = max(query.k, FIRST_ITEMS)
        first = unboosted(query.searching(depth, query.allowed))
        best = Ranked.best(first.items, first.scores + self.logs[first.items], query.k)
        if len(first.items) < depth:
            return best
        bound, unranked = first.scores[-1], query.allowed.without(first.items)
        count = max(query.k, FURTHER_ITEMS)
        for searches_left in reversed(range(MOST_SEARCHES)):
            needed = float(best.scores[-1] - bound) + ROUNDING
            if needed >= self.highest:
                break
            mask = unranked.as_mask(len(self.logs)) & (self.logs > needed)
            if not mask.any():
                break
            if not searches_left:
                mask &= self.logs >= np.sort(self.logs[mask])[-count:][0]
            more = _on_scale_of(first, unboosted, query.searching(count, query.allowed), mask)
            scores = np.minimum(more.scores, bound)
            best = Ranked.best(
                np.concatenate([best.items, more.items]),
                np.concatenate([best.scores, scores + self.logs[more.items]]),
                query.k,
            )
            if len(more.items) < count:
                break
            bound, unranked = scores[-1], unranked.without(more.items)
        return best


def _on_scale_of(first: Ranked, search: Search, query: Query, mask: Bools) -> Ranked:
    """The best items of `mask`, which is written to, with scores that compare with `first`'s.

    The blend and a beam search score an item higher among weak rivals. So the first list's best
    are ranked again beside these items, and what they gain is taken off.
    """
    anchors = first.items[:ANCHORS]
    mask[anchors] = True
    allowed = Allowed(NO_ITEMS, mask)
    found = search(replace(query, k=query.k + len(anchors), allowed=allowed, explain=False))
    is_anchor = found.items[:, None] == anchors
    now, before = is_anchor.nonzero()
    gain = np.mean(found.scores[now] - first.scores[before]) if len(now) else 0
    others = ~is_anchor.any(axis=1)
    return Ranked(found.items[others], found.scores[others] - gain)
