"""Training goes on from a bundle of an older format."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from segue import Recommender
from segue.bundle.manifest import FORMAT_VERSION
from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue_training import pipeline
from segue_training.config.presets import load_settings
from segue_training.release.refresh import refresh
from segue_training.text import semantic
from tiny import Notes, ring_log

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bundles"


@pytest.fixture(params=["format-1", "format-2"])
def older(request, tmp_path, monkeypatch):
    """Its encoder would have to be downloaded, so text gets random vectors of that width."""
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        semantic, "encode", lambda _, texts, *__: rng.random((len(texts), 384), "f4")
    )
    return Bundle(shutil.copytree(FIXTURES / request.param, tmp_path / "bundle"))


@pytest.mark.parametrize("older", ["format-1", "format-2", "format-2-cells"], indirect=True)
def test_a_refresh_adds_an_item_and_keeps_the_others_vectors(older, tmp_path):
    before = older.open()
    pl.DataFrame({"item_id": ["kite"], "title": ["Red Kite"]}).write_csv(tmp_path / "new.csv")
    refresh(older.path, read_items(tmp_path / "new.csv"), Notes())
    after = older.open()
    assert after.manifest.format_version == FORMAT_VERSION
    for table in ("isdsrec/items", "epic/tuples", "epic/sids"):
        np.testing.assert_allclose(after.table(table)[:-1], before.table(table), atol=1e-3)
    recommender = Recommender.load(older.path)
    for model in ("isdsrec", "epic", "blend"):
        [found] = recommender.recommend(["i3"], model=model, candidates=["kite"]).items
        assert found.item_id == "kite"


@pytest.mark.slow
def test_a_warm_start_keeps_isdsrecs_form_and_the_semantic_ids(older, tmp_path, without_onnx):
    before = older.open()
    log = read_log(ring_log(tmp_path / "log.csv", users=60, items=24, start=2_000_000))
    settings = load_settings(
        before.manifest.training, blend={"enabled": False}, validation_cases=20
    )
    options = pipeline.Options(warm_start=True)
    after = pipeline.train(log, None, older.path, settings, Notes(), options).version
    then, now = (version.manifest.models for version in (before, after))
    assert now["isdsrec"].config["settings"]["form"] == then["isdsrec"].config["settings"]["form"]
    assert now["epic"].config["backbone"]["form"] == "user_vector"
    rows = after.catalog().lookup(before.catalog().ids)
    np.testing.assert_array_equal(after.table("epic/sids")[rows], before.table("epic/sids"))


def test_a_setting_that_became_a_constant_keeps_its_value_in_an_older_bundle(older):
    path = older.peek().path / "manifest.json"
    fields = json.loads(path.read_text())
    fields["models"]["isdsrec"]["config"]["settings"]["beta_cap"] = 1e-9
    path.write_text(json.dumps(fields))
    recommender = Recommender.load(older.path, runtime="torch")
    answer = recommender.recommend(["i3"], model="isdsrec", mode="one_pass", explain=True)
    assert answer.explanation["history"][0]["retained_signal"] == pytest.approx(1, abs=1e-5)


def test_the_cached_backbone_can_no_longer_be_asked_for():
    with pytest.raises(InputError, match=r"epic\.backbone\.form"):
        load_settings(epic={"backbone": {"form": "cached"}})
