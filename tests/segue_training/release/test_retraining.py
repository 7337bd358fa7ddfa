import shutil

import polars as pl
import pytest

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.bundle.publishing import publishing
from segue.errors import InputError
from segue_training.pipeline import Options
from segue_training.trainers import warm_start
from tiny import Notes, ring_log, train_tiny

pytestmark = pytest.mark.usefixtures("without_onnx")

ALONE = {"models": ["isdsrec"], "blend": {"enabled": False}}
WARM = Options(warm_start=True)
LATER = 10**6


def joined(tmp_path, **later):
    """The first log, and then new users."""
    parts = (
        ring_log(tmp_path / "old.csv"),
        ring_log(tmp_path / "new.csv", start=LATER, name="v", **later),
    )
    pl.concat(map(pl.read_csv, parts)).write_csv(tmp_path / "both.csv")
    return tmp_path / "both.csv"


@pytest.fixture(scope="module")
def first_training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    train_tiny(ring_log(folder / "old.csv"), folder / "out", **ALONE)
    return folder


@pytest.fixture
def live(first_training, tmp_path):
    shutil.copytree(first_training, tmp_path, dirs_exist_ok=True)
    return Bundle(tmp_path / "out").open()


def test_a_clearly_worse_version_is_written_but_does_not_go_live(tmp_path, live):
    """An export in which the items of all but the newest events have been mixed up."""
    log, out = joined(tmp_path, users=200), tmp_path / "out"
    is_last = pl.int_range(pl.len()) % 6 >= 4
    mixed = pl.when(is_last).then("item_id").otherwise(pl.col("item_id").shuffle(0))
    pl.read_csv(log).with_columns(item_id=mixed).write_csv(tmp_path / "mixed.csv")
    worse = train_tiny(tmp_path / "mixed.csv", out, holdout="leave-one-out", **ALONE)
    assert "clearly worse" in worse.refusal
    assert Bundle(out).current() == live.manifest.version
    assert worse.version.manifest.version in Bundle(out).versions()
    notes = Notes()
    assert train_tiny(log, out, reporter=notes, **ALONE).live
    assert notes.warnings == []


@pytest.mark.parametrize("holdout", [pytest.param("sample", marks=pytest.mark.slow), "visits"])
@pytest.mark.slow
def test_the_gate_compares_two_trainings_on_one_log_despite_a_date_in_the_future(tmp_path, holdout):
    log, out = ring_log(tmp_path / "log.csv", users=250), tmp_path / "out"
    log.write_text(log.read_text() + f"u0,i1,{1_700_000_000 + 18 * 86_400}\n")
    settings = ALONE | {"holdout": holdout}
    live = train_tiny(log, out, **settings).version
    assert live.manifest.known_until < 1_700_100_000
    notes = Notes()
    assert train_tiny(log, out, reporter=notes, isdsrec={"epochs": 1}, **settings).live
    assert notes.warnings == []


@pytest.mark.slow
def test_with_no_event_that_is_new_to_the_live_version_only_the_catalog_is_checked(tmp_path, live):
    notes = Notes()
    settings = ALONE | {"isdsrec": {"epochs": 1}, "seed": 1}
    assert train_tiny(tmp_path / "old.csv", tmp_path / "out", reporter=notes, **settings).live
    assert "Only the catalog's size was checked" in notes.warnings[0]
    small = ring_log(tmp_path / "small.csv", items=10)
    assert (
        "shrunk from 30 items to 10"
        in train_tiny(small, tmp_path / "out", isdsrec={"epochs": 1}, **ALONE).refusal
    )


@pytest.mark.slow
def test_a_rollback_holds_through_retraining(tmp_path, live):
    log, out = tmp_path / "old.csv", tmp_path / "out"
    train_tiny(log, out, isdsrec={"epochs": 1}, **ALONE)
    with publishing(out) as publisher:
        publisher.rollback()
    outcome = train_tiny(log, out, options=Options(keep=1), isdsrec={"epochs": 1}, **ALONE)
    assert (outcome.held, outcome.live) == (True, False)
    assert Bundle(out).versions() == [live.manifest.version, outcome.version.manifest.version]
    assert Bundle(out).current() == live.manifest.version


def test_a_warm_start_keeps_what_was_learned_and_holds_out_only_newer_events(tmp_path, monkeypatch):
    monkeypatch.setattr(warm_start, "LEARNING_RATE_SHARE", 1e-9)
    out = tmp_path / "out"
    old = train_tiny(ring_log(tmp_path / "old.csv"), out, blend={"enabled": False}).version
    # New items sort among the old ones, so every row moves. With no learning, only a right
    # mapping of the rows keeps the pattern.
    log = joined(tmp_path, users=40)
    extra = pl.read_csv(ring_log(tmp_path / "extra.csv", users=4, name="w")).with_columns(
        item_id="a" + pl.col("item_id")
    )
    pl.concat([pl.read_csv(log), extra]).write_csv(log)
    new = train_tiny(
        log, out, options=WARM, blend={"enabled": False}, warm_start={"effort": 0.1}
    ).version
    assert new.manifest.holdout.after == old.manifest.data.last_timestamp
    assert 0 < new.manifest.validation_events <= 40
    assert min(new.manifest.validation[name]["ndcg@10"] for name in ("isdsrec", "epic")) > 0.7
    rows = new.catalog().lookup(old.catalog().ids)
    assert rows.min() > 0
    assert (new.table("epic/sids")[rows] == old.table("epic/sids")).all()


@pytest.mark.slow
def test_a_warm_start_learns_new_items_and_keeps_the_old_pattern(tmp_path, live):
    new = pl.read_csv(ring_log(tmp_path / "new.csv", start=LATER, name="v"))
    parts = [pl.read_csv(tmp_path / "old.csv"), new.with_columns(item_id="a" + pl.col("item_id"))]
    pl.concat(parts).write_csv(tmp_path / "both.csv")
    longer = ALONE | {"isdsrec": {"epochs": 16}}
    version = train_tiny(tmp_path / "both.csv", tmp_path / "out", options=WARM, **longer).version
    assert version.manifest.validation["isdsrec"]["ndcg@10"] > 0.4
    answer = Recommender.load(tmp_path / "out", runtime="torch").recommend(
        ["i3", "i4"], k=3, model="isdsrec"
    )
    assert "i5" in [item.item_id for item in answer.items]


def test_a_warm_start_refuses_other_networks(tmp_path, live):
    with pytest.raises(InputError, match="isdsrec settings differ"):
        train_tiny(
            tmp_path / "old.csv", tmp_path / "out", options=WARM, isdsrec={"dim": 8}, **ALONE
        )
