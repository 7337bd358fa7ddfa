import math
import re

import numpy as np
import polars as pl
import pytest

from segue import Recommender
from segue.data.history import History, Timeline
from segue.data.visits import Question
from segue.errors import InputError
from segue.readers.events import read_log
from segue.search.query import Ranked
from segue_training.data.cases import Cases
from segue_training.evaluation import slices
from segue_training.evaluation.bootstrap import Bootstrap, compare, interval
from segue_training.evaluation.held_out import held_out
from segue_training.evaluation.metrics import as_table, score
from segue_training.evaluation.rankers import local_ranker
from segue_training.evaluation.report import write_report
from segue_training.evaluation.results import evaluate
from segue_training.evaluation.verdict import judge
from tiny import ring_log, train_tiny, write_log


def evaluated(recommender, log, ranker=None):
    held = held_out(read_log(log), recommender.manifest, recommender.catalog)
    keys = [key for key in recommender.registry.model_keys if key.model != "epic"]
    systems = {str(key): ranker or local_ranker(recommender, **key._asdict()) for key in keys}
    return evaluate(recommender, held, systems, lambda *_: None)


def means(answers):
    table = as_table([Ranked(np.arange(20), np.zeros(20))] * len(answers))
    return {name: own.mean() for name, own in score(table, map(np.array, answers)).items()}


def test_metrics_equal_values_worked_out_by_hand():
    metrics = means([[0], [2], [6], [25], [-1]])
    assert metrics["hr@5"] == pytest.approx(2 / 5)
    assert metrics["hr@10"] == metrics["hr@20"] == pytest.approx(3 / 5)
    assert metrics["ndcg@5"] == pytest.approx((1 + 1 / 2) / 5)
    assert metrics["ndcg@10"] == pytest.approx((1 + 1 / 2 + 1 / 3) / 5)
    assert metrics["mrr"] == pytest.approx((1 + 1 / 3 + 1 / 7) / 5)


def test_any_item_of_a_visit_is_right_and_one_that_the_catalog_lacks_is_missed():
    metrics = means([[0, 6, -1]])
    assert metrics["ndcg@10"] == pytest.approx((1 + 1 / 3) / (1 + 1 / math.log2(3) + 1 / 2))
    assert metrics["recall@10"] == pytest.approx(2 / 3)
    assert means([range(15)])["ndcg@10"] == pytest.approx(1)


def test_an_interval_counts_users_and_not_events():
    hits = (np.arange(400) % 2).astype(float)
    for repeats in (1, 5):
        [means] = Bootstrap(np.arange(400).repeat(repeats)).means(hits.repeat(repeats)[None])
        assert np.ptp(interval(means)) == pytest.approx(2 * 1.96 * 0.5 / math.sqrt(400), rel=0.1)


def test_pairing_finds_a_small_steady_gain_and_no_gain_in_a_copy():
    base = np.random.default_rng(0).random(300)
    first, second = Bootstrap(np.arange(300)).means(np.array([base + 0.001, base]))
    assert compare((base.mean() + 0.001, base.mean()), (first, second)).p_value < 0.01
    assert compare((base.mean(), base.mean()), (second, second)).p_value == 1


def test_a_verdict_is_against_the_best_rule_and_apart_for_repeats_and_new_items():
    """Each user has bought item 0, and next buys it again with item 1."""
    users, each = np.arange(50), np.ones(50, int)
    timeline = Timeline(History(np.array([0]), np.zeros(1), np.zeros(1, int)))
    answers = np.fromiter([np.array([0, 1])] * 50, object)
    cases = Cases(
        Question.NEXT_VISIT, timeline, 0 * each, each, users, each, each, each, answers, each
    )
    lists = {"blend": [1, 0], "repeats": [0, 2], "popular": [2, 1]}
    tables = {name: as_table([Ranked(np.array(own), None)] * 50) for name, own in lists.items()}
    verdict = judge(cases, tables, "blend", "blend")
    assert verdict["verdict"] == "Next visit: blend is 63% ± 0% better than buy-it-again."
    assert {part: own["verdict"] for part, own in verdict["by_novelty"].items()} == {
        "repeats": "blend is 37% ± 0% worse than buy-it-again.",
        "new": "blend is 58% ± 0% better than recommending what is popular.",
    }


def test_coverage_and_popularity_bias_of_a_fixed_list(recommender, shop):
    held = held_out(read_log(shop.log), recommender.manifest, recommender.catalog)
    top = np.argsort(-held.counts)[:10]
    evaluation = evaluated(recommender, shop.log, lambda cases: [Ranked(top, None)] * len(cases))
    figures = evaluation["results"]["isdsrec"]
    assert figures["coverage@10"] == 10 / 232
    assert figures["popularity@10"] == pytest.approx(1 - 5.5 / 232, abs=0.005)
    assert list(evaluation["slices"]) == ["activity", "popularity", "gap", "age"]
    assert "`sample` flatters" in evaluation["warnings"][-1]
    assert evaluation["slices"].pop("age") == {}  # A sample's cases don't come after the log.
    for groups in evaluation["slices"].values():
        assert sum(group["events"] for group in groups.values()) == evaluation["events"]


def test_ages_of_the_bundle_start_at_the_youngest_case():
    days = np.array([33.5, 38, 41, 50, 73])
    groups = slices._age(days * 86_400)
    assert {name: days[members].tolist() for name, members in groups.items()} == {
        "33 to 38 days": [33.5, 38],
        "38 to 43 days": [41],
        "43 to 53 days": [50],
        "53 to 73 days": [73],
    }


def test_another_log_is_refused_unless_it_has_newer_events(recommender, shop, tmp_path):
    events = pl.read_csv(shop.log)
    events[:-1].write_csv(tmp_path / "other.csv")
    with pytest.raises(InputError, match="not the log that the version was trained on"):
        evaluated(recommender, tmp_path / "other.csv")

    end = events["timestamp"].max()
    newer = [
        ("x", "tent-plus", end - 5),
        ("x", "sleeping-bag-plus", end + 1),
        ("x", "unheard-of", end + 2),
    ]
    evaluation = evaluated(recommender, write_log(tmp_path / "newer.csv", events.rows() + newer))
    assert (evaluation["split"], evaluation["events"], evaluation["unseen_targets"]) == (
        "newer",
        2,
        1,
    )
    assert evaluation["results"]["blend"]["hr@10"] == 0.5
    assert (evaluation["period"], evaluation["learned_period"][1]) == ([end + 1, end + 2], end)
    assert ["too small to tell" in warning for warning in evaluation["warnings"][-1:]] == [True]


@pytest.mark.slow
def test_on_pure_noise_the_report_claims_no_gain(tmp_path, without_onnx):
    rng = np.random.default_rng(0)
    rows = [
        (u, f"i{item}", 10**9 + n * 3_600)
        for u in range(250)
        for n, item in enumerate(rng.choice(80, 6, False))
    ]
    log = write_log(tmp_path / "log.csv", rows)
    train_tiny(
        log, tmp_path / "out", models=["isdsrec"], holdout="leave-one-out", isdsrec={"epochs": 2}
    )
    evaluation = evaluated(Recommender.load(tmp_path / "out", runtime="torch"), log)
    assert "no clear difference" in evaluation["verdict"]


def test_the_report_warns_of_a_losing_model_and_keeps_item_text_as_text(tmp_path, without_onnx):
    items, title = tmp_path / "items.csv", "<script>alert(1)</script>"
    pl.DataFrame({"item_id": [f"i{n}" for n in range(30)], "title": title}).write_csv(items)
    log = tmp_path / "log.csv"
    pl.read_csv(ring_log(log, users=250)).with_columns(
        pl.col("timestamp").first().over("user_id")
    ).write_csv(log)
    untrained = {"isdsrec": {"learning_rate": 1e-9, "epochs": 1}, "blend": {"enabled": False}}
    train_tiny(
        log, tmp_path / "out", items, models=["isdsrec"], holdout="leave-one-out", **untrained
    )
    recommender = Recommender.load(tmp_path / "out", runtime="torch")
    evaluation = evaluated(recommender, log) | {"exclude_seen": True}
    assert evaluation["same_basket"] == {"share_of_events": 1, "share_of_ndcg": pytest.approx(1)}

    write_report(tmp_path / "report.html", evaluation, recommender.manifest)
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"ISDSRec \(denoised\) is [^.]+ worse than counting followers", page)
    assert evaluation["default"] == "followers"
    assert "A simple rule wins" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "")
