"""A made-up news site, where each hour has its own stories and each country its favourite."""

import numpy as np
import polars as pl
import pytest

from feeds import Feed
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.readers.events import read_log
from segue.readers.options import ReadOptions
from segue_training import pipeline
from segue_training.evaluation import command
from segue_training.evaluation.replay import Replay, for_replay
from segue_training.evaluation.report import write_report
from segue_training.trainers.counts.pace import choose_half_lives
from tiny import Notes, tiny_settings

START, HOUR = 1_600_000_000, 3_600
READING = ReadOptions(context_columns=("country",))


def clicks(hours, story_seconds=HOUR):
    rng, rows = np.random.default_rng(0), []
    for time in np.sort(rng.integers(hours * HOUR, size=hours * 60)).tolist():
        user = int(rng.integers(600))
        country, first = ("DE", "FR")[user % 2], int(rng.integers(6))
        opening = f"home-{country}" if rng.random() < 0.3 else f"old-{rng.integers(60)}"
        stories = [f"{time // story_seconds}-{(first + n) % 6}" for n in range(2)]
        rows += [
            (user, own, START + time + 20 * n, country) for n, own in enumerate([opening, *stories])
        ]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "country"], orient="row")


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    """A bundle of the first 20 hours, and the log of 24."""
    out, events = tmp_path_factory.mktemp("news"), clicks(24)
    log = read_log(events.filter(pl.col("timestamp") < START + 20 * HOUR), READING)
    settings = tiny_settings(holdout="time", models=["isdsrec"], isdsrec={"epochs": 1})
    pipeline.train(log, None, out, settings, Notes(), pipeline.Options(), READING)
    return Bundle(out), read_log(events, READING)


def test_the_shortest_half_life_follows_the_log(news):
    summary, shortest = news[0].open().manifest.data, []
    for seconds in (300, 2 * HOUR):
        events = clicks(12, seconds).sort("timestamp")
        items = events["item_id"].rank("dense").to_numpy().astype(int)
        shortest.append(choose_half_lives(items, events["timestamp"].to_numpy() * 1.0, summary)[0])
    assert shortest[0] <= 120
    assert 4 * shortest[0] <= shortest[1] < 2 * HOUR


def test_evaluate_finds_stories_that_came_after_training(news, tmp_path):
    bundle, log = news
    options = command.Options(models=["blend"], most=200)
    evaluation = command.evaluate_version(bundle.open(), log, options, lambda *_: None)
    scores = evaluation["ndcg@10"]
    assert (evaluation["replayed"], evaluation["split"]) == (True, "newer")
    assert scores["blend"] > 0.9 * scores["followers:live"]
    assert min(scores["blend"], scores["trending"]) > 2 * scores["frozen:blend"]
    assert sum(own["events"] for own in evaluation["slices"]["age"].values()) == 200
    write_report(tmp_path / "report.html", evaluation, bundle.open().manifest)
    page = (tmp_path / "report.html").read_text()
    assert "blend with no live events" in page
    assert "by age of the bundle" in page


def test_a_replay_folds_only_what_came_before_each_moment_and_then_undoes_it(news):
    bundle, log = news
    version = bundle.open()
    recommender = for_replay(version, Recommender.load(bundle.path).runtime, log)
    live, start = recommender.live, recommender.live.clock
    moments = np.random.default_rng(0).choice(log.times[log.times > start + 60], 30)
    for rows in Replay.after_log_of(version.manifest, live, log).batches(moments):
        assert moments[rows].min() - 600 < live.clock < moments[rows].min()
    assert (live.clock, live.trust(np.nan)) == (start, 0)


def test_a_stranger_gets_what_is_taken_in_their_country(news):
    recommender = Recommender.load(news[0].path)

    def place(item, **context):
        return [own.item_id for own in recommender.recommend([], 500, context=context).items].index(
            item
        )

    for here, there in (("DE", "FR"), ("FR", "DE")):
        assert place(f"home-{here}", country=here) < 3 < place(f"home-{there}", country=here)
    plain = recommender.recommend([])
    assert recommender.recommend([], context={"country": "XX", "device": "phone"}) == plain

    feed = Feed(recommender.live)
    for country, users in (("JP", 20), ("DE", 40)):
        feed.crowd(f"rush-{country}", users, recommender.live.clock, country=country)
    for context, expected in (({}, "rush-DE"), ({"country": "JP"}, "rush-JP")):
        assert recommender.recommend(model="trending", context=context).items[0].item_id == expected
