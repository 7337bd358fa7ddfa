"""Loops over EPIC's semantic IDs.

The items that have a code at a position are `listed[starts[token]:starts[token + 1]]`, where the
token is position × codes + code. An item that has no semantic ID has MASK for every code.
"""

from typing import Annotated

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


@compiled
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
            for at in range(starts[token], starts[token + 1]):
                if not is_excluded[listed[at]] and (row < 0 or masks[row, listed[at]]):
                    found[query, token] = True
                    break
        mark(is_excluded, excluded, offsets[query], offsets[query + 1], 0)
    return found
