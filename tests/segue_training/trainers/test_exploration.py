import numpy as np
import pytest

from segue.ranking.reranker import Weights
from segue_training.trainers.blend.examples import LabelledLists
from segue_training.trainers.blend.exploration import with_lift

BY_SCORE = Weights(linear=[1, 0], hidden=[], bias=[], output=[])


def lift(others, new):
    features = np.array([*((score, 0) for score in others), *((score, 1) for score in new)])
    one = np.ones(1, np.int64)
    is_right = np.arange(len(features)) == 0
    lists = LabelledLists(features.astype(np.float16), is_right, one * len(features), one, one)
    return with_lift(BY_SCORE, lists, 1).linear[1]


def test_a_new_item_is_lifted_past_unlikely_items_but_not_past_a_likely_one():
    assert lift([9, 8] + [0] * 20, [6.55]) == pytest.approx(1.4)


def test_nothing_is_lifted_where_new_items_cost_enough_already_or_there_are_none():
    assert lift([9, 8], [8.5]) == lift([9, 8], []) == 0
    assert np.isfinite(lift([], [1]))
