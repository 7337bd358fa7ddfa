"""Refreshes, warm starts and erasures together, as a nightly job combines them."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from segue.bundle.opening import Version
from segue.data.visits import Question
from segue_training.pipeline import Options
from segue_training.release import gate
from segue_training.text import encoder as text_encoder
from segue_training.trainers import warm_start
from tiny import Notes, ring_log, train_tiny

pytestmark = pytest.mark.usefixtures("without_onnx")

WARM = Options(warm_start=True)
ALONE = {"models": ["isdsrec"], "blend": {"enabled": False}, "isdsrec": {"epochs": 1}}
DAY = 86_400


@pytest.fixture
def compared(monkeypatch):
    """The versions that the gate ranks with, and the times of its cases."""
    calls, gains = [], gate._gains

    def watched(recommender, replay, data, cases, *limit):
        calls.append((recommender.manifest, cases.times))
        return gains(recommender, replay, data, cases, *limit)

    monkeypatch.setattr(gate, "_gains", watched)
    return calls


def test_a_warm_start_after_a_refresh_is_measured_and_gated(upkept, compared):
    first = upkept.live().manifest
    assert upkept.refresh(upkept.events) > 0
    notes = Notes()
    outcome = upkept.retrain(upkept.events, options=WARM, reporter=notes)
    new = outcome.version.manifest
    assert (outcome.live, notes.warnings) == (True, [])
    assert {q: verdict["split"] for q, verdict in new.verdicts.items()} == dict.fromkeys(
        Question, "test"
    )
    assert new.question_defaults.keys() == set(Question)
    assert (new.trained_until, new.first_trained) == (
        upkept.events["timestamp"].max(),
        first.first_trained,
    )
    assert compared
    assert all(times.min() > manifest.known_until for manifest, times in compared)


@pytest.mark.slow
def test_with_many_new_visits_only_those_are_held_out_and_the_live_weights_are_the_rival(
    upkept, compared
):
    first = upkept.live().manifest
    span = upkept.end - upkept.known["timestamp"].min()
    again = upkept.known.with_columns(pl.col("timestamp") + span + 1, pl.col("user_id") + "-new")
    events = pl.concat([upkept.known, again])
    upkept.refresh(events)
    new = upkept.retrain(events, options=WARM).version.manifest
    assert new.holdout.cuts[0] > new.holdout.after == upkept.end
    assert {manifest.version for manifest, _ in compared[1::2]} == {first.version}


@pytest.mark.slow
def test_against_fresher_live_models_the_gate_gives_the_new_ones_as_fresh_counts(
    upkept, monkeypatch
):
    cut = upkept.live().manifest.holdout.cuts[1]
    live = upkept.retrain(upkept.known, holdout_after=cut).version.measured()
    counted, runtime = {}, gate.serving_runtime

    def watched(version, run):
        popularity = zip(version.catalog().ids, version.table("popularity"), strict=True)
        counted[version.manifest.trained_until] = dict(popularity)
        return runtime(version, run)

    monkeypatch.setattr(gate, "serving_runtime", watched)
    upkept.retrain(upkept.known, isdsrec={"epochs": 1})
    ours, theirs = counted.values()
    assert min(counted) < max(counted) == live.manifest.trained_until
    assert ours == pytest.approx(theirs)


def test_a_default_that_cannot_be_measured_again_stays(tmp_path):
    log, out = ring_log(tmp_path / "log.csv"), tmp_path / "out"
    old = train_tiny(log, out, **ALONE).version.manifest
    notes = Notes()
    new = train_tiny(log, out, options=WARM, reporter=notes, **ALONE).version.manifest
    assert (new.validation, "no figure" in notes.warnings[0]) == ({}, True)
    assert (new.default_model, new.question_defaults) == (old.default_model, old.question_defaults)
    assert new.models["isdsrec"].default_mode == old.models["isdsrec"].default_mode


def test_the_gate_refuses_an_unmeasured_default_in_place_of_a_measured_one(upkept):
    live = upkept.live()
    changes = {"default_model": "epic", "verdicts": {}, "validation": {}}
    unmeasured = Version(live.path, live.manifest.model_copy(update=changes))
    assert "unmeasured" in gate.check_retraining(unmeasured, live, None, None, None).refusal


@pytest.mark.parametrize(
    ("days_old", "erased_days_ago", "forgets"),
    [(8, 1, True), (6, 1, False), (8, 9, False), (8, None, False), (None, 100, True)],
)
def test_week_old_weights_must_forget_whoever_was_erased_since(
    recommender, days_old, erased_days_ago, forgets
):
    born = days_old and datetime.now(UTC) - timedelta(days_old)
    manifest = recommender.manifest.model_copy(update={"first_trained": born})
    erased = erased_days_ago and time.time() - erased_days_ago * DAY
    assert warm_start.must_forget(manifest, erased) == forgets


def test_a_warm_start_that_must_forget_gives_the_weights_of_a_training_from_the_start(tmp_path):
    log, out = ring_log(tmp_path / "log.csv"), tmp_path / "out"
    last_week = datetime.now(UTC) - timedelta(8)
    train_tiny(log, out, options=Options(began=last_week), **ALONE)
    rest = pl.read_csv(log).filter(pl.col("user_id") != "u0")
    options = replace(WARM, last_erasure=time.time() - DAY, began=datetime.now(UTC))
    forgot = train_tiny(rest, out, options=options, **ALONE).version.manifest
    fresh = train_tiny(rest, tmp_path / "fresh", **ALONE).version.manifest
    assert forgot.files == fresh.files
    assert not warm_start.must_forget(forgot, options.last_erasure)


@pytest.mark.slow
def test_a_run_that_fell_back_to_ids_takes_up_the_text_once_it_can(
    shop, encoder, tmp_path, monkeypatch
):
    monkeypatch.setenv("SEGUE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(text_encoder, "CHUNK", 64)
    log, out = pl.read_csv(shop.log).head(1_500), tmp_path / "out"
    with monkeypatch.context() as hurried:
        hurried.setattr("segue_training.text.table.ENCODING_SHARE", 0)
        options = Options(deadline=time.monotonic() + 3_600)
        first = train_tiny(log, out, shop.items, options=options, encoder=encoder, **ALONE)
    assert first.version.manifest.encoder is None
    second = train_tiny(log, out, shop.items, options=WARM, encoder=encoder, **ALONE).version
    assert second.manifest.encoder == encoder
    assert not second.manifest.encoder_files  # A bag of words can't be exported.
    assert np.any(second.table("semantic"), axis=1).all()
