"""The fold: from events in time order to counts that fade.

Each count is kept at `SPANS` half-lives. It is stored multiplied by its half-life's `unit`, which
grows as time passes, so fading costs nothing and an event is one addition.

Pairs of items, and the items of a group of events, are too many to count them all. Each row of
those tables has a fixed number of slots, in buckets of `WAYS`. An item belongs in one bucket of a
row, and if that is full, it replaces the bucket's weakest.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import Float64s, Int64Matrix, Int64s, array, compilable, compiled
from segue.kernels.definitions import SPANS as SPANS

WAYS = 8
FOLLOW_WINDOW = 3
"""An item follows this many before it, by 1 / distance."""
LEAST_LEADER = 2.5
"""Fading stops before the highest count falls under this, so two users can't top any list."""
LONGEST_STEP = 8
"""A silence fades the counts by at most this many of the shortest half-lives."""
WITNESSES = 3
"""The clock passes over a silence only when this many events in a row lie beyond it."""
LARGEST_UNIT = 2.0**60
ALL, OPENING, INSIDE = FIXED_GROUPS = range(3)
"""The groups of all events, those that open a visit and the others. The context's values follow."""
CLOCK, LIVE_EVENTS, AHEAD, HAND = range(4)
"""In `state`: the newest time; the weight of the events since training; how many in a row were
far ahead of the clock; and where the search for a row of pairs goes on."""


class Tables(NamedTuple):
    half_lives: NDArray[Any]
    """[SPANS], in seconds, rising."""
    units: NDArray[Any]
    """[SPANS]."""
    leaders: NDArray[Any]
    """[SPANS]: the highest of `taken`."""
    state: NDArray[Any]
    witnesses: NDArray[Any]
    """[WITNESSES]: the items of the events that were far ahead of the clock."""
    taken: NDArray[Any]
    """[items, SPANS]."""
    users: NDArray[Any]
    """[items]: how many different users have taken each."""
    first_met: NDArray[Any]
    """[items]: the time of each one's first event. It means nothing while `users` is 0."""
    totals: NDArray[Any]
    """[groups, SPANS]."""
    group_keys: NDArray[Any]
    """[groups, slots]: 1 + each slot's item, or 0."""
    group_counts: NDArray[Any]
    """[groups, slots, SPANS]."""
    pair_rows: NDArray[Any]
    """[items]: 1 + each item's row of the pairs, or 0."""
    pair_owners: NDArray[Any]
    """[rows]: 1 + each row's item, or 0."""
    pair_keys: NDArray[Any]
    """[rows, slots]."""
    pair_counts: NDArray[Any]
    """[rows, slots, 2 × SPANS]: how often the slot's item followed, and shared a visit."""


_KINDS = (
    *[(types.float64, 1)] * 4,
    *((types.int64, 1), (types.float32, 2), (types.int32, 1), (types.float64, 1)),
    *((types.float64, 2), (types.int32, 2), (types.float32, 3)),
    *((types.int32, 1), (types.int32, 1), (types.int32, 2), (types.float32, 3)),
)
_Tables = Annotated[Tables, types.NamedTuple([array(*kind, True) for kind in _KINDS], Tables)]


@compilable
def bucket(item: int, slots: int) -> int:
    """The first slot of an item's bucket, in a row whose size is a power of two."""
    return (item * 0x9E3779B1 >> 13) * WAYS & slots - 1


@compilable
def _slot(keys: Any, counts: Any, row: int, item: int, units: Any) -> int:
    """The item's slot in a row, which is made for it if it has none."""
    first = bucket(item, keys.shape[1])
    for slot in range(first, first + WAYS):
        if keys[row, slot] == item + 1:
            return slot
    weakest, least = first, np.inf
    for slot in range(first, first + WAYS):
        strength = 0.0
        for column in range(counts.shape[2]):
            strength += counts[row, slot, column] / units[column % SPANS]
        if strength < least:
            weakest, least = slot, strength
    keys[row, weakest] = item + 1
    for column in range(counts.shape[2]):
        counts[row, weakest, column] = 0
    return weakest


@compilable
def _new_pair_row(
    item: int, rows: Any, owners: Any, keys: Any, counts: Any, taken: Any, state: Any
) -> None:
    """Of the next few rows, the item takes a free one, or else that of the least taken item."""
    first = int(state[HAND])
    row, least = first, np.inf
    for other in range(first, min(first + WAYS, len(owners))):
        strength = taken[owners[other] - 1, SPANS - 2] if owners[other] else -1.0
        if strength < least:
            row, least = other, strength
    state[HAND] = (first + WAYS if owners[row] else row + 1) % len(owners)
    if owners[row]:
        rows[owners[row] - 1] = 0
        for slot in range(keys.shape[1]):
            keys[row, slot] = 0
            for column in range(2 * SPANS):
                counts[row, slot, column] = 0
    owners[row], rows[item] = item + 1, row + 1


@compilable
def _rescale(counts: Any, units: Any) -> None:
    """Zeros are not written to, so the memory that nothing has used stays free."""
    flat = counts.flat
    for at in range(counts.size):
        if flat[at] != 0:
            count = flat[at] / units[at % SPANS]
            flat[at] = count if count > 1e-9 else 0


@compilable
def _advance(
    time: float,
    half_lives: Any,
    units: Any,
    leaders: Any,
    state: Any,
    witnesses: Any,
    taken: Any,
    totals: Any,
) -> bool:
    """Move the clock on. True if a unit has grown too large."""
    seconds, is_large = min(time - state[CLOCK], LONGEST_STEP * half_lives[0]), False
    for span in range(SPANS):
        before = units[span]
        faded = before * np.exp2(seconds / half_lives[span])
        units[span] = max(before, min(faded, leaders[span] / LEAST_LEADER))
        is_large |= units[span] > LARGEST_UNIT
        # The events that showed the silence to be over happened after it, and must not fade.
        for witness in range(int(state[AHEAD]) - 1):
            item = witnesses[witness]
            taken[item, span] += units[span] - before
            totals[ALL, span] += units[span] - before
            leaders[span] = max(leaders[span], taken[item, span])
    state[CLOCK] = time
    return is_large


@compiled
def fold(
    tables: _Tables,
    items: Int64Matrix,
    groups: Int64Matrix,
    times: Float64s,
    in_visit: Int64s,
    since: Float64s,
) -> None:
    """The arguments are those of `Records`, with the tables' own numbers for items and groups."""
    half_lives, units, leaders, state, witnesses, taken, users, first_met = tables[:8]
    totals, group_keys, group_counts, pair_rows, owners, pair_keys, pair_counts = tables[8:]
    weights = np.empty(SPANS)
    for event, time in enumerate(times):
        item, moves_on = items[event, 0], False
        if time > state[CLOCK] + half_lives[0]:
            witnesses[int(state[AHEAD])] = item
            state[AHEAD] += 1
            moves_on = state[AHEAD] == WITNESSES
        elif time > state[CLOCK] - half_lives[0]:
            state[AHEAD], moves_on = 0, time > state[CLOCK]
        if moves_on:
            if _advance(time, half_lives, units, leaders, state, witnesses, taken, totals):
                _rescale(taken, units)
                _rescale(totals, units)
                _rescale(group_counts, units)
                _rescale(pair_counts, units)
                for span in range(SPANS):
                    leaders[span], units[span] = leaders[span] / units[span], 1
            state[AHEAD] = 0

        age = state[CLOCK] - time if time < state[CLOCK] else 0.0
        for span in range(SPANS):
            # A user's second take only makes up for what their first has lost by fading.
            repeat = 1.0
            if since[event] < np.inf:
                is_fading = leaders[span] > 1.001 * LEAST_LEADER * units[span]
                repeat = is_fading * (1 - np.exp2(-since[event] / half_lives[span]))
            weights[span] = units[span] * repeat * (np.exp2(-age / half_lives[span]) if age else 1)
            taken[item, span] += weights[span]
            leaders[span] = max(leaders[span], taken[item, span])
        state[LIVE_EVENTS] += weights[0] / units[0]
        happened = time if time == time else state[CLOCK]
        first_met[item] = min(first_met[item], happened) if users[item] else happened
        users[item] += since[event] == np.inf

        for column in range(-2, groups.shape[1]):
            group = ALL if column == -2 else INSIDE if in_visit[event] else OPENING
            group = groups[event, column] if column >= 0 else group
            if group >= 0:
                slot = _slot(group_keys, group_counts, group, item, units)
                for span in range(SPANS):
                    totals[group, span] += weights[span]
                    group_counts[group, slot, span] += weights[span]

        for back in range(1, max(FOLLOW_WINDOW, in_visit[event]) + 1):
            other, is_distinct = items[event, back], True
            for nearer in range(back):
                is_distinct &= items[event, nearer] != other
            if other < 0 or not is_distinct:
                continue
            follows, shares = (back <= FOLLOW_WINDOW) / back, back <= in_visit[event]
            for direction in range(1 + shares):
                seed, target = (item, other) if direction else (other, item)
                if not pair_rows[seed]:
                    _new_pair_row(seed, pair_rows, owners, pair_keys, pair_counts, taken, state)
                row = pair_rows[seed] - 1
                slot = _slot(pair_keys, pair_counts, row, target, units)
                for span in range(SPANS):
                    pair_counts[row, slot, span] += weights[span] * follows * (1 - direction)
                    pair_counts[row, slot, SPANS + span] += weights[span] * shares
