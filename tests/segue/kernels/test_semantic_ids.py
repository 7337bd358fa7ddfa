"""The loops over semantic IDs equal a scan of the catalog."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels.definitions import MASK
from segue.kernels.semantic_ids import all_masked_scores
from segue.scorers.epic.feasible import FeasibleSets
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
