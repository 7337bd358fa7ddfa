"""The best items at the all-masked state, where the whole catalog is feasible (EPIC, Eq. 9)."""

import numpy as np

from segue.arrays import Floats, Ints, ranges
from segue.kernels.definitions import MASK
from segue.kernels.semantic_ids import all_masked_scores
from segue.search.lists import Lists
from segue.search.query import Allowed, Ranked
from segue.search.selection import Restrictions, best_of_catalog, best_of_lists

FIRST_CODES, GROWTH = 24, 2
SPARE = 8
"""In a large catalog, the best k are chosen from at least this many times k allowed items."""


class TopCandidates:
    """Scans a small catalog. In a large one it reads only the items that are likely to be best.

    There, items are listed by their first two codes, and again by their last two. It reads those
    with two likely codes in either half, and more only if too few of them are allowed.
    """

    def __init__(self, sids: Ints, codes: int) -> None:
        self._sids, self._codes, self._items = sids, codes, np.arange(len(sids))
        self._halves = [_Half(sids, at, codes) for at in (0, 2)] if len(sids) >= codes**2 else []

    def top(self, log_probabilities: Floats, k: int, allowed: Allowed) -> Ranked:
        counts, width = np.array([k]), FIRST_CODES
        while self._halves and width < self._codes:
            likely = log_probabilities.argpartition(-width)[:, -width:]
            found = [half.read(likely, log_probabilities) for half in self._halves]
            items, scores = map(np.concatenate, zip(*found, strict=True))
            kept = allowed.keeps(items)
            # An item can be in both halves, and so be here twice.
            if np.count_nonzero(kept) >= 2 * SPARE * k:
                return _best_distinct(items[kept], scores[kept], k)
            width *= GROWTH
        scores = all_masked_scores(log_probabilities, self._sids, self._items)
        return best_of_catalog(scores[None], counts, Restrictions.of([allowed])).ranked()[0]


def _best_distinct(items: Ints, scores: Floats, k: int) -> Ranked:
    best = scores.argpartition(-2 * k)[-2 * k :]
    distinct, first = np.unique(items[best], return_index=True)
    lists = Lists(np.array([0, len(distinct)]), distinct, scores[best[first]])
    return best_of_lists(lists, np.array([k])).ranked()[0]


class _Half:
    """Items and their semantic IDs, listed by the codes at `position` and at the next one."""

    def __init__(self, sids: Ints, position: int, codes: int) -> None:
        self._position, self._codes = position, codes
        items = (sids[:, 0] != MASK).nonzero()[0]
        keys = sids[items, position] * np.int32(codes) + sids[items, position + 1]
        # NumPy sorts 16-bit numbers by radix, which is several times quicker.
        self._items = items[keys.astype(np.min_scalar_type(codes**2 - 1)).argsort(kind="stable")]
        self._sids = sids.take(self._items, axis=0)
        self._counts = np.bincount(keys, minlength=codes**2)
        self._starts = self._counts.cumsum() - self._counts

    def read(self, likely: Ints, log_probabilities: Floats) -> tuple[Ints, Floats]:
        """The items that have one of `likely` [4, width] at both positions, and their G."""
        keys = (likely[self._position, :, None] * self._codes + likely[self._position + 1]).ravel()
        rows = ranges(self._starts[keys], self._counts[keys])
        return self._items[rows], all_masked_scores(log_probabilities, self._sids, rows)
