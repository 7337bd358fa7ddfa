"""Loops over EPIC's semantic IDs.

The items that have a code at a position are `listed[starts[token]:starts[token + 1]]`, where the
token is position × codes + code. An item that has no semantic ID has MASK for every code.
"""

from typing import Annotated, Any

import numpy as np
from numba import types

from segue.kernels.compiling import (
    Float32s,
    Int32s,
    Int64Matrix,
    Int64s,
    Masks,
    Matrix,
    Scratch,
    array,
    compilable,
    compiled,
)
from segue.kernels.definitions import MASK, POSITIONS
from segue.kernels.selection import mark

Sids = Annotated[Int64Matrix, array(types.int16, 2)]


@compiled
def all_masked_scores(log_probabilities: Matrix, sids: Sids, items: Int64s) -> Float32s:
    """G, each item's summed log-probability, from one state's [4, codes]."""
    scores = np.empty(len(items), np.float32)
    for at in range(len(items)):
        item, total = np.uint64(items[at]), np.float32(0)
        for position in range(POSITIONS):
            total += log_probabilities[position, np.uint16(max(sids[item, position], 0))]
        scores[at] = -np.inf if sids[item, 0] == MASK else total
    return scores


@compilable
def _rarest_codes(starts: Int64s, states: Int64Matrix) -> Int64s:
    """For each state, the shortest of its resolved codes' lists."""
    codes, rarest = (len(starts) - 1) // POSITIONS, np.empty(len(states), np.int64)
    for beam, state in enumerate(states):
        fewest = starts[-1] + 1
        for position, code in enumerate(state):
            token = position * codes + code
            if code != MASK and starts[token + 1] - starts[token] < fewest:
                rarest[beam], fewest = token, starts[token + 1] - starts[token]
    return rarest


@compiled
def feasible(
    sids: Sids,
    starts: Int64s,
    listed: Int32s,
    states: Int64Matrix,
    log_probabilities: Matrix,
    is_live: Masks,
    offsets: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> tuple[Int64s, Int64s, Float32s, Int64s, Masks]:
    """Reads only the list of each state's rarest resolved code. `sids` are those of `listed`."""
    codes, width = (len(starts) - 1) // POSITIONS, is_live.shape[1]
    rarest, room = _rarest_codes(starts, states), 0
    for token in rarest:
        room += starts[token + 1] - starts[token]
    beams, items, end = np.empty(room, np.int64), np.empty(room, np.int64), 0
    scores, sizes = np.empty(room, np.float32), np.zeros(len(states), np.int64)
    found = np.zeros(log_probabilities.shape, np.bool_)
    for query, row in enumerate(rows):
        mark(is_excluded, excluded, offsets[query], offsets[query + 1], 1)
        for beam in range(query * width, (query + 1) * width):
            state, live = states[beam], is_live[query, beam - query * width]
            for at in range(starts[rarest[beam]], starts[rarest[beam] + 1]):
                item, agrees = listed[at], True
                for position in range(POSITIONS):
                    agrees &= state[position] == MASK or state[position] == sids[at, position]
                sizes[beam] += agrees
                if agrees and live and not is_excluded[item] and (row < 0 or masks[row, item]):
                    beams[end], items[end], scores[end] = beam, item, 0
                    for position in range(POSITIONS):
                        if state[position] == MASK:
                            token = position * codes + sids[at, position]
                            scores[end] += log_probabilities[beam, token]
                            found[beam, token] = True
                    end += 1
        mark(is_excluded, excluded, offsets[query], offsets[query + 1], 0)
    return beams[:end], items[:end], scores[:end], sizes, found


@compiled
def open_codes(
    starts: Int64s,
    listed: Int32s,
    offsets: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    is_excluded: Scratch,
) -> Masks:
    """Reads each code's list only as far as its first allowed item."""
    found = np.zeros((len(rows), len(starts) - 1), np.bool_)
    for query, row in enumerate(rows):
        mark(is_excluded, excluded, offsets[query], offsets[query + 1], 1)
        for token in range(len(starts) - 1):
            if row < 0 and starts[token + 1] - starts[token] > offsets[query + 1] - offsets[query]:
                found[query, token] = True  # They can't all be excluded.
                continue
            for at in range(starts[token], starts[token + 1]):
                if not is_excluded[listed[at]] and (row < 0 or masks[row, listed[at]]):
                    found[query, token] = True
                    break
        mark(is_excluded, excluded, offsets[query], offsets[query + 1], 0)
    return found


@compiled
def padded(beams: Int64s, items: Int64s, sids: Sids, batch: int, width: int, least: int) -> Any:
    """The first four fields of `feasible.Support`, for `width` beams a request."""
    slots, places = np.zeros(len(beams), np.int64), np.zeros(len(beams), np.int64)
    most = longest = max(least, 1)
    for at in range(1, len(beams)):
        slots[at] = slots[at - 1] + 1 if beams[at] == beams[at - 1] else 0
        places[at] = places[at - 1] + 1 if beams[at] // width == beams[at - 1] // width else 0
        most, longest = max(most, slots[at] + 1), max(longest, places[at] + 1)
    candidates = np.zeros((batch, longest), np.int64)
    rows, mask = np.zeros((batch, width, most), np.int64), np.zeros((batch, width, most), np.bool_)
    codes = np.zeros((batch, width, most, POSITIONS), np.int64)
    for at, item in enumerate(items):
        request, beam, slot = beams[at] // width, beams[at] % width, slots[at]
        candidates[request, places[at]] = item
        rows[request, beam, slot], mask[request, beam, slot] = places[at], True
        for position in range(POSITIONS):
            codes[request, beam, slot, position] = sids[item, position]
    return candidates, rows, mask, codes


@compiled
def newest_runs(starts: Int64s, events: Int64s, longest: int) -> tuple[Int64Matrix, Int64s]:
    """[queries, longest]: each one's items, newest first, where a run of one item is one event.

    The oldest is repeated to the end. Also gives how many there are.
    """
    items = np.empty((len(starts) - 1, longest), np.int64)
    lengths = np.zeros(len(items), np.int64)
    for row in range(len(items)):
        at = starts[row + 1] - 1
        for back in range(longest):
            lengths[row] += at >= starts[row]
            items[row, back] = item = events[max(at, starts[row])]
            while at >= starts[row] and events[at] == item:
                at -= 1
    return items, lengths
