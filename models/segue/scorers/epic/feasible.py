"""The items that a partly resolved semantic ID can still become (EPIC, Eq. 6, 8 and 9).

Training and decoding both find them here. States are rows, [beams, 4], with MASK where a
position is open.
"""

import math
from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats, Ints, owners
from segue.kernels.compiling import scratch
from segue.kernels.definitions import MASK, POSITIONS
from segue.kernels.semantic_ids import feasible, open_codes, padded
from segue.search.lists import Lists
from segue.search.query import EVERYTHING
from segue.search.selection import Restrictions, best_of_lists


class Members(NamedTuple):
    """One set of items for each beam, laid end to end in the order of the beams."""

    beams: Ints
    items: Ints
    scores: Floats
    """B_t, each item's summed log-probability over its beam's open positions."""

    def select(self, rows: Bools | Ints) -> "Members":
        return Members(self.beams[rows], self.items[rows], self.scores[rows])

    def best(self, most: int) -> "Members":
        """Each beam's `most` highest scores (Eq. 9)."""
        counts = np.bincount(self.beams)
        if counts.max(initial=0) <= most:
            return self
        lists = Lists(self.beams.searchsorted(np.arange(len(counts) + 1)), self.items, self.scores)
        offsets, items, scores = best_of_lists(lists, np.minimum(counts, most), in_order=False)
        return Members(owners(offsets[1:] - offsets[:-1]), items, scores)


class Feasible(NamedTuple):
    """What states [batch, beams] can still become."""

    members: Members
    """The items that the state's request allows."""
    sizes: Ints
    """[batch, beams]: of the whole sets, which a request's rules don't change."""
    codes: Bools
    """[batch, beams, 4, codes]: at the open positions, the codes that some member has."""


class FeasibleSets:
    """An inverted index from each (position, code) to the items that have it."""

    def __init__(self, sids: Ints, codes: int) -> None:
        """An item that has no semantic ID has MASK for every code, and is in no set."""
        self.sids = sids = np.ascontiguousarray(sids, np.int16)
        self.codes, self.size = codes, np.count_nonzero(sids[:, 0] != MASK)
        self.counts = np.array([np.bincount(own[own != MASK], minlength=codes) for own in sids.T])
        """[4, codes]: how many items have each code."""
        self._starts = np.append(0, self.counts.cumsum())
        by_code = sids.T.argsort(axis=1, kind="stable")
        self._items = by_code[:, len(sids) - self.size :].ravel().astype(np.int32)
        self._listed_sids = sids.take(self._items, axis=0)
        """In the order of the lists, as jumping about a large table takes several times as long."""

    def of(
        self, states: Ints, log_probabilities: Floats, is_live: Bools, allowed: Restrictions
    ) -> Feasible:
        """Every state needs a resolved position. A beam that is not live is only padding.

        states: [batch, beams, 4]. log_probabilities: [batch, beams, 4, codes].
        """
        flat = np.ascontiguousarray(log_probabilities).reshape(-1, POSITIONS * self.codes)
        states = np.ascontiguousarray(states, np.int64).reshape(-1, POSITIONS)
        zeros = scratch(len(self.sids))
        beams, items, scores, sizes, codes = feasible(
            self._listed_sids, self._starts, self._items, states, flat, is_live, *allowed, zeros
        )
        codes = codes.reshape(*is_live.shape, POSITIONS, self.codes)
        return Feasible(Members(beams, items, scores), sizes.reshape(is_live.shape), codes)

    def members(self, states: Ints, log_probabilities: Floats) -> Members:
        """Of states [beams, 4], with every item allowed."""
        is_live = np.ones((1, len(states)), np.bool_)
        return self.of(states, log_probabilities, is_live, Restrictions.of([EVERYTHING])).members

    def open_codes(self, allowed: Restrictions) -> Bools:
        """[queries, 4, codes]: the codes that at least one allowed item has."""
        found = open_codes(self._starts, self._items, *allowed, scratch(len(self.sids)))
        return found.reshape(-1, POSITIONS, self.codes)


class Support(NamedTuple):
    """Members as the adapter takes them. The last four fields are its arguments."""

    candidates: Ints
    """[batch, n]: each request's items, beam after beam."""
    rows: Ints
    """[batch, beams, M]: where in `candidates` each beam's items are."""
    mask: Bools
    sids: Ints
    ambiguity: Floats


def pack(members: Members, sizes: Ints, sets: FeasibleSets, width: int = 1) -> Support:
    """Pad the members to a rectangle at least `width` wide.

    sizes: [batch, beams], each whole feasible set's, before exclusions and the cut to M.
    """
    beams, items = (np.ascontiguousarray(own, np.int64) for own in members[:2])
    ambiguity = np.log(np.maximum(sizes, 1), dtype=np.float32) / math.log(sets.size)
    arrays = padded(beams, items, sets.sids, len(sizes), sizes.shape[1], int(width))
    return Support._make([*arrays, ambiguity])
