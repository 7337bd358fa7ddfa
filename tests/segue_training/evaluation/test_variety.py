"""The report's curve of accuracy against variety."""

from types import SimpleNamespace

import numpy as np
import pytest

from segue.data.visits import Question
from segue.readers.events import read_log
from segue_training.evaluation.held_out import held_out
from segue_training.evaluation.metrics import ndcg_of
from segue_training.evaluation.rankers import local_ranker
from segue_training.evaluation.variety import curve, variety


def test_variety_is_worked_out_from_the_pairs_that_have_vectors():
    rows = np.array([[1, 0], [1, 0], [0.6, 0.8], [-1, 0], [0, 0]])
    vectors = SimpleNamespace(of=rows.__getitem__)
    assert variety(vectors, np.array([[0, 1, -2]])) == 0
    assert variety(vectors, np.array([[0, 1, 2], [0, 3, 4]])) == pytest.approx(1 - 2.2 / 4)
    assert variety(vectors, np.array([[0, 4, -2]])) is None


def test_each_point_is_what_requests_with_that_diversity_get(recommender, shop):
    held = held_out(read_log(shop.log), recommender.manifest, recommender.catalog, most=60)
    cases = held.questions[Question.NEXT_EVENT]
    points = curve(recommender, cases, "blend")
    for point in points[::3]:
        lists = local_ranker(recommender, model="blend", diversity=point["diversity"])(cases)
        assert point["ndcg@10"] == pytest.approx(ndcg_of(lists, cases.answers).mean())
    varieties = [point["variety"] for point in points]
    assert varieties == sorted(set(varieties))
    assert points[-1]["ndcg@10"] < points[0]["ndcg@10"]
    assert curve(recommender, cases, "slot:home") == []
