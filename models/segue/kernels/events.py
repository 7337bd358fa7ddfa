"""From histories laid end to end to the padded windows that ISDSRec reads."""

import numpy as np

from segue.kernels.compiling import Flags, Float32s, Float64s, Int64Matrix, Int64s, Matrix, compiled
from segue.kernels.definitions import LONGEST_PAUSE

UNKNOWN, FIRST = -1.0, -2.0
"""In place of a pause: a time is missing, or the event starts its history."""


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
def newest_windows(
    offsets: Int64s, items: Int64s, types: Int64s, pauses: Float32s, kept: Flags, longest: int
) -> tuple[Int64Matrix, Int64Matrix, Matrix, Int64Matrix]:
    """Each history's newest kept events, newest first, and 1 where there is one."""
    width = 1
    for row in range(len(offsets) - 1):
        length = 0
        for is_kept in kept[offsets[row] : offsets[row + 1]]:
            length += is_kept
        width = max(width, min(length, longest))
    whole_numbers = np.zeros((3, len(offsets) - 1, width), np.int64)
    own_pauses = np.zeros((len(offsets) - 1, width), np.float32)
    own_items, own_types, present = whole_numbers[0], whole_numbers[1], whole_numbers[2]
    for row in range(len(offsets) - 1):
        back = 0
        for at in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            if kept[at] and back < width:
                own_items[row, back], own_types[row, back] = items[at], types[at]
                own_pauses[row, back], present[row, back] = pauses[at], 1
                back += 1
    return own_items, own_types, own_pauses, present
