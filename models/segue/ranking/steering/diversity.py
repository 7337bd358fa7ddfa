"""A request's `diversity`, by maximal marginal relevance (Carbonell and Goldstein, 1998)."""

from functools import cached_property

import numpy as np

from segue.arrays import Floats, Ints
from segue.ranking.steering.quotas import CHUNK, Room
from segue.search.item_table import ItemTable
from segue.search.query import Ranked

TWIN_LOSS = 5
"""At a diversity of 0.5, what a copy of an item above loses of its log-likelihood."""
LEAST_RELEVANCE = 0.02
"""The likelihood's weight at a diversity of 1, where it only breaks ties."""
FEWEST_DIVERSIFIED = 100
"""A varied list is chosen from at least this many items."""
SAMPLE_ITEMS = 4_096


class ItemVectors:
    """Unit vectors whose cosine tells how alike two items look to a shopper.

    They are the text's. Items with no text are compared with each other by ISDSRec's vectors, which
    have learned what is bought together, and tell kinds apart better than the counts of it do.
    """

    def __init__(self, text: ItemTable, learned: ItemTable) -> None:
        self._text, self._learned = text, learned

    def of(self, items: Ints) -> Floats:
        """An item that has no vector gets zeros, so it is like no other."""
        text = self._text.rows(items)
        if not (has_no_text := ~text.any(axis=1)).any():
            return text
        is_used = has_no_text & (learned := self._learned.rows(items)).any(axis=1)
        learned = learned - self._centre
        learned *= (is_used / (np.linalg.norm(learned, axis=1) + 1e-6))[:, None]
        return np.hstack([text, learned])

    @cached_property
    def _centre(self) -> Floats:
        """ISDSRec's vectors share a direction, which would make all items look alike."""
        sample = self._learned.own[:: len(self._learned) // SAMPLE_ITEMS + 1]
        return np.asarray(sample.mean(axis=0, dtype=np.float32))


class Diversifier:
    """Takes items one by one, each by its log-likelihood less a loss for its highest cosine with
    an item above it.
    """

    def __init__(self, vectors: ItemVectors, diversity: float, above: Ints) -> None:
        self._vectors, self._above = vectors, above
        self._loss = TWIN_LOSS * diversity / max(1 - diversity, LEAST_RELEVANCE)

    def take(self, ranked: Ranked, most: int, room: Room | None) -> Ranked:
        items, count = ranked.items, len(self._above)
        vectors = self._vectors.of(np.concatenate([self._above, items]))
        above, own = vectors[:count], vectors[count:]
        likeness = (own @ above.T).max(axis=1, initial=0)
        logs, places, scores = ranked.scores.astype(np.float32), list[int](), list[float]()
        take = room.taker(items) if room else None
        values = logs - self._loss * likeness
        for turn in range(1, len(items) + 1):
            if len(places) == most or values[best := int(values.argmax())] == -np.inf:
                break
            score, values[best] = values[best], -np.inf
            if take is None or take(best):
                places.append(best)
                scores.append(score)
                np.minimum(values, logs - self._loss * (own @ own[best]), out=values)
            if room and not turn % CHUNK:
                values[~room.fits()[items]] = -np.inf
        self._above = np.concatenate([self._above, items[places]])
        return Ranked(items[places], np.array(scores))
