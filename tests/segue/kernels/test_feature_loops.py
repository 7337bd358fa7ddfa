"""The loops behind the blend's features equal plain NumPy.

`ranking/test_features.py` works out those of a user's own purchases by hand.
"""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels import features
from segue.kernels.definitions import TREND_SCALE, Stat
from segue.search.lists import flatten, parts

SIZE = 12
SEEDS = st.integers(0, 10**6)


def some_lists(rng, least=0):
    return flatten([rng.permutation(SIZE)[: rng.integers(least, SIZE)] for _ in range(3)])


@given(SEEDS)
def test_item_counts_are_logs_of_the_tables_rows_and_a_put_item_is_only_new(seed):
    rng, known = np.random.default_rng(seed), SIZE - 2
    stats, units = 9 * rng.random((known, len(Stat)), "f4"), 1 + rng.random(len(Stat), "f4")
    trends, ends = rng.integers(255, size=(5, known), dtype="u1"), np.array([10.0, 20, 30])
    (offsets, items), (times, ats) = some_lists(rng), rng.choice([5, 20, 35, np.nan], (2, 3))
    found = features.item_counts(
        offsets, items, stats, units, trends, ends, np.arange(4), times, ats
    )
    scaled = (stats / units)[:, : Stat.DRIFT].T
    plain = np.isin(range(Stat.DRIFT), [Stat.REPEAT_RATE, Stat.IS_NEW])[:, None]
    for row, own in enumerate(parts(offsets)):
        periods = [*ends.searchsorted([times[row], ats[row]], "right"), -1]
        table = np.vstack(
            [np.where(plain, scaled, np.log1p(scaled)), trends[periods] / TREND_SCALE]
        )
        table = np.pad(table, ((0, 0), (0, 2)))
        table[Stat.IS_NEW, known:] = 1
        np.testing.assert_allclose(found[:, own], table[:, items[own]], atol=1e-5)


@given(SEEDS)
def test_neighbour_counts_are_logs_of_dense_tallies(seed):
    rng, tallies, dense = np.random.default_rng(seed), [], []
    for height in (6, 2, 2):
        starts, counted = some_lists(rng)
        tallies += starts, counted, 9 * rng.random((height, len(counted)), "f4")
        dense.append(np.zeros((height, 3, SIZE)))
        dense[-1][:, np.arange(3).repeat(np.diff(starts)), counted] = tallies[-1]
    offsets, items = some_lists(rng)
    found = features.neighbour_counts(offsets, items, *tallies, np.zeros(SIZE, "i4"))
    expected = np.log1p([*dense[0][:5], dense[1][0], dense[1][1] ** 0.5, dense[2][0]])
    rows = np.arange(3).repeat(np.diff(offsets))
    np.testing.assert_allclose(found, expected[:, rows, items], atol=1e-5)


@given(SEEDS)
def test_log_probabilities_are_normalised_over_the_best(seed):
    rng = np.random.default_rng(seed)
    table, users = rng.random((SIZE, 40), "f4"), rng.random((3, 40), "f4")
    (offsets, items), best = some_lists(rng), -np.sort(-users @ table.T)
    found = features.log_probabilities(
        offsets, table, items, users, SIZE * np.arange(4), best.ravel(), 5
    )
    for row, own in enumerate(parts(offsets)):
        expected = table[items[own]] @ users[row] - np.logaddexp.reduce(best[row, :5])
        np.testing.assert_allclose(found[own], expected, atol=1e-4)


@given(SEEDS, st.sampled_from([0, 3, 50]))
def test_likeness_equals_products_with_the_newest_items(seed, width):
    rng = np.random.default_rng(seed)
    text = rng.normal(size=(SIZE, width)).astype("f4")
    (offsets, items), (starts, seen) = some_lists(rng), some_lists(rng, least=1)
    found = features.text_likeness(offsets, text, items, starts, text, seen)
    for own, history in zip(parts(offsets), parts(starts), strict=True):
        cosines = text[seen[history]] @ text[items[own]].T
        expected = [cosines[-1], cosines[-5:].max(axis=0), cosines[-10:].mean(axis=0)]
        np.testing.assert_allclose(found[:, own], expected, atol=1e-4)
