"""The loops that cut ISDSRec's windows equal plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.definitions import BASKET, FIRST, NEXT_EVENT, NEXT_VISIT, UNKNOWN
from segue.kernels.events import (
    SCRAMBLE,
    history_ties_sorted,
    not_reloads,
    pauses_of,
    read_windows,
    ties_sorted,
)
from segue.search.lists import parts

SEEDS = st.integers(0, 10**6)


def made_up(rng):
    """Three histories' offsets, items, types and times. Some times are missing."""
    offsets = np.append(0, rng.integers(1, 12, 3).cumsum())
    times = 1.7e9 + rng.choice([0, 1, 1_799, 1_800, 10**6], offsets[-1]).cumsum()
    times[rng.random(len(times)) < 0.1] = np.nan
    return offsets, *rng.integers(2, size=(2, len(times))), times


@given(SEEDS)
def test_pauses_are_differences_of_times(seed):
    offsets, _, _, times = made_up(np.random.default_rng(seed))
    expected = np.nan_to_num(np.diff(times, prepend=0), nan=UNKNOWN)
    expected[offsets[:-1]] = FIRST
    np.testing.assert_array_equal(pauses_of(times, offsets[:-1]), expected)


@given(SEEDS)
def test_a_reload_is_the_same_event_within_half_an_hour(seed):
    offsets, items, types, times = made_up(np.random.default_rng(seed))
    pauses = pauses_of(times, offsets[:-1])
    reloads = (np.diff(items) == 0) & (np.diff(types) == 0) & np.isin(pauses[1:], [0, 1, 1_799])
    assert not_reloads(items, types, pauses).tolist() == [True, *~reloads]


@given(SEEDS, st.booleans())
def test_ties_are_sorted_by_item_and_then_by_type(seed, scrambled):
    rng = np.random.default_rng(seed)
    items, types = rng.integers(9, size=30), rng.integers(3, size=30)
    pauses = rng.choice([0, 0, 5, UNKNOWN], 30).astype("f4")
    keys = items * SCRAMBLE % 2**32 if scrambled else items
    order = np.lexsort([types, keys, (pauses != 0).cumsum()])
    found = ties_sorted(items, types, pauses, scrambled)
    np.testing.assert_array_equal(found, [items[order], types[order]])


def test_a_cart_stays_after_a_history_of_the_same_time():
    items, times = np.array([9, 8, 7, 1, 2]), np.array([1.0, 2, 2, 2, 2])
    found, _ = history_ties_sorted(np.array([0, 5]), np.array([2]), items, times, items)
    assert found.tolist() == [9, 7, 8, 1, 2]


def plain_window(items, types, times, cart_size, at, longest, most_tied):
    """One query's window, newest first, and its question and wait."""
    pauses = np.append(FIRST, np.nan_to_num(np.diff(times), nan=UNKNOWN)).astype("f4")
    last = times[-cart_size - 1] if cart_size < len(times) else np.nan
    wait = at - last if at >= last else UNKNOWN
    asked = (NEXT_EVENT, 0) if at - last <= 1_800 else (NEXT_VISIT, wait)
    if cart_size:
        pauses[-cart_size:] = [wait if cart_size < len(times) else FIRST] + [0] * (cart_size - 1)
    if cart_size or np.isnan(at):
        asked = BASKET if cart_size else NEXT_EVENT, UNKNOWN
    if most_tied:
        items, types = ties_sorted(items, types, pauses, True)
    kept = not_reloads(items, types, pauses).nonzero()[0]
    if most_tied:
        ties = (pauses[kept] != 0).cumsum()
        kept = kept[np.arange(len(kept)) - ties.searchsorted(ties) < most_tied]
    return np.array([items, types, pauses, np.ones(len(items))])[:, kept[::-1][:longest]], asked


@given(SEEDS, st.integers(1, 8), st.sampled_from([0, 1, 3]))
def test_windows_hold_the_newest_kept_events_and_then_zeros(seed, longest, most_tied):
    rng = np.random.default_rng(seed)
    offsets, items, types, times = made_up(rng)
    cart_sizes = np.minimum(rng.choice([0, 0, 1, 3], 3), np.diff(offsets))
    ats = times[offsets[1:] - 1] + rng.choice([np.nan, 0, 60, 10**5], 3)
    *windows, questions, waits = read_windows(
        offsets, cart_sizes, items, times, types, ats, True, False, longest, most_tied
    )
    for row, own in enumerate(parts(offsets)):
        events = items[own], types[own], times[own]
        expected, asked = plain_window(*events, cart_sizes[row], ats[row], longest, most_tied)
        padded = np.pad(expected, ((0, 0), (0, windows[0].shape[1] - expected.shape[1])))
        np.testing.assert_array_equal(np.array(windows)[:, row], padded)
        assert (questions[row, 0], waits[row, 0]) == asked
