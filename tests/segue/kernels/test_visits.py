"""The loops over visits equal plain NumPy, one history at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.data.visits import visit_starts
from segue.kernels.visits import MOST_SEEDS, Own, baskets, purchases
from segue.search.lists import flatten, parts

DAY_SECONDS = 86_400
CASES = st.integers(0, 10**6), st.booleans()


def made_up(seed, size):
    """Three queries as the loops take them, and then each one's items, times and cart."""
    rng, queries = np.random.default_rng(seed), []
    for _ in range(3):
        cart = np.unique(rng.integers(size, size=rng.choice([0, 0, 3, 60])))
        length = rng.integers(0 if len(cart) else 1, 30)
        times = rng.choice([0.0, 0, 1_800, 1_801, 40_000, 3 * DAY_SECONDS], length).cumsum()
        queries.append((rng.integers(size, size=length), times * rng.choice([1, 1, np.nan]), cart))
    starts, events = flatten([np.append(items, cart) for items, _, cart in queries])
    times = np.concatenate([np.append(times, np.zeros(len(cart))) for _, times, cart in queries])
    return (starts, np.array([len(cart) for *_, cart in queries]), events, times), queries


def visit_numbers(times, by_day):
    return visit_starts(times, np.arange(len(times)) == 0, by_day).cumsum()


@given(*CASES)
def test_purchases_count_an_item_once_in_each_visit(seed, by_day):
    (arrays, queries), scratch = made_up(seed, 6), np.zeros(6, np.int32)
    offsets, items, columns, counts = purchases(*arrays, by_day, 1e5, 1e6, 2e5, scratch)
    for (history, times, _), own, count in zip(queries, parts(offsets), counts, strict=True):
        visits = visit_numbers(times, by_day)
        assert count == visits.max(initial=0)
        assert items[own].tolist() == list(dict.fromkeys(history[::-1].tolist()))
        for item, found in zip(items[own], columns[:, own].T, strict=True):
            events = np.flatnonzero(history == item)[::-1]
            ago, last_of_visit = np.unique(count - visits[events], return_index=True)
            ages = np.nan_to_num(times[-1] - times[events[last_of_visit]])
            clock = np.append(0, np.minimum(np.diff(times), 2e5).cumsum())
            faded = np.nan_to_num(clock[-1] - clock[events[last_of_visit]])
            expected = {
                Own.VISITS: len(ago),
                Own.FADED_MEDIUM: (0.5 ** (faded / 1e5)).sum(),
                Own.FADED_LONG: (0.5 ** (faded / 1e6)).sum(),
                Own.FADED_BY_VISIT: (0.8**ago).sum(),
                Own.VISITS_AGO: ago[0],
                Own.LAST_AGE: ages[0] / DAY_SECONDS,
                Own.FIRST_AGE: ages[-1] / DAY_SECONDS,
            }
            np.testing.assert_allclose(found, [expected[column] for column in Own], rtol=1e-5)
    assert not scratch.any()


@given(*CASES)
def test_a_basket_is_the_cart_or_else_the_last_visit(seed, by_day):
    arrays, queries = made_up(seed, 100)
    offsets, items, weights = baskets(*arrays, by_day)
    for (history, times, cart), own in zip(queries, parts(offsets), strict=True):
        visits = visit_numbers(times, by_day)
        whole = cart if len(cart) else np.unique(history[visits == visits[-1]])
        assert items[own].tolist() == whole[:: len(whole) // (MOST_SEEDS + 1) + 1].tolist()
    assert weights.tolist() == [1] * len(items)
