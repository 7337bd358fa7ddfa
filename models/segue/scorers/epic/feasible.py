"""The items that a partly resolved semantic ID can still become (EPIC, Eq. 6, 8 and 9).

Training and decoding both find them here. States are rows, [beams, 4], with MASK where a
position is open.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from segue.arrays import Bools, Floats, Ints, places
from segue.compiled import Int32s, Int64Matrix, Int64s, Matrix, Scratch, array, compiled, scratch
from segue.scorers.epic.config import MASK, POSITIONS
from segue.search.lists import Lists
from segue.search.selection import Masks, Restrictions, only_allowed

Sids = Annotated[Ints, array(types.int16, 2)]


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
        ends, kept = counts.cumsum(), np.ones(len(self.beams), np.bool_)
        for end, count in zip(ends[counts > most], counts[counts > most], strict=True):
            own = slice(end - count, end)
            kept[own][self.scores[own].argpartition(-most)[:-most]] = False
        return self.select(kept)


class FeasibleSets:
    """An inverted index from each (position, code) to the items that have it."""

    def __init__(self, sids: Ints, codes: int) -> None:
        self.sids = sids = np.ascontiguousarray(sids, np.int16)
        self.codes = codes
        self.counts = np.array([np.bincount(column, minlength=codes) for column in sids.T])
        """[4, codes]: how many items have each code."""
        self._starts = np.append(0, self.counts.cumsum())
        self._items = sids.T.argsort(axis=1, kind="stable").ravel().astype(np.int32)

    def members(self, states: Ints, log_probabilities: Floats) -> Members:
        """Each state's feasible items. Every state needs at least one resolved position.

        log_probabilities: [beams, 4, codes].
        """
        flat = np.ascontiguousarray(log_probabilities).reshape(-1, POSITIONS * self.codes)
        states = np.ascontiguousarray(states, np.int64)
        return Members(*_members(self.sids, self._starts, self._items, states, flat))

    def allowed_members(
        self, states: Ints, log_probabilities: Floats, beam_scores: Floats, allowed: Restrictions
    ) -> tuple[Members, Ints]:
        """`members` for [batch, beams] of states, less what a request doesn't allow, and the sizes
        of the whole sets. A beam that scores minus infinity is padding, and has no members.
        """
        is_live = np.isfinite(beam_scores)
        members = self.members(states.reshape(-1, POSITIONS), log_probabilities)
        ends = members.beams.searchsorted(np.arange(is_live.size + 1))
        by_request = Lists(ends[:: is_live.shape[1]].copy(), members.items, members.scores)
        scores = only_allowed(by_request, allowed, scratch(len(self.sids))).scores
        kept = (scores > -np.inf) & is_live.ravel()[members.beams]
        return members.select(kept), np.diff(ends).reshape(is_live.shape)

    def codes_of(self, members: Members, beams: int) -> Bools:
        """[beams, 4, codes]: the codes that at least one of a beam's members has."""
        return _codes_of(self.sids, members.beams, members.items, beams, self.codes)

    def open_codes(self, allowed: Restrictions) -> Bools:
        """[queries, 4, codes]: the codes that at least one allowed item has."""
        found = _open_codes(self._starts, self._items, *allowed, scratch(len(self.sids)))
        return found.reshape(-1, POSITIONS, self.codes)


@compiled
def _members(
    sids: Sids, starts: Int64s, listed: Int32s, states: Int64Matrix, log_probabilities: Matrix
) -> tuple[Ints, Ints, Floats]:
    """Reads only the list of each state's rarest resolved code."""
    codes, room = (len(starts) - 1) // POSITIONS, 0
    rarest = np.empty(len(states), np.int64)
    for beam, state in enumerate(states):
        fewest = len(sids) + 1
        for position, code in enumerate(state):
            token = position * codes + code
            if code != MASK and starts[token + 1] - starts[token] < fewest:
                rarest[beam], fewest = token, starts[token + 1] - starts[token]
        room += fewest
    beams, items, end = np.empty(room, np.int64), np.empty(room, np.int64), 0
    scores = np.empty(room, np.float32)
    for beam, state in enumerate(states):
        for item in listed[starts[rarest[beam]] : starts[rarest[beam] + 1]]:
            score, agrees = np.float32(0), True
            for position in range(POSITIONS):
                if state[position] == MASK:
                    score += log_probabilities[beam, position * codes + sids[item, position]]
                else:
                    agrees &= state[position] == sids[item, position]
            beams[end], items[end], scores[end] = beam, item, score
            end += agrees
    return beams[:end], items[:end], scores[:end]


@compiled
def _open_codes(
    starts: Int64s,
    listed: Int32s,
    offsets: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> Bools:
    """Reads each code's list only as far as its first allowed item."""
    found = np.zeros((len(rows), len(starts) - 1), np.bool_)
    for query, row in enumerate(rows):
        own = excluded[offsets[query] : offsets[query + 1]]
        for item in own:
            is_excluded[item] = 1
        for token in range(len(starts) - 1):
            for at in range(starts[token], starts[token + 1]):
                if not is_excluded[listed[at]] and (row < 0 or masks[row, listed[at]]):
                    found[query, token] = True
                    break
        for item in own:
            is_excluded[item] = 0
    return found


@compiled
def _codes_of(sids: Sids, beams: Int64s, items: Int64s, count: int, codes: int) -> Bools:
    found = np.zeros((count, POSITIONS, codes), np.bool_)
    for at, item in enumerate(items):
        for position in range(POSITIONS):
            found[beams[at], position, sids[item, position]] = True
    return found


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
    batch, beams = sizes.shape
    requests, slots = members.beams // beams, places(members.beams)
    in_request = places(requests)
    candidates = np.zeros((batch, in_request.max(initial=width - 1) + 1), np.int64)
    candidates[requests, in_request] = members.items
    rows, items = np.zeros((2, batch * beams, slots.max(initial=width - 1) + 1), np.int64)
    mask = np.zeros(rows.shape, np.bool_)
    at = members.beams, slots
    rows[at], items[at], mask[at] = in_request, members.items, True
    shape = (batch, beams, -1)
    return Support(
        candidates,
        rows.reshape(shape),
        mask.reshape(shape),
        sets.sids.take(items.reshape(shape), axis=0).astype(np.int64),
        (np.log(np.maximum(sizes, 1)) / np.log(len(sets.sids))).astype(np.float32),
    )
