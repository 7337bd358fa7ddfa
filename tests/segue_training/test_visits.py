"""A shop's two questions, from a log of orders to the served answers."""

import shutil

import numpy as np
import polars as pl
import pytest

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue.readers.events import read_log
from segue.readers.options import ReadOptions
from segue.readers.rankings import read_rankings
from segue_training.evaluation.command import Options, evaluate_version
from tiny import train_tiny, write_log

DAY, START, DAYS = 86_400, 1_700_000_000, 100
LAUNCH = 92
"""The day from which most orders have the item `launch`. It is in the held-out period."""


def grocer(users=70):
    """Each customer orders every day or two: a pair of items, and once a week their own staple."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        due = rng.integers(7)
        for day in (rng.random(DAYS) < 0.7).nonzero()[0]:
            pair = rng.integers(20)
            basket = [f"left{pair}", f"right{pair}"]
            if day >= due:
                basket, due = [*basket, f"staple{user % 10}"], day + 7
            if day >= LAUNCH and rng.random() < 0.8:
                basket.append("launch")
            time = START + int(day) * DAY + 61 * user + int(rng.integers(3_600))
            rows += [(f"u{user}", item, time) for item in rng.permutation(basket)]
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grocer")
    log = write_log(folder / "log.csv", grocer())
    settings = {"models": ["isdsrec"], "isdsrec": {"epochs": 2}, "blend": {"cases": 300}}
    train_tiny(log, folder / "bundle", holdout="visits", **settings)
    return folder


@pytest.fixture(scope="module")
def served(trained):
    return Recommender.load(trained / "bundle")


def evaluated(trained, bundle=None, log=None, **options):
    version, log = Bundle(bundle or trained / "bundle").open(), read_log(log or trained / "log.csv")
    options = Options(**{"models": ["blend"], "most": 150} | options)
    return evaluate_version(version, log, options, lambda *_: None)


def ids(answer):
    return [item.item_id for item in answer.items]


def orders(days, staple_days):
    """A regular customer's history, in days after the log's end."""
    return [
        {"item_id": item, "timestamp": START + (DAYS + day) * DAY}
        for day in range(days)
        for item in (f"left{day % 20}", f"right{day % 20}", *["staple3"] * (day in staple_days))
    ]


@pytest.mark.parametrize("mode", [None, "counts"])
def test_a_weekly_purchase_is_offered_when_due_and_not_the_day_after(served, mode):
    def offered(days):
        at = START + (DAYS + days) * DAY
        return ids(served.recommend(orders(days, (0, 7, 14)), 3, at=at, model="blend", mode=mode))

    assert "staple3" in offered(21)
    assert "staple3" not in offered(15)


@pytest.mark.parametrize("model", ["blend", "together"])
def test_a_cart_brings_up_what_is_bought_with_it(served, model):
    at = START + (DAYS + 16) * DAY
    for history in (orders(15, (0, 7, 14)), [], ["left1", "right1"]):
        for moment in (at, None):
            answer = served.recommend(history, 2, cart=["left7"], at=moment, model=model)
            assert "right7" in ids(answer)


def test_buy_it_again_counts_visits_halves_them_with_age_and_lets_best_sellers_break_ties(served):
    half_life = served.manifest.models["repeats"].config["half_life"]
    events = [("left1", -half_life), ("left1", -half_life + 60), ("left2", -2 * half_life)]
    events += [("left2", 0), ("left3", 0), ("launch", 0)]
    history = [{"item_id": item, "timestamp": START + 10**7 + time} for item, time in events]
    answer = served.recommend(history, 4, model="repeats")
    assert ids(answer) == ["left2", "launch", "left3", "left1"]
    assert [item.score for item in answer.items] == pytest.approx([1.25, 1, 1, 0.5], abs=0.004)


@pytest.mark.parametrize("fields", [{}, {"at": START + 200 * DAY}, {"cart": ["left3", "staple1"]}])
def test_shuffling_the_lines_of_an_invoice_changes_no_answer_of_the_blend(served, fields):
    history = orders(30, (0, 7, 29))
    expected = served.recommend(history, model="blend", **fields)
    assert len(expected.items) == 10
    for seed in range(3):
        shuffled = [history[n] for n in np.random.default_rng(seed).permutation(len(history))]
        assert served.recommend(shuffled, model="blend", **fields) == expected


def test_an_at_years_after_the_log_still_offers_the_users_staple(served):
    at = START + 1_000 * DAY
    assert "staple3" in ids(served.recommend(orders(15, (0, 7, 14)), 5, at=at, model="blend"))


def test_the_served_version_learns_the_held_out_period_and_the_measured_one_does_not(
    trained, served
):
    version = Bundle(trained / "bundle").open()
    measured = version.measured()
    [launch] = measured.catalog().lookup(["launch"])
    assert measured.table("popularity")[launch] == 0
    assert launch >= measured.manifest.data.trained_items
    assert ids(served.recommend(model="popular"))[0] == "launch"
    assert version.manifest.data.trained_items == measured.manifest.data.trained_items + 1


def test_train_and_evaluate_give_a_verdict_for_each_question_on_events_not_learned(trained, served):
    evaluation = evaluated(trained)
    assert evaluation["version"] == served.manifest.version
    for verdicts in (evaluation["questions"], served.manifest.verdicts):
        assert list(verdicts) == ["next_visit", "basket", "next_event"]
        assert verdicts["basket"]["best_rule"] in ("together", "followers", "followers:live")
        basket = verdicts["basket"]["ndcg@10"]
        assert basket["blend"] > 0.9 * basket["together"] > 2 * basket["repeats"]
        assert verdicts["basket"]["verdict"].startswith("Rest of the basket: blend ")
        # `launch` is the only new item that can be foreseen, and the measured models never met it.
        novelty = verdicts["next_visit"]["by_novelty"]
        assert novelty["new"]["ndcg@10"]["popular"] < 0.1 < novelty["repeats"]["ndcg@10"]["blend"]
    assert "the blend without ISDSRec" in evaluation["questions"]["basket"]["remarks"][0]


def test_learned_events_are_never_called_held_out(trained, tmp_path):
    bundle = shutil.copytree(trained / "bundle", tmp_path / "bundle")
    shutil.rmtree(Bundle(bundle).peek().path / "measured")
    with pytest.raises(InputError, match="has learned all of this log"):
        evaluated(trained, bundle)
    later = [("u1", "left1", START + 101 * DAY), ("u1", "right1", START + 101 * DAY)]
    evaluation = evaluated(trained, log=write_log(tmp_path / "later.csv", grocer() + later))
    assert (evaluation["split"], evaluation["questions"]["next_visit"]["events"]) == ("newer", 1)


def test_another_systems_lists_are_scored_on_the_same_cases(trained, tmp_path):
    rows = [(f"u{u}", rank, item) for u in range(40) for rank, item in ((2, "x"), (1, "launch"))]
    pl.DataFrame(rows, ["User ID", "Rank", "Item ID"], orient="row").write_csv(
        tmp_path / "theirs.csv", separator=";"
    )
    lists = read_rankings(tmp_path / "theirs.csv", ReadOptions())
    own = evaluated(trained, compare=lists, most=None)["questions"]["next_visit"]
    assert own["events"] == own["users"] == 40
    theirs = own["results"]["compared"]
    assert 0 < theirs["hr@10"] == theirs["mrr"] < 1
    assert any("the compared system" in remark for remark in own["remarks"])
    with pytest.raises(InputError, match="no user of the held-out period"):
        evaluated(trained, compare=lists.with_columns(user_id=pl.lit("stranger")))
    (tmp_path / "theirs.csv").write_text("user_id,rank,item_id\nu1,1,a\nu1,best,b\n")
    with pytest.raises(InputError, match=r"line 3: .*best"):
        read_rankings(tmp_path / "theirs.csv", ReadOptions())


def test_evaluating_a_slot_shows_what_its_rules_cost(trained, tmp_path):
    pins = ", ".join(f'{{ item_id = "left{n}", position = {n} }}' for n in range(1, 6))
    (tmp_path / "slots.toml").write_text(f"[slots.cart]\npin = [{pins}]")
    own = evaluated(trained, slots=tmp_path / "slots.toml", slot="cart")["questions"]["basket"]
    assert own["results"]["slot:cart"]["ndcg@10"] < 0.7 * own["results"][own["default"]]["ndcg@10"]
    assert any(r.startswith("The slot cart is") and "worse" in r for r in own["remarks"])


@pytest.mark.slow
def test_where_buy_it_again_cannot_be_beaten_no_gain_is_claimed_and_it_is_the_default(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (user, f"i{item}", START + week * 7 * DAY + 600 * user)
        for user in range(150)
        for own in [rng.choice(100, 3, replace=False)]
        for week in range(10)
        for item in own
    ]
    log = write_log(tmp_path / "log.csv", rows)
    settings = {"models": ["isdsrec"], "isdsrec": {"epochs": 1}, "blend": {"cases": 60}}
    train_tiny(log, tmp_path / "bundle", holdout="visits", **settings)
    own = evaluated(tmp_path)["questions"]["next_visit"]
    assert (own["best_rule"], own["results"]["repeats"]["ndcg@10"]) == ("repeats", pytest.approx(1))
    assert "better" not in own["verdict"]
    history = [{"item_id": "i1", "timestamp": START}]
    assert (
        Recommender.load(tmp_path / "bundle").recommend(history, at=START + DAY).model == "repeats"
    )
