"""Bundles of each format, with the answers that the release which wrote them gave.

Never regenerate one. `tests/fixtures/write_bundles.py` adds those of a new format.
"""

import json
from pathlib import Path

import pytest

from segue import Recommender
from segue.bundle.manifest import FORMAT_VERSION

FIXTURES = Path(__file__).parents[2] / "fixtures" / "bundles"
SEARCHED_FILES = {
    1: {"": "*.codes.npy", "-cells": "*.faiss", "-partner": "items.npy"},
    2: {"": "*.int8.onnx", "-cells": "*.faiss", "-partner": "items.npy"},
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
    recommender = Recommender.load(folder, runtime=runtime)
    assert recommender.manifest.format_version == number
    cases = [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]
    asked = {(case["request"].get("model"), case["request"].get("mode")) for case in cases}
    assert asked == {*recommender.registry.model_keys, (None, None)}  # `similar` names no model.
    assert any(case.get("explanation") for case in cases)
    for case in cases:
        ask = recommender.similar if "item_id" in case["request"] else recommender.recommend
        reply = ask(**case["request"])
        assert [item.item_id for item in reply.items] == list(case["scores"]), case["request"]
        assert_contains({item.item_id: item.score for item in reply.items}, case["scores"])
        assert_contains(reply.explanation, case.get("explanation"))
