"""The loops over semantic IDs equal a scan of the catalog."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segue.data.history import History, Timeline
from segue.kernels.definitions import MASK
from segue.kernels.semantic_ids import all_masked_scores, newest_runs
from segue.scorers.epic.feasible import FeasibleSets, Members, pack
from segue.search.lists import flatten
from segue.search.query import Allowed
from segue.search.selection import Restrictions

state = st.tuples(*[st.integers(MASK, 3)] * 4).filter(lambda codes: max(codes) > MASK)


@pytest.fixture(scope="module")
def sids():
    """40 distinct semantic IDs, with 4 codes at each position."""
    numbers = np.random.default_rng(0).permutation(4**4)[:40]
    return np.column_stack(np.unravel_index(numbers, (4,) * 4)).astype(np.int16)


@given(st.lists(state, min_size=1, max_size=6), st.integers(1, 12))
def test_feasible_set_equals_a_scan_of_the_catalog(sids, states, most):
    log_p = np.random.default_rng(1).normal(size=(len(states), 4, 4)).astype(np.float32)
    members = FeasibleSets(sids, 4).members(np.array(states), log_p)
    support = members.best(most)
    for beam, codes in enumerate(states):
        scan = {
            item: sum(log_p[beam, h, sid[h]] for h in range(4) if codes[h] == MASK)
            for item, sid in enumerate(sids)
            if all(code in (MASK, own) for code, own in zip(codes, sid, strict=True))
        }
        _, items, scores = members.select(members.beams == beam)
        assert items.tolist() == list(scan)
        np.testing.assert_allclose(scores, list(scan.values()), atol=1e-5)
        assert set(support.items[support.beams == beam]) == set(sorted(scan, key=scan.get)[-most:])


@given(st.lists(state, min_size=4, max_size=4), st.lists(st.integers(0, 39), max_size=30))
def test_rules_and_padding_narrow_the_members_and_their_codes_but_not_the_sizes(
    sids, states, excluded
):
    states, is_live = np.reshape(states, (2, 2, 4)), np.array([[True, False], [True, True]])
    rules = [Allowed(np.array(excluded, int)), Allowed(np.arange(2), np.arange(40) % 3 > 0)]
    members, sizes, codes = FeasibleSets(sids, 4).of(
        states, np.zeros((2, 2, 4, 4), np.float32), is_live, Restrictions.of(rules)
    )
    for beam, at in enumerate(np.ndindex(2, 2)):
        is_open = states[at] == MASK
        fits = (is_open | (sids == states[at])).all(axis=1)
        kept = np.flatnonzero(fits & rules[at[0]].as_mask(40) & is_live[at])
        assert sizes[at] == fits.sum()
        assert members.items[members.beams == beam].tolist() == kept.tolist()
        expected = [[is_open[h] and code in sids[kept, h] for code in range(4)] for h in range(4)]
        assert codes[at].tolist() == expected


@given(st.lists(st.integers(0, 39), max_size=150), st.booleans())
def test_open_codes_are_those_of_the_allowed_items(sids, excluded, masked):
    mask = np.arange(40) % 9 == 0 if masked else None
    allowed = [i for i in range(40) if i not in excluded and (mask is None or mask[i])]
    expected = [[code in sids[allowed, h] for code in range(4)] for h in range(4)]
    restrictions = Restrictions.of([Allowed(np.array(excluded, int), mask)])
    assert FeasibleSets(sids, 4).open_codes(restrictions).tolist() == [expected]


def test_all_masked_scores_sum_each_items_codes(sids):
    log_p, items = (
        np.random.default_rng(2).normal(size=(4, 4)).astype("f4"),
        np.array([7, 0, 7, 39]),
    )
    expected = log_p[np.arange(4), sids[items]].sum(axis=1)
    np.testing.assert_allclose(all_masked_scores(log_p, sids, items), expected, atol=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_packed_members_are_each_beams_items_and_then_padding(seed, width):
    rng = np.random.default_rng(seed)
    sids, counts = rng.integers(4, size=(20, 4)), rng.integers(5, size=(2, 3))
    beams = np.arange(6).repeat(counts.ravel())
    members = Members(beams, rng.integers(20, size=len(beams)), np.zeros(len(beams)))
    candidates, rows, mask, codes, ambiguity = pack(members, counts, FeasibleSets(sids, 4), width)
    assert mask.tolist() == (np.arange(max(width, counts.max())) < counts[..., None]).tolist()
    assert candidates[np.arange(2)[:, None, None], rows][mask].tolist() == members.items.tolist()
    assert codes[mask].tolist() == sids[members.items].tolist()
    np.testing.assert_allclose(20**ambiguity, np.maximum(counts, 1), rtol=1e-5)


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_the_newest_runs_are_the_windows_that_training_reads(seed, longest):
    rng = np.random.default_rng(seed)
    starts, events = flatten([rng.integers(3, size=rng.integers(1, 9)) for _ in range(3)])
    windows = Timeline(History(events, events, events)).windows(starts[:-1], starts[1:], longest)
    items, lengths = newest_runs(starts, events, longest)
    assert items[:, : lengths.max()].tolist() == windows.items.tolist()
    assert lengths.tolist() == windows.mask.sum(axis=1).tolist()
