"""The best items at the all-masked state, where the whole catalog is feasible (EPIC, Eq. 9)."""

import numpy as np

from segue.arrays import Floats, Ints, ranges
from segue.compiled import Int64s, Matrix, compiled
from segue.scorers.epic.config import POSITIONS
from segue.scorers.epic.feasible import Sids
from segue.search.lists import Lists
from segue.search.query import Allowed, Ranked
from segue.search.selection import Restrictions, best_of_catalog, best_of_lists

FIRST_CODES, GROWTH = 24, 2
SPARE = 8
"""In a large catalog, the best k are chosen from at least this many times k allowed items."""


@compiled
def all_masked_scores(log_probabilities: Matrix, sids: Sids, items: Int64s) -> Floats:
    """G, each item's summed log-probability, from one state's [4, codes]."""
    scores = np.zeros(len(items), np.float32)
    for at, item in enumerate(items):
        for position in range(POSITIONS):
            scores[at] += log_probabilities[position, sids[item, position]]
    return scores


class TopCandidates:
    """Scans a small catalog. In a large one it reads only the items that are likely to be best.

    There, items are listed by their first two codes, and again by their last two. It reads those
    with two likely codes in either half, and more only if too few of them are allowed.
    """

    def __init__(self, sids: Ints, codes: int) -> None:
        self._sids, self._codes, self._items = sids, codes, np.arange(len(sids))
        pairs = (sids[:, at] * np.int32(codes) + sids[:, at + 1] for at in (0, 2))
        self._lists = [_Lists(own, codes**2) for own in pairs] if len(sids) >= codes**2 else []

    def top(self, log_probabilities: Floats, k: int, allowed: Allowed) -> Ranked:
        counts, width = np.array([k]), FIRST_CODES
        while self._lists and width < self._codes:
            likely = log_probabilities.argpartition(-width)[:, -width:]
            halves = likely[::2, :, None] * self._codes + likely[1::2, None]
            items = np.concatenate(list(map(_Lists.under, self._lists, halves.reshape(2, -1))))
            items.sort()
            items = items[(np.diff(items, prepend=-1) > 0) & allowed.keeps(items)]
            if len(items) >= SPARE * k:
                scores = all_masked_scores(log_probabilities, self._sids, items)
                return best_of_lists(
                    Lists(np.array([0, len(items)]), items, scores), counts
                ).ranked()[0]
            width *= GROWTH
        scores = all_masked_scores(log_probabilities, self._sids, self._items)
        best = best_of_catalog(scores[None], counts, Restrictions.of([allowed]))
        return best_of_lists(best, counts).ranked()[0]


class _Lists:
    def __init__(self, keys: Ints, size: int) -> None:
        # NumPy sorts 16-bit numbers by radix, which is several times quicker.
        self._items = keys.astype(np.min_scalar_type(size - 1)).argsort(kind="stable")
        self._counts = np.bincount(keys, minlength=size)
        self._starts = self._counts.cumsum() - self._counts

    def under(self, keys: Ints) -> Ints:
        return self._items[ranges(self._starts[keys], self._counts[keys])]
