"""The loops that cut ISDSRec's windows equal plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.events import FIRST, UNKNOWN, newest_windows, not_reloads, pauses_of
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


@given(SEEDS, st.integers(1, 8))
def test_windows_hold_the_newest_kept_events_and_then_zeros(seed, longest):
    rng = np.random.default_rng(seed)
    offsets, items, types, _ = made_up(rng)
    pauses, kept = rng.random(len(items), "f4"), rng.random(len(items)) < 0.7
    read = [(own.start + kept[own].nonzero()[0])[::-1][:longest] for own in parts(offsets)]
    width = max(1, *map(len, read))
    found = newest_windows(offsets, items, types, pauses, kept, longest)
    for windows, values in zip(found, (items, types, pauses, np.ones(len(items))), strict=True):
        expected = [np.pad(values[own], (0, width - len(own))) for own in read]
        np.testing.assert_array_equal(windows, expected)
