from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segue.bundle.manifest import Holdout
from segue.data.event_log import EventLog
from segue.errors import InputError
from segue.readers.events import read_log
from segue_training.config.presets import load_settings
from segue_training.data.dataset import build_dataset
from segue_training.data.splits import fingerprint, plan_holdout, split, with_ties_shuffled
from tiny import tiny_settings, write_log

HOUR = 3_600


def log_of(lengths):
    offsets = np.append(0, np.cumsum(lengths))
    rng = np.random.default_rng(0)
    times = np.concatenate([np.sort(rng.integers(50, size=n)) * HOUR for n in lengths]).astype(
        float
    )
    ids = pl.Series([str(n) for n in range(offsets[-1])])
    return EventLog(ids[: len(lengths)], ids, offsets, np.arange(offsets[-1]), times)


def test_leave_one_out_keeps_back_each_users_last_two_events():
    parts = split(log_of([4, 2, 1, 3]), Holdout(kind="leave-one-out", seed=0))
    assert (parts.validation.tolist(), parts.test.tolist()) == ([2, 8], [3, 9])
    assert parts.training.nonzero()[0].tolist() == [0, 1, 4, 5, 6, 7]


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=30),
    st.sampled_from(["sample", "leave-one-out", "time", "visits"]),
)
def test_each_users_training_precedes_validation_which_precedes_test(lengths, kind):
    log = log_of([*lengths, *[40] * 8])
    holdout = plan_holdout(log, tiny_settings(holdout=kind, seed=3))
    parts = split(log, holdout)
    assert min(parts.training.sum(), len(parts.validation), len(parts.test)) > 0
    stage = np.where(parts.training, 0.0, np.nan)
    for number, positions in ((1, parts.validation), (2, parts.test)):
        assert np.isnan(stage[positions]).all()
        stage[positions] = number
    for own in np.split(stage, log.offsets[1:-1]):
        assert not own[0] > 0
        assert (np.diff(own[~np.isnan(own)]) >= 0).all()
    if holdout.kind in ("time", "visits"):
        assert log.times[parts.training].max() < log.times[parts.validation].min()


def shop_log(tmp_path, minutes=(0, 0, 20, 45)):
    """Visits of four events, which overlap other users' visits."""
    rows = [
        (f"u{user}", f"i{(user + day + n) % 50}", 10**9 + 86_400 * day + 300 * user + 60 * minute)
        for user in range(60)
        for day in range(7)
        for n, minute in enumerate(minutes)
    ]
    return read_log(write_log(tmp_path / "log.csv", rows))


def test_the_default_holdout_asks_only_about_visits_that_began_after_its_cut(tmp_path):
    log = shop_log(tmp_path)
    holdout = plan_holdout(log, load_settings())
    assert holdout.kind == "visits"
    parts = split(log, holdout)
    learned, validation, test = (
        own.reshape(-1, 4) for own in (parts.training, parts.validation_period, parts.test_period)
    )
    assert validation.any(axis=1).sum() == test.any(axis=1).sum() == 42
    assert (learned.any(axis=1) & ~learned.all(axis=1)).any()
    assert (sum(own.any(axis=1) for own in (learned, validation, test)) == 1).all()


def test_a_log_that_cannot_be_cut_by_time_gets_the_sample_holdout(tmp_path):
    log = shop_log(tmp_path)
    for times in (None, np.zeros(len(log.items))):
        assert plan_holdout(replace(log, times=times), load_settings()).kind == "sample"


@pytest.mark.parametrize("kind", ["time", "visits"])
def test_a_warm_start_learns_half_of_what_is_new_and_holds_out_nothing_older(tmp_path, kind):
    log = shop_log(tmp_path)
    known_until = 10**9 + 86_400 * 6 - 1 + (kind == "time") * 12_000
    holdout = plan_holdout(log, load_settings(holdout=kind), known_until)
    parts, is_new = split(log, holdout), log.times > known_until
    assert holdout.kind == kind
    assert parts.training[~is_new].all()
    assert parts.training[is_new].mean() == pytest.approx(0.5, abs=0.1)


def test_shuffled_ties_forget_the_files_order_and_move_no_event_in_time(tmp_path):
    log = shop_log(tmp_path, minutes=(0, 0, 0, 5))
    swapped = replace(log, items=log.items.reshape(-1, 4)[:, [2, 0, 1, 3]].ravel())
    shuffled = with_ties_shuffled(log, 0).items.reshape(-1, 4)
    assert (shuffled == with_ties_shuffled(swapped, 0).items.reshape(-1, 4)).all()
    assert (np.sort(shuffled[:, :3]) == np.sort(log.items.reshape(-1, 4)[:, :3])).all()
    assert (shuffled[:, 0] < shuffled[:, 1]).mean() == pytest.approx(0.5, abs=0.1)


def test_sample_learns_from_nearly_all_of_a_large_log():
    parts = split(log_of([6] * 30_000), Holdout(kind="sample", seed=0))
    assert len(parts.validation) == len(parts.test) == 4_000
    assert (~parts.training).sum() == 8_000


def test_sample_works_when_no_user_has_three_events():
    parts = split(log_of([2] * 200), Holdout(kind="sample", seed=0))
    assert len(parts.validation) == len(parts.test) == 20


def test_a_shuffled_log_gives_the_same_inputs_and_equal_times_keep_file_order(tmp_path):
    rows = [
        (f"u{u}", f"i{(u * 7 + n * 3) % 11}", 10**9 + 60 * n + u)
        for u in range(30)
        for n in range(5)
    ]
    shuffled = [rows[n] for n in np.random.default_rng(0).permutation(len(rows))]
    logs = [
        read_log(write_log(tmp_path / f"{n}.csv", each)) for n, each in enumerate((rows, shuffled))
    ]
    first, second = (build_dataset(log, None, Holdout(kind="sample", seed=0)) for log in logs)
    assert fingerprint(logs[0]) == fingerprint(logs[1])
    for name in ("items", "times", "mask"):
        assert (
            getattr(first.examples.windows(9), name) == getattr(second.examples.windows(9), name)
        ).all()

    tied = read_log(write_log(tmp_path / "tied.csv", [("u", item, 10**9) for item in "cab"]))
    assert tied.item_ids.gather(tied.items).to_list() == list("cab")


def typed_log(tmp_path):
    events = [("a", "view"), ("a", "view"), ("a", "purchase"), ("b", "view"), ("c", "purchase")]
    rows = [("u", item, 10**9 + n, kind) for n, (item, kind) in enumerate(events)]
    return read_log(write_log(tmp_path / "log.csv", rows, ("user", "item", "time", "event_type")))


def test_targets_leave_out_reloads_and_other_event_types(tmp_path):
    log = typed_log(tmp_path)
    assert split(log, Holdout(kind="sample", seed=0)).targets.tolist() == [0, 0, 1, 1, 1]
    purchases = Holdout(kind="leave-one-out", seed=0, target_events=("purchase",))
    assert split(log, purchases).validation.tolist() == [2]
    with pytest.raises(InputError, match=r"no 'buy' events.*purchase, view"):
        split(log, Holdout(kind="sample", seed=0, target_events=("buy",)))


@pytest.mark.parametrize(("distinct", "exclude_seen"), [(8, True), (4, False)])
def test_seen_items_are_excluded_unless_users_come_back_to_them(tmp_path, distinct, exclude_seen):
    rows = [
        (f"u{u}", f"i{u + n % distinct}", 10**9 + n * HOUR) for u in range(20) for n in range(8)
    ]
    log = read_log(write_log(tmp_path / "log.csv", rows))
    assert build_dataset(log, None, Holdout(kind="sample", seed=0)).exclude_seen is exclude_seen


def test_one_bot_does_not_dominate(tmp_path):
    rows = [(f"u{u}", f"i{(u + n) % 50}", 10**9 + n * HOUR) for u in range(500) for n in range(8)]
    rows += [("bot", f"spam{n % 2}", 10**9 + n) for n in range(100_000)]
    data = build_dataset(
        read_log(write_log(tmp_path / "log.csv", rows)), None, Holdout(kind="sample", seed=0)
    )
    spam = data.catalog.lookup(["spam0", "spam1"])
    assert data.weights[np.isin(data.examples.targets, spam)].sum() < 0.1 * data.weights.sum()
    assert data.counts()[spam].sum() < 0.1 * data.counts().sum()
    assert data.exclude_seen


def holdout_of(tmp_path, invoices, in_order_of_id=False, **settings):
    """Of each user's ten visits, `invoices` happen at once. The others have one tie each."""
    rng, rows = np.random.default_rng(0), []
    for user, day in np.ndindex(60, 10):
        items = rng.choice(200, 4, replace=False)
        minutes = (0, 0, 0, 0) if day < invoices else (0, 0, 5, 9)
        for item, minute in zip(sorted(items) if in_order_of_id else items, minutes, strict=True):
            rows.append((user, item, 10**9 + 90_000 * day + 301 * user + 60 * minute))
    log = read_log(write_log(tmp_path / "log.csv", rows))
    return plan_holdout(log, load_settings(**settings))


def test_a_log_is_treated_as_baskets_by_degrees(tmp_path):
    holdouts = [holdout_of(tmp_path, invoices) for invoices in (0, 2, 3, 4, 6, 10)]
    assert [own.basket_share for own in holdouts] == pytest.approx([0, 0.2, 0.3, 0.4, 0.6, 1])
    assert [own.tie_noise for own in holdouts] == pytest.approx([0, 0, 0.2, 0.6, 1, 1])
    assert [own.shuffle_ties for own in holdouts] == [False] * 4 + [True] * 2


def test_ties_that_an_export_sorted_by_item_are_shuffled_but_are_no_baskets(tmp_path):
    holdout = holdout_of(tmp_path, 0, in_order_of_id=True)
    assert (holdout.shuffle_ties, holdout.basket_share) == (True, 0)
    kept = holdout_of(tmp_path, 10, shuffle_ties=False)
    assert (kept.shuffle_ties, kept.tie_noise, kept.basket_share) == (False, 0, 1)
