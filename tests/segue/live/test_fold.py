"""The fold and its readers, against plain sums over the same events."""

import time
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds import Feed
from segue.data.history import History
from segue.kernels.fold import ALL, SPANS
from segue.kernels.live import FOLLOWS, TOGETHER_SHARE
from segue.live import counts as live_counts
from segue.live.catalog import LiveCatalog
from segue.live.counts import LiveCounts
from segue.scorers.live_batch import LiveBatch
from segue.search.lists import NO_SCORES, Lists
from segue.search.query import EVERYTHING, Query

HALF_LIVES = np.array([3_600.0, 7_200, 14_400, 86_400])
T = 1_600_000_000
ITEMS = [*"abcde", "leader"]


def new_feed(room=64):
    catalog = LiveCatalog(pl.DataFrame({"item_id": ITEMS}), None, room)
    return Feed(LiveCounts(catalog, ["country"], HALF_LIVES))


def taken(live, item_id):
    return live.tables.taken[live.catalog.lookup([item_id])[0]] / live.tables.units


def batch_of(live, history=(), **context):
    items = live.catalog.lookup(list(history))
    events = History(items, np.full(len(items), np.nan), np.zeros(len(items), np.int64))
    return LiveBatch([Query(events, 10, EVERYTHING, context=context)], live, None)


EVENTS = st.tuples(
    st.sampled_from([0, 60, 1_900]),
    st.integers(0, 3),
    st.sampled_from("abcde"),
    st.sampled_from(["DE", "FR"]),
)


@settings(max_examples=40)
@given(st.lists(EVENTS, min_size=1, max_size=9))
def test_counts_equal_plain_faded_sums(events):
    feed, time = new_feed(), T
    feed.crowd("leader", 100, T)  # So high that fading never stops.
    end = T + sum(pause for pause, *_ in events)
    feed.send(
        [(user, item, time := time + pause, {"country": c}) for pause, user, item, c in events]
    )
    feed.crowd("leader", 1, end)

    plain, histories, time = defaultdict(lambda: np.zeros(SPANS)), defaultdict(list), T
    for pause, user, item, country in events:
        time, history = time + pause, histories[user]
        visit = history[-1][2] + (time - history[-1][0] > 1_800) if history else 0
        last = [own for own in history if own[1] == item][-1:]
        if not last or last[0][2] != visit:
            weight = 0.5 ** ((end - time) / HALF_LIVES)
            weight *= 1 - 0.5 ** ((time - last[0][0]) / HALF_LIVES) if last else 1
            for key in (item, (item, country), country, "all"):
                plain[key] += weight
            met = {item}
            for back, (_, other, its_visit) in enumerate(history[::-1][:5], 1):
                if other not in met:
                    plain["follows", other, item] += weight / back * (back <= 3)
                    for pair in ((other, item), (item, other)):
                        plain["together", *pair] += weight * (its_visit == visit)
                met.add(other)
        history.append((time, item, visit))
    plain["all"] += 100 * 0.5 ** ((end - T) / HALF_LIVES) + 1

    live, lists = feed.live, Lists(np.array([0, 5]), np.arange(5), NO_SCORES)
    batch = batch_of(live, "ba", country="DE")
    votes, lifts = batch.look_up(batch.votes, lists), batch.lifts(lists, batch.groups)
    for at, item in enumerate("abcde"):
        assert taken(live, item) == pytest.approx(plain[item], rel=1e-4)
        follows = plain["follows", "a", item] + plain["follows", "b", item] / 2
        assert votes[FOLLOWS:, at][:SPANS] == pytest.approx(follows, rel=1e-4)
        together = sum(plain["together", seed, item] / (plain[seed] + 5) for seed in "ab")
        assert votes[TOGETHER_SHARE:, at] == pytest.approx(together, rel=1e-4)
        local, expected = plain[item, "DE"], plain[item] * plain["DE"] / plain["all"]
        lasting = (local[-1] + 2) / (expected[-1] + 2)
        sooner = (local[:-1] + 2 * lasting) / (expected[:-1] + 2)
        assert lifts[:, at] == pytest.approx([*sooner, lasting], rel=1e-4)


def test_one_user_never_adds_more_than_one_to_a_count():
    feed = new_feed()
    feed.crowd("leader", 10_000, T)
    feed.send([("keen", "a", T + 1_801 * n) for n in range(15)])
    assert taken(feed.live, "a") == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("first", [T + 9e6, time.time()], ids=["past", "now"])
def test_nor_does_one_who_is_alone_or_whose_events_are_dated_ahead(first):
    feed = new_feed()
    feed.crowd("leader", 40, first)
    feed.send([("keen", "a", first + 1_801 * n) for n in range(100)])
    assert taken(feed.live, "a").max() < 1.2


def test_a_backfill_counts_for_what_is_left_of_it():
    feed = new_feed()
    feed.crowd("leader", 10, T)
    feed.crowd("a", 64, T - 6 * 3_600)
    assert taken(feed.live, "a")[:2] == pytest.approx([1, 8])
    assert feed.live.clock == T


@pytest.mark.parametrize("strays", [[T + 9e6], [T + 9e6, T + 9e6], [4e9] * 50])
def test_stray_dates_ahead_fade_nothing(strays):
    feed = new_feed()
    feed.crowd("leader", 40, T)
    feed.send([(n, "a", time) for n, time in enumerate(strays)])
    feed.crowd("b", 20, T + 3_600)
    assert feed.live.clock == T + 3_600
    assert [taken(feed.live, item)[0] for item in ("leader", "b")] == pytest.approx([20, 20])


def test_a_silence_leaves_old_counts_in_order_and_under_three_new_users():
    feed = new_feed()
    feed.crowd("leader", 400, T)
    feed.crowd("b", 200, T)
    feed.crowd("a", 3, T + 9e6)
    assert [taken(feed.live, own)[0] for own in ("a", "leader", "b")] == pytest.approx(
        [3, 2.5, 1.25]
    )
    assert taken(feed.live, "leader")[-1] == pytest.approx(400 * 0.5 ** (8 / 24))


def test_counts_stay_right_when_their_unit_is_reset():
    feed = new_feed()
    for hour in range(150):
        feed.crowd("a", 8, T + 3_600 * hour, before="b", country="DE")
    live = feed.live
    assert taken(live, "a")[0] == pytest.approx(16)
    assert live.tables.totals[ALL, 0] / live.tables.units[0] == pytest.approx(32)
    batch = batch_of(live, "b")
    assert batch.votes.columns[FOLLOWS, 0] == pytest.approx(16)


def test_a_flood_of_made_up_names_displaces_nothing_that_is_real(monkeypatch):
    for name, size in {"VALUES": 16, "GROUP_SLOTS": 16, "PAIR_ROWS": 16, "PAIR_SLOTS": 8}.items():
        monkeypatch.setattr(live_counts, name, size)
    feed = new_feed()
    feed.crowd("launch", 9, T, before="a", country="DE")
    feed.send([(n % 7, f"x{n}", T + 1, {"country": f"c{n}"}) for n in range(2_000)])
    feed.crowd("later", 3, T + 2)
    live = feed.live
    assert len(live.catalog.ids) <= len(ITEMS) + 64
    assert [live.catalog.ids[item] for item in live.order(ALL, 0)] in (
        ["launch", "a", "later"],
        ["a", "launch", "later"],
    )
    [germany] = live.groups_of({"country": "DE"})
    assert {live.catalog.ids[item] for item in live.order(germany, 0)} == {"launch", "a"}
    _, items, columns = batch_of(live, "a").votes
    assert [live.catalog.ids[items[0]], len(items)] == ["launch", 1]
    assert columns[FOLLOWS, 0] == pytest.approx(9, rel=1e-3)


def test_restored_counts_go_on_as_the_saved_ones_do():
    feeds = new_feed(), new_feed()
    for feed in feeds:
        feed.crowd("a", 30, T, before="b", country="DE")
        feed.crowd("c", 9, T + 2_000, before="b", country="FR")
    saved = feeds[1].live.saved()
    feeds[1].crowd("d", 50, T + 4_000, country="IT")
    feeds[1].live.restore(saved)
    found = []
    for feed in feeds:
        feed.crowd("c", 5, T + 3_000, before="b", country="DE")
        batch = batch_of(feed.live, "b", country="FR")
        lists = Lists(np.array([0, 5]), np.arange(5), NO_SCORES)
        found.append(
            np.vstack([batch.look_up(batch.votes, lists), batch.lifts(lists, batch.groups)])
        )
    assert found[0] == pytest.approx(found[1], rel=1e-4)
    assert feeds[1].live.groups_of({"country": "IT"}) == [-1]


def test_an_id_that_takes_too_much_memory_is_not_counted():
    feed = new_feed()
    for item in ("語" * 256, "😀" * 256):
        feed.crowd(item, 3, T)
    assert feed.live.catalog.ids[len(ITEMS) :] == ["語" * 256]
    assert feed.live.tables.users.sum() == 3
