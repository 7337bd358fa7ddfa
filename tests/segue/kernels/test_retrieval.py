"""The candidates of both halves of the blend equal unions of sorted lists."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from segue.kernels import retrieval
from segue.kernels.definitions import SPANS, Stat
from segue.kernels.live import FOLLOWS_SHARE, TOGETHER_SHARE
from segue.kernels.neighbours import Count
from segue.kernels.visits import Own
from segue.search.lists import flatten, parts
from segue.search.query import Allowed
from segue.search.selection import Restrictions

SIZE, QUERIES = 60, 3
SEEDS = st.integers(0, 10**6)


def tally(rng, height, most=SIZE):
    offsets, items = flatten([rng.permutation(SIZE)[: rng.integers(most)] for _ in range(QUERIES)])
    return offsets, items, rng.random((height, len(items)), "f4")


def listed(lists, row):
    return lists[1][lists[0][row] : lists[0][row + 1]].tolist()


def by_votes(counted, column, row):
    own = slice(*counted[0][row : row + 2])
    return counted[1][own][(-counted[2][column, own]).argsort()]


def rules(rng):
    masks = [None, rng.random(SIZE) < 0.7]
    each = [Allowed(rng.integers(SIZE, size=5), masks[rng.integers(2)]) for _ in range(QUERIES)]
    return [allowed.as_mask(SIZE) for allowed in each], Restrictions.of(each)


def first(order, mask, count):
    return order[mask[order]][:count].tolist()


@given(SEEDS)
def test_favourites_are_the_strongest_of_a_users_items(seed):
    rng = np.random.default_rng(seed)
    (offsets, items, own), stats = tally(rng, len(Own)), rng.random((SIZE, len(Stat)), "f4")
    strengths, *best, weights = retrieval.favourites(
        offsets, items, own, stats, np.zeros(SIZE, "i4")
    )
    sales = 0.1 * np.log1p(stats[items, Stat.SALES_MEDIUM])
    expected = own[Own.FADED_LONG] + own[Own.FADED_BY_VISIT] + sales
    np.testing.assert_allclose(strengths, expected, rtol=1e-5)
    kept = [p.start + (-strengths[p]).argsort()[: retrieval.FAVOURITES] for p in parts(offsets)]
    assert [listed(best, row) for row in range(QUERIES)] == [items[at].tolist() for at in kept]
    np.testing.assert_allclose(weights, own[Own.FADED_LONG, np.concatenate(kept)] + 0.1, rtol=1e-5)


@given(SEEDS)
def test_followers_fill_the_room_that_the_other_sources_leave(seed):
    rng, scratch = np.random.default_rng(seed), np.zeros(SIZE, "i4")
    followers, together, also_bought, own = (tally(rng, len(Count)) for _ in range(4))
    history, given, order = tally(rng, 0, 9)[:2], tally(rng, 0, 9)[:2], rng.permutation(SIZE)
    (masks, allowed), wanted, ks = rules(rng), rng.integers(6, size=6), rng.integers(1, 9, QUERIES)
    counted = *followers, *together, *also_bought, *own[:2], own[2][0], *history, order
    found = retrieval.candidates(*counted, *given, wanted, ks, *allowed, scratch)
    for row, mask in enumerate(masks):
        proposed = listed(given, row) + listed(history, row)[::-1][: wanted[0]]
        for source, count in zip((own, together, also_bought), wanted[1:4], strict=True):
            proposed += first(by_votes(source, 0, row), mask, count)
        proposed += first(order, mask, wanted[4] and max(wanted[4], ks[row]))
        rest = by_votes(followers, Count.EITHER, row).tolist() if wanted[5] else []
        union = np.array([*dict.fromkeys(proposed + rest)], int)
        assert sorted(listed(found, row)) == sorted(first(union, mask, len(proposed) + wanted[5]))
    assert not scratch.any()


@given(SEEDS)
def test_live_candidates_join_the_first_list_below_its_last(seed):
    rng, scratch = np.random.default_rng(seed), np.zeros(SIZE, "i4")
    starts, ranked, _ = tally(rng, 0, 9)
    scores, given = -np.arange(len(ranked), dtype="f4"), tally(rng, 0, 9)[:2]
    votes, offered = tally(rng, 4 * SPANS), rng.random(SIZE) < 0.8
    hottest, hot, popular, new = (rng.permutation(SIZE)[:20] for _ in range(4))
    (masks, allowed), wanted, ks = rules(rng), rng.integers(4, size=5), rng.integers(1, 9, QUERIES)
    counted = starts, ranked, scores, *votes, offered, hottest, hot, popular, new
    offsets, items, found = retrieval.live_candidates(
        *counted, *given, wanted, ks, *allowed, scratch
    )
    for row, (mask, own, top) in enumerate(zip(masks, parts(offsets), parts(starts), strict=True)):
        proposed = (
            listed(given, row) + first(hottest, mask, wanted[0]) + first(hot, mask, wanted[1])
        )
        for column, count in ((FOLLOWS_SHARE + 1, wanted[2]), (TOGETHER_SHARE + 2, wanted[3])):
            proposed += first(by_votes(votes, column, row), mask & offered, count)
        if wanted[4]:
            proposed += first(popular, mask, ks[row]) + first(new, mask, ks[row])
        floor = scores[top].min(initial=0) - retrieval.BELOW_FIRST
        expected = dict.fromkeys(proposed, floor) | dict(zip(ranked[top], scores[top], strict=True))
        kept = [(item, score) for item, score in expected.items() if mask[item]]
        assert sorted(zip(items[own], found[own], strict=True)) == sorted(kept)
    assert not scratch.any()
