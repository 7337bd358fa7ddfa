"""From histories laid end to end to the padded windows that ISDSRec reads."""

import numpy as np

from segue.kernels.compiling import (
    Flags,
    Float32s,
    Float64s,
    Int64Matrix,
    Int64s,
    Matrix,
    compilable,
    compiled,
)
from segue.kernels.definitions import BASKET, LONGEST_PAUSE, NEXT_EVENT, NEXT_VISIT
from segue.kernels.definitions import FIRST as FIRST
from segue.kernels.definitions import UNKNOWN as UNKNOWN
from segue.kernels.selection import sort_falling
from segue.kernels.visits import is_new_visit, last_time

SCRAMBLE = 2_654_435_761
"""Multiplied into a catalog index, it gives an order that has nothing to do with the item."""
UNSCRAMBLE = pow(SCRAMBLE, -1, 2**32)
TYPE_BITS = 24


@compiled
def pauses_of(times: Float64s, firsts: Int64s) -> Float32s:
    """`firsts` has the position of each history's first event."""
    pauses = np.empty(len(times), np.float32)
    for at in range(1, len(times)):
        # Subtract in 64 bits: Unix times in 32 are wrong by minutes.
        pauses[at] = times[at] - times[at - 1] if times[at] >= times[at - 1] else UNKNOWN
    for at in firsts:
        pauses[at] = FIRST
    return pauses


@compiled
def not_reloads(items: Int64s, types: Int64s, pauses: Float32s) -> Flags:
    """False for the same event again within a visit. A run of those would fill the window."""
    kept = np.empty(len(items), np.bool_)
    for at, pause in enumerate(pauses):
        is_again = items[at] == items[at - 1] and types[at] == types[at - 1]
        kept[at] = not (is_again and 0 <= pause < LONGEST_PAUSE)
    return kept


@compiled
def ties_sorted(
    items: Int64s, types: Int64s, pauses: Float32s, scrambled: bool
) -> tuple[Int64s, Int64s]:
    """Events with no pause between them, by item and then by type."""
    factor, inverse = (SCRAMBLE, UNSCRAMBLE) if scrambled else (1, 1)
    keys, sorted_types, start = np.empty(len(items), np.int64), np.empty(len(items), np.int64), 0
    for at in range(len(items)):
        keys[at] = -((items[at] * factor & 0xFFFFFFFF) << TYPE_BITS | types[at])
        if at + 1 == len(items) or pauses[at + 1] != 0:
            sort_falling(keys[start : at + 1])
            start = at + 1
    for at, key in enumerate(keys):
        sorted_types[at] = -key & (1 << TYPE_BITS) - 1
        keys[at] = (-key >> TYPE_BITS) * inverse & 0xFFFFFFFF
    return keys, sorted_types


@compiled
def history_ties_sorted(
    offsets: Int64s, cart_sizes: Int64s, items: Int64s, times: Float64s, types: Int64s
) -> tuple[Int64s, Int64s]:
    """Each history's events of one time in catalog order. A cart stays after its history."""
    pauses = pauses_of(times, offsets[:-1])
    for row, cart_size in enumerate(cart_sizes):
        if cart_size:
            pauses[offsets[row + 1] - cart_size] = FIRST
    return ties_sorted(items, types, pauses, False)


@compilable
def _ask(
    pauses: Float32s, cart_size: int, last: float, at: float, by_day: bool
) -> tuple[int, float]:
    """One query's question and wait. Its cart's pauses are set."""
    wait = at - last if at >= last else UNKNOWN
    if cart_size:
        for line in range(len(pauses) - cart_size, len(pauses)):
            pauses[line] = 0
        pauses[len(pauses) - cart_size] = wait if cart_size < len(pauses) else FIRST
        return BASKET, UNKNOWN
    if at != at:
        return NEXT_EVENT, UNKNOWN
    # Within a visit, the moment of a request says nothing of when the next event will come.
    return (NEXT_VISIT, wait) if is_new_visit(last, at, by_day) else (NEXT_EVENT, 0.0)


@compiled
def read_windows(
    offsets: Int64s,
    cart_sizes: Int64s,
    items: Int64s,
    times: Float64s,
    types: Int64s,
    ats: Float64s,
    timed: bool,
    by_day: bool,
    longest: int,
    most_tied: int,
) -> tuple[Int64Matrix, Int64Matrix, Matrix, Int64Matrix, Int64Matrix, Matrix]:
    """Each query's newest items, newest first, and then the fields of `isdsrec.events.Inputs`.

    With `most_tied`, events at one time are a set. They are put in a fixed order, so that the order
    of an invoice's lines can't change the answer, and only that many of them are read.
    """
    size, pauses = len(ats), pauses_of(times, offsets[:-1])
    questions, waits = np.zeros((size, 1), np.int64), np.empty((size, 1), np.float32)
    for row in range(size):
        own, waits[row, 0] = pauses[offsets[row] : offsets[row + 1]], UNKNOWN
        if timed:
            last = last_time(offsets, cart_sizes, times, row)
            questions[row, 0], waits[row, 0] = _ask(own, cart_sizes[row], last, ats[row], by_day)
        for at in range(0 if timed else len(own)):
            own[at] = min(own[at], UNKNOWN)
    if most_tied:
        items, types = ties_sorted(items, types, pauses, True)
    kept, width = not_reloads(items, types, pauses), 1
    for row in range(size):
        length = place = 0
        for at in range(offsets[row], offsets[row + 1]):
            if kept[at] and most_tied:
                place = place + 1 if pauses[at] == 0 else 0
                kept[at] = place < most_tied
            length += kept[at]
        width = max(width, min(length, longest))

    own_items, own_types = np.zeros((size, width), np.int64), np.zeros((size, width), np.int64)
    own_pauses, present = np.zeros((size, width), np.float32), np.zeros((size, width), np.int64)
    for row in range(size):
        back = 0
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            if kept[at] and back < width:
                own_items[row, back], own_types[row, back] = items[at], types[at]
                own_pauses[row, back], present[row, back] = pauses[at], 1
                back += 1
    return own_items, own_types, own_pauses, present, questions, waits
