import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segue.bundle.manifest import Holdout
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.ranking.signals import ITEM_STATS, Stat
from segue.readers.events import read_log
from segue.scorers.counting import Neighbours
from segue_training.data.counted import CountedEvents
from segue_training.data.dataset import build_dataset
from segue_training.trainers.counts import followers, item_stats, pairs, popular, together
from tiny import write_log

DAY = 86_400


def counted(tmp_path, counter, rows):
    """Each user gets two more events, which leave-one-out takes away again."""
    rows += [
        (user, f"held{n}", 11 * 10**8 + n) for user in {row[0] for row in rows} for n in (0, 1)
    ]
    log = read_log(write_log(tmp_path / "log.csv", rows))
    data = build_dataset(log, None, Holdout(kind="leave-one-out", seed=0))
    counter.count(data.counted(), None, Draft(tmp_path))
    return data.catalog, Version(tmp_path, None)


def table(version, folder):
    offsets, items, counts = Neighbours.load(version, folder)
    owners = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    return dict(
        zip(zip(owners.tolist(), items.tolist(), strict=True), counts.tolist(), strict=True)
    )


def neighbours(catalog, version, folder, item):
    found = table(version, folder).items()
    return {catalog.ids[b]: counts for (a, b), counts in found if catalog.ids[a] == item}


@pytest.mark.parametrize("pairs_at_once", [10**6, 50])
def test_followers_count_one_over_distance_within_five_events(tmp_path, monkeypatch, pairs_at_once):
    monkeypatch.setattr(pairs, "PAIRS_AT_ONCE", pairs_at_once)
    rows = [(user, item, 10**9 + n) for user in range(6) for n, item in enumerate("zabcdefg")]
    after = {item: [pytest.approx(6 / n), 0] for n, item in enumerate("bcdef", 1)}
    found = neighbours(*counted(tmp_path, followers, rows), "followers", "a")
    assert found == after | {"z": [0, 6]}


def test_an_item_keeps_only_its_most_counted_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(followers, "MOST_NEIGHBOURS", 2)
    rows = [(user, item, 10**9 + n) for user in range(6) for n, item in enumerate("abcdef")]
    assert list(neighbours(*counted(tmp_path, followers, rows), "followers", "a")) == ["b", "c"]


def test_popular_prefers_what_sells_now_to_what_sold_more_long_ago(tmp_path):
    rows = [(user, item, 10**9 + n) for user in range(30) for n, item in enumerate(("old", "x"))]
    rows += [(user, "x", 10**9 + user * 10 * DAY + 99) for user in range(30)]
    rows += [(user, "new", 10**9 + 300 * DAY) for user in range(5)]
    catalog, version = counted(tmp_path, popular, rows)
    new, old, held = version.table("popularity")[catalog.lookup(["new", "old", "held0"])]
    assert new > old > held == 0


@pytest.mark.parametrize("late", [1, 12])
def test_a_trickle_after_a_long_silence_does_not_outweigh_the_busy_time(tmp_path, late):
    rows = [(user, "tent", 10**9 + user * DAY // 5) for user in range(300)]
    rows += [(user, "mat", 10**9 + user * DAY // 5 + 60) for user in range(0, 300, 2)]
    rows += [(1_000 + n, "kite", 10**9 + 700 * DAY + n) for n in range(late)]
    catalog, version = counted(tmp_path, popular, rows)
    tent, mat, kite = version.table("popularity")[catalog.lookup(["tent", "mat", "kite"])]
    assert tent > mat > kite == pytest.approx(late, rel=0.01)


def test_an_items_repeat_rate_and_interval_are_learned_over_all_its_buyers(tmp_path):
    rows = [(u, "milk", 10**9 + week * 7 * DAY) for u in range(200) for week in range(3)]
    rows += [(u, item, 10**9 + 60) for u in range(200) for item in ("pan", "lid")]
    catalog, version = counted(tmp_path, item_stats, rows)
    milk, pan = version.table(ITEM_STATS)[catalog.lookup(["milk", "pan"])]
    assert (milk[Stat.BUYERS], milk[Stat.EVENTS]) == (200, 600)
    assert milk[Stat.INTERVAL] == pytest.approx(7)
    assert (milk[Stat.REPEAT_RATE], pan[Stat.REPEAT_RATE]) == pytest.approx((1, 0), abs=0.02)


@settings(max_examples=25)
@given(st.lists(st.sets(st.integers(0, 7), min_size=1), min_size=2, max_size=12), st.randoms())
def test_baskets_counted_at_once_or_in_any_two_parts_equal_a_count_by_hand(
    recommender, tmp_path_factory, baskets, random
):
    summary = recommender.manifest.data.model_copy(update={"items": 8})
    days = np.repeat(np.arange(len(baskets)), list(map(len, baskets)))
    items = np.concatenate([sorted(basket) for basket in baskets])
    whole = CountedEvents(items, days * float(DAY), 0 * days, np.ones(len(days)), summary, 0.0)
    expected = Counter()
    for basket in baskets:
        expected.update(dict.fromkeys(itertools.permutations(basket, 2), len(basket) ** -0.5))

    at_once, first, second = (Version(tmp_path_factory.mktemp("count"), None) for _ in range(3))
    together.count(whole, None, Draft(at_once.path))
    is_late = np.array([random.random() < 0.5 for _ in days])
    early = {
        name: getattr(whole, name)[~is_late] for name in ("items", "times", "users", "weights")
    }
    together.count(replace(whole, **early), None, Draft(first.path))
    together.count(replace(whole, weights=1.0 * is_late), first, Draft(second.path))
    for version in (at_once, second):
        found = {pair: count for pair, [count] in table(version, "together").items()}
        assert found == pytest.approx(expected, abs=1e-5)
        assert version.table("together/totals").tolist() == np.bincount(items, None, 8).tolist()
