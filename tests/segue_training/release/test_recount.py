"""`refresh --log` counts each event once, and old counts give way only to new events."""

import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.ranking.signals import ITEM_STATS, Stat
from segue.readers.events import read_log
from segue_training.data.ledger import CELLS, TAGS, Ledger
from segue_training.release.refresh import refresh
from tiny import Notes

DAY = 86_400
FIXTURES = Path(__file__).parents[2] / "fixtures" / "bundles"


def frame(*rows):
    return pl.DataFrame(list(rows), ["user_id", "item_id", "timestamp"], orient="row")


def counts(version):
    events = version.table(ITEM_STATS)[:, Stat.EVENTS].tolist()
    return +Counter(dict(zip(version.catalog().ids, events, strict=True)))


def best_sellers(version):
    ids = version.catalog().ids
    return [ids[item] for item in (-version.table("popularity")).argsort(kind="stable")]


EVENTS = st.tuples(st.sampled_from("uvw"), st.sampled_from("ab"), st.integers(0, 3))


@settings(max_examples=25)
@given(st.lists(st.sets(EVENTS, min_size=1), min_size=2, max_size=5))
def test_whatever_logs_arrive_the_new_events_are_those_never_given_before(deliveries):
    ledger, seen = None, set()
    for events in deliveries:
        log = read_log(frame(*((user, item, (20_000 + day) * DAY) for user, item, day in events)))
        given = Ledger.of(log)
        ledger, is_new = (ledger or given[log.times < 0]).add(given, log.times, by_day=True)
        users = log.user_ids.gather(np.arange(len(log.user_ids)).repeat(np.diff(log.offsets)))
        rows = zip(users, log.item_ids.gather(log.items), log.times // DAY - 20_000, strict=True)
        assert {row for row, new in zip(rows, is_new, strict=True) if new} == events - seen
        seen |= events
        assert len(ledger.cells) == len(seen)


@pytest.mark.parametrize("repeated_days", [0, 10, 1_000], ids=["new rows", "overlap", "whole"])
def test_late_tied_and_future_events_each_count_once(upkept, repeated_days):
    end, last_item = upkept.end, upkept.known["item_id"][-1]
    deliveries = [
        frame(("ahead", "tent-plus", end + 18 * DAY)),
        frame(("tied", last_item, end), ("late", "mouse-pro", end - 5 * DAY)),
        frame(("customer-1", "cups-pro", end + 3_600), ("next", "cups-pro", end + 7_200)),
    ]
    so_far = upkept.known
    for new in deliveries:
        repeated = so_far.filter(pl.col("timestamp") > end - repeated_days * DAY)
        log = (repeated, new) if repeated_days else (new,)
        assert (upkept.refresh(*log), upkept.refresh(*log)) == (len(new), 0)
        so_far = pl.concat([so_far, new])
    assert upkept.refresh(so_far) == 0
    assert counts(upkept.live()) == Counter(so_far["item_id"])
    assert upkept.live().manifest.data.counted_until == end + 7_200


def test_an_order_dated_after_today_does_not_move_the_counts_end(upkept):
    ahead = int(time.time()) + 18 * DAY
    assert upkept.refresh(frame(("u", "tent-plus", ahead), ("u", "cups-pro", ahead))) == 2
    assert upkept.live().manifest.data.counted_until == upkept.end


def test_a_guest_who_signed_in_is_not_counted_again(upkept):
    assert upkept.refresh(upkept.known, frame(("browser-7", "tent-plus", upkept.end + 9))) == 1
    assert upkept.refresh(upkept.known, frame(("customer-1", "tent-plus", upkept.end + 9))) == 0


def test_only_the_secret_ties_the_ledger_to_users_and_a_whole_log_needs_none(
    upkept, monkeypatch, tmp_path
):
    live = upkept.live()
    assert not any(b"customer-" in (live.path / name).read_bytes() for name in live.manifest.files)
    log = read_log(upkept.known)
    assert np.isin(Ledger.of(log).tags, live.table(TAGS)).all()
    monkeypatch.setenv("SEGUE_CACHE_DIR", str(tmp_path / "another machine"))
    assert not np.isin(Ledger.of(log).tags, live.table(TAGS)).any()
    late = frame(("late", "mouse-pro", upkept.end - 5 * DAY))
    assert upkept.refresh(upkept.known, late) == 1
    assert upkept.refresh(upkept.events, late) == len(upkept.events) - len(upkept.known)
    assert len(upkept.live().table(CELLS)) == len(upkept.events) + 1


def test_a_bundle_with_no_ledger_takes_its_past_as_counted_and_lists_what_follows(tmp_path):
    path = shutil.copytree(FIXTURES / "format-2", tmp_path / "bundle")
    old = Bundle(path).open()
    end, item = int(old.manifest.data.counted_until), old.catalog().ids[0]
    rows = [("a", item, end - 60), ("b", item, end + 600)]
    assert refresh(path, None, Notes(), log=read_log(frame(*rows)))[1].events == 1
    rows.append(("late", item, end + 60))
    assert refresh(path, None, Notes(), log=read_log(frame(*rows)))[1].events == 1


@pytest.mark.parametrize("events", [1, 3])
def test_a_few_events_after_a_long_silence_leave_the_best_sellers_in_place(upkept, events):
    before = upkept.live()
    quiet, later = best_sellers(before)[-1], upkept.end + 400 * DAY
    upkept.refresh(frame(*((f"u{n}", quiet, later) for n in range(events))))
    after = upkept.live()
    was, now = ([item for item in best_sellers(one) if item != quiet] for one in (before, after))
    assert now == was
    assert best_sellers(after)[0] == was[0]
    assert after.table("popularity").max() > 0.9 * before.table("popularity").max()


def test_a_busy_day_after_a_long_silence_makes_the_new_best_seller(upkept):
    quiet, later = best_sellers(upkept.live())[-1], upkept.end + 400 * DAY
    top = upkept.live().table("popularity").argmax()
    before = upkept.live().table("popularity")[top]
    upkept.refresh(frame(*((f"u{n}", quiet, later + n) for n in range(300))))
    assert best_sellers(upkept.live())[0] == quiet
    assert 0 < upkept.live().table("popularity")[top] < before / 2


def test_one_purchase_after_years_away_does_not_outweigh_a_users_habits(upkept):
    habits = [("beans-plus", week) for week in range(6)] + [("cups-pro", 4), ("cups-pro", 5)]
    events = [*sorted(habits, key=lambda event: event[1]), ("tent-plus", 300)]
    history = [{"item_id": item, "timestamp": 10**9 + 7 * DAY * week} for item, week in events]
    answer = Recommender.load(upkept.path, runtime="torch").recommend(history, 3, model="repeats")
    assert [item.item_id for item in answer.items] == ["beans-plus", "tent-plus", "cups-pro"]
