import numpy as np
import polars as pl
import pytest

from segue import Recommender
from segue.bundle.opening import Version
from segue.data.visits import Question
from segue.ranking.blend import Blend, Recipe
from segue.ranking.features import FEATURES
from segue.ranking.reranker import Reranker
from segue.ranking.signals import Models
from segue.readers.events import read_log
from segue.readers.items import read_items
from segue.search.item_table import ItemTable
from segue_training.data.dataset import build_dataset
from segue_training.data.splits import plan_holdout
from segue_training.loop.run import Run
from segue_training.release.defaults import time_is_up
from segue_training.release.refresh import refresh
from segue_training.trainers.blend import trainer
from segue_training.trainers.blend.as_it_stood import recounted
from segue_training.trainers.blend.examples import LabelledLists
from segue_training.trainers.blend.live import paced
from segue_training.trainers.blend.reranker import fit_reranker, prior
from tiny import Notes, tiny_settings, train_tiny, write_log


def test_the_reranker_learns_which_feature_to_trust_and_with_too_few_users_is_isdsrec():
    features = np.random.default_rng(0).random((1_000, 20, 3)).astype(np.float16)
    right = features[:, :, 1] == features[:, :, 1].max(axis=1, keepdims=True)
    every = np.ones(1_000, int)
    lists = LabelledLists(features.reshape(-1, 3), right.ravel(), 20 * every, every.cumsum(), every)
    start = prior(["isdsrec", "useful", "noise"])
    rerank = Reranker(fit_reranker(lists.select(np.arange(800)), start, seed=0))
    assert np.mean([right[n, rerank(features[n].T).argmax()] for n in range(800, 1_000)]) > 0.8
    unfitted = Reranker(fit_reranker(lists.select(np.arange(3)), start, seed=0))
    assert unfitted(features[0].T).tolist() == features[0, :, 0].tolist()


def test_no_feature_sees_an_event_after_its_cut_but_for_the_users_own_history(
    recommender, tmp_path
):
    """Other users' events after a period's start are changed, and its features stay the same."""
    rng = np.random.default_rng(0)
    rows = [
        (f"u{user:02}", f"i{item:02}", 10**9 + int(day) * 86_400 + 7 * user + int(day))
        for user in range(40)
        for day in rng.choice(60, 15, replace=False)
        for item in rng.choice(30, 3, replace=False)
    ]
    settings = tiny_settings(holdout="visits", shuffle_ties=False)
    recipe = Recipe(
        sources=trainer.SOURCES,
        features=tuple(n for n, own in FEATURES.items() if own.kind in ("counts", "other")),
    )

    def features_of_first_users(rows, number):
        log = read_log(write_log(tmp_path / "log.csv", rows))
        data = build_dataset(log, None, plan_holdout(log, settings))
        periods = [(data.split.training, data.split.validation_period), *data.earlier_periods(2)]
        before, period = periods[number]
        cases = data.ask(period, 1_000)[Question.NEXT_VISIT]
        version = Version(
            tmp_path / "x", recommender.manifest.model_copy(update={"data": data.summary})
        )
        with recounted(data, before, np.zeros(30, bool), version) as tables:
            blend = Blend(recipe, tables, Models(ItemTable(np.zeros((30, 0), np.float32)), None))
            queries = data.queries(cases[cases.users < 20], 10)
            assert all(query.history.times.max() < query.at for query in queries)
            return blend.gather(queries, queries[0].question(tables.by_day))[1], log.times[
                before
            ].max()

    def shifted_after(cut):
        return [
            (
                user,
                f"i{(int(item[1:]) + 1) % 30:02}" if time > cut and user >= "u20" else item,
                time,
            )
            for user, item, time in rows
        ]

    for number in range(3):
        features, cut = features_of_first_users(rows, number)
        assert features.size
        assert np.array_equal(features, features_of_first_users(shifted_after(cut), number)[0])
    assert not np.array_equal(features, features_of_first_users(shifted_after(cut - 10**6), 2)[0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_a_newly_added_item_is_in_the_blends_first_ten(shop, encoder, tmp_path, seed):
    new = ["sleeping-mat-plus", "sleeping-mat-pro"]
    for name, source in (("log.csv", shop.log), ("items.csv", shop.items)):
        pl.read_csv(source).filter(~pl.col("item_id").is_in(new)).write_csv(tmp_path / name)
    settings = {
        "encoder": encoder,
        "isdsrec": {"id_dropout": 5},
        "models": ["isdsrec"],
        "seed": seed,
    }
    train_tiny(tmp_path / "log.csv", tmp_path / "out", tmp_path / "items.csv", **settings)
    refresh(tmp_path / "out", read_items(shop.items), Notes())
    recommender = Recommender.load(tmp_path / "out")
    places = {}
    for model in ("isdsrec", "blend"):
        answer = recommender.recommend(["tent-plus", "sleeping-bag-plus"], 500, model=model)
        places[model] = 1 + [item.item_id for item in answer.items].index(new[0])
    assert places["blend"] <= 10, places


@pytest.mark.parametrize(
    ("seconds", "kept"), [(np.inf, 100), (200, 100), (25, 25), (5, 20), (0, 20)]
)
def test_a_replay_that_is_short_of_time_is_thinned_evenly_down_to_a_floor(seconds, kept):
    done = []  # Each batch takes a second.
    run = Run(None, 0, False, None, Notes(), deadline=seconds, clock=lambda: len(done))
    for batch in paced(np.arange(1_000).reshape(100, 10), 1_000, 200, run):
        done.append(batch[0])
    assert len(done) == kept
    assert np.diff([*done, 1_000]).max(initial=0) <= 50


def test_ranking_stops_before_a_part_that_would_end_late():
    parts = []
    run = Run(None, 0, False, None, Notes(), deadline=100, clock=lambda: sum(parts))
    is_up = time_is_up(run)
    while not is_up(0):
        parts.append(10 + sum(parts) / 2)
    assert parts == [10, 15, 22.5, 33.75]
