"""Bundles of each format, with the answers that the release which wrote them gave.

Never regenerate one. `tests/fixtures/write_bundles.py` adds those of a new format.
"""

import json
import shutil
from pathlib import Path

import pytest

from segue import Recommender
from segue.bundle.lineage import trainings
from segue.bundle.manifest import FORMAT_VERSION
from segue.bundle.opening import Bundle
from segue.bundle.publishing import publishing
from segue.errors import BundleError
from segue.ranking.model_choice import ModelKey

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bundles"
SEARCHED_FILES = {
    1: {"": "*.codes.npy", "-cells": "*.faiss", "-partner": "items.npy"},
    2: {"": "*.int8.onnx", "-cells": "*.faiss", "-partner": "items.npy"},
    3: {"": "*.basis.npz", "-cells": "*.faiss", "-partner": "items.npy"},
}
"""Though tiny, each format's bundles hold what catalogs of each size are searched with."""


def assert_contains(found, stored):
    """`found` may have more keys than `stored`, and its numbers may differ by rounding."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_contains(*pair)
    else:
        assert found == pytest.approx(stored, abs=2e-3)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("kind", SEARCHED_FILES[FORMAT_VERSION])
@pytest.mark.parametrize("number", range(1, FORMAT_VERSION + 1))
def test_a_bundle_of_each_format_goes_on_giving_its_answers(number, kind, runtime):
    folder = FIXTURES / f"format-{number}{kind}"
    assert list(folder.rglob(SEARCHED_FILES[number][kind]))
    assert Bundle(folder).peek().manifest.format_version == number
    assert_recorded_answers(folder, runtime)


@pytest.mark.parametrize("number", [1, 2])
def test_an_upgraded_version_that_is_written_again_gives_the_same_answers(number, tmp_path):
    folder = shutil.copytree(FIXTURES / f"format-{number}", tmp_path / "bundle")
    with publishing(folder) as publisher:
        old, draft = publisher.bundle.open(), publisher.draft()
        draft.fill_from(old)
        publisher.commit(draft, old.manifest.model_copy(update={"version": draft.path.name}))
        publisher.promote(draft.path.name)
    assert Bundle(folder).peek().manifest.format_version == FORMAT_VERSION
    assert set(trainings(Bundle(folder)).values()) == {1}
    assert_recorded_answers(folder)


def test_format_1_that_a_refresh_marked_as_format_2_is_upgraded_too(tmp_path):
    assert_recorded_answers(edited(tmp_path, lambda fields: fields.update(format_version=2)))


def test_format_1_has_counted_its_whole_log_at_its_mean_rate():
    data = Bundle(FIXTURES / "format-1").peek().manifest.data
    assert data.counted_until == data.unlisted_until == 1_700_117_500
    assert data.event_rate == 1_200 / 117_500


def test_a_mistyped_date_in_format_1_is_not_the_end_of_its_log(tmp_path):
    folder = edited(tmp_path, lambda fields: fields["data"].update(last_timestamp=4e9))
    manifest = Bundle(folder).peek().manifest
    assert manifest.trained_until == manifest.created.timestamp()


@pytest.mark.parametrize("field", ["data", "models", "training", "files", "created"])
def test_an_older_manifest_that_is_damaged_is_refused(tmp_path, field):
    with pytest.raises(BundleError, match=r"damaged: manifest\.json"):
        Bundle(edited(tmp_path, lambda fields: fields.update({field: 7}))).peek()


def edited(tmp_path, edit):
    """A copy of format 1's bundle, with a change to its manifest."""
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "bundle")
    [path] = folder.rglob("manifest.json")
    edit(fields := json.loads(path.read_text()))
    path.write_text(json.dumps(fields))
    return folder


def assert_recorded_answers(folder, runtime="onnx"):
    recommender = Recommender.load(folder, runtime=runtime)
    cases = [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]
    asked = {(case["request"].get("model"), case["request"].get("mode")) for case in cases}
    stored = map(ModelKey.parse, recommender.registry.of_bundle)
    assert asked >= {*stored, (None, None)}  # `similar` names no model.
    assert any(case.get("explanation") for case in cases)
    for case in cases:
        ask = recommender.similar if "item_id" in case["request"] else recommender.recommend
        reply = ask(**case["request"])
        assert [item.item_id for item in reply.items] == list(case["scores"]), case["request"]
        assert_contains({item.item_id: item.score for item in reply.items}, case["scores"])
        assert_contains(reply.explanation, case.get("explanation"))
