"""The blend's features, against values worked out from their definitions."""

import re
from math import log, log1p
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from segue.arrays import Floats
from segue.data.history import History
from segue.data.visits import DAY
from segue.ranking.features import FEATURES, Candidates, FeatureList
from segue.ranking.features.named import features
from segue.ranking.signals import HALF_LIVES, Signals
from segue.search.lists import NO_SCORES, Lists, flatten
from segue.search.query import EVERYTHING, Query

# Item 3 is bought in three visits, twice in the last. Item 5 is bought once, and 7 never.
DAYS = np.array([0, 4, 4, 10, 10.001])
SHOPPER = Query(
    History(np.array([3, 3, 5, 3, 3]), 1.7e9 + DAY * DAYS, np.zeros(5, int)),
    10,
    EVERYTHING,
    at=1.7e9 + DAY * 12,
)
UNTIMED = Query(
    History(np.array([7, 3]), np.full(2, np.nan), np.zeros(2, int)),
    10,
    EVERYTHING,
    cart=np.array([9]),
)
NAMES = [name for name, feature in FEATURES.items() if feature.kind != "live"]


@pytest.fixture(scope="module")
def compute(recommender):
    blend = recommender.registry.of_bundle["blend"]

    def columns(queries, names=NAMES):
        signals = Signals(queries, blend._tables, blend.models)
        lists = Lists(*flatten([np.array([3, 5, 7])] * len(queries)), NO_SCORES)
        found = FeatureList(names)(Candidates(signals, lists))
        assert not signals.scratch.any()
        return dict(zip(names, found, strict=True))

    columns.tables, columns.text = blend._tables, blend.models.text.own
    return columns


def test_a_shopper_s_own_purchases(compute):
    found, half_life = compute([SHOPPER]), HALF_LIVES[2] * compute.tables.half_life / DAY
    faded = [
        sum(0.5 ** (age / half_life) for age in ages) for ages in ([10.001, 6.001, 0], [6.001])
    ]
    expected = {
        "is_own": [1, 1, 0],
        "own_visits": [log(4), log(2), 0],
        "own_faded_long": [*map(log1p, faded), 0],
        "own_faded_by_visit": [log1p(1 + 0.8 + 0.64), log1p(0.8), 0],
        "visit_share": [3 / 4, 1 / 4, 0],
        "in_last_visit": [1, 0, 0],
        "visits_since": [0, log(2), 0],
        "days_since": [log1p(1.999), log1p(8), 0],
        "own_interval": [log1p(10.001 / 2), 0, 0],
        "overdue_for_user": [log(2.009 / 5.0105), 0, 0],
        "times_seen": [log(5), log(2), 0],
        "is_last": [log(2), 0, 0],
    }
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-4), name


def test_what_a_request_is_like(compute):
    found = compute([SHOPPER, UNTIMED])
    expected = {
        "history_length": [log(6), log(4)],
        "last_gap": [log1p(86.4), 0],
        "visits": [log(4), log(3)],
        "visit_size": [log1p(4 / 3), log(2)],
        "user_repeat_rate": [2 / 5, 0],
        "days_away": [log1p(1.999), 0],
        "cart_size": [0, log(2)],
        "has_times": [1, 0],
        "has_at": [1, 0],
    }
    for name, values in expected.items():
        assert found[name] == pytest.approx(np.repeat(values, 3), abs=1e-4), name


def test_likeness_of_text(compute):
    found, cosines = compute([UNTIMED]), compute.text[[7, 3, 9]] @ compute.text[[3, 5, 7]].T
    assert found["text_like_last"] == pytest.approx(cosines[-1], abs=1e-5)
    assert found["text_like_recent"] == pytest.approx(cosines.max(axis=0), abs=1e-5)
    assert found["text_like_all"] == pytest.approx(cosines.mean(axis=0), abs=1e-5)


def test_no_feature_depends_on_its_batch_mates_or_on_the_others_listed(compute):
    together = compute([UNTIMED, SHOPPER, UNTIMED])
    alone = compute([SHOPPER], tuple(np.random.default_rng(0).permutation(NAMES)[:40]))
    for name, column in alone.items():
        assert column == pytest.approx(together[name][3:6], abs=1e-4), name


def test_the_feature_that_the_docs_add_is_computed_beside_the_others(compute):
    page = (Path(__file__).parents[3] / "docs/ranking.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(@features.*?)```", page, re.DOTALL)
    with patch.dict(FEATURES), patch.object(compute.tables.popular, "order", np.array([5])):
        exec(code, {"features": features, "Candidates": Candidates, "Floats": Floats, "np": np})
        found = compute([SHOPPER], ("is_own", "is_best_seller"))
    assert (found["is_own"].tolist(), found["is_best_seller"].tolist()) == ([1, 1, 0], [0, 1, 0])
