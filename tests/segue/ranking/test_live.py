"""What live events do to answers."""

import numpy as np
import polars as pl
import pytest

from feeds import Feed
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.live.overlap import Overlap

HISTORY = ["tent-plus", "sleeping-bag-plus"]


@pytest.fixture
def live(bundle):
    return Recommender.load(bundle)


@pytest.fixture
def feed(live):
    return Feed(live.live, now=np.inf)


@pytest.fixture
def now(live):
    return live.live.clock + 60


def ids(answer):
    return [item.item_id for item in answer.items]


def least_popular(recommender):
    return ids(recommender.recommend([], 500))[-1]


def test_with_no_live_event_the_blend_is_the_bundles_own(recommender):
    job = recommender.resolver.job_of_request(recommender.plan(_request(model="blend")))
    [own] = recommender.registry.of_bundle["blend"].rank([job.query])
    [served] = recommender.rank_jobs([job])
    assert (served.items.tolist(), served.scores.tolist()) == (
        own.items.tolist(),
        own.scores.tolist(),
    )


def _request(**fields):
    from segue.ranking.request import Request

    return Request.model_validate({"history": HISTORY} | fields)


@pytest.mark.parametrize("silence", [0, 400 * 86_400])
@pytest.mark.parametrize("item", ["launch", None])
def test_a_rush_reaches_trending_strangers_and_the_blend(live, feed, now, item, silence):
    item = item or least_popular(live)
    feed.crowd(item, 60, now + silence)
    assert ids(live.recommend([], model="trending"))[0] == item
    stranger = live.recommend([])
    assert (item in ids(stranger)[:3], stranger.source, stranger.model) == (
        True,
        "popular",
        "popular",
    )
    answer = live.recommend(HISTORY, model="blend", explain=True)
    assert item in ids(answer)[:5]
    assert "trending" in answer.explanation["items"][ids(answer).index(item)]["sources"]
    assert item not in ids(live.recommend(HISTORY, model="blend", at=now - 30 * 86_400))


def test_one_user_changes_next_to_nothing(live, feed, now):
    asked = [{"model": "trending"}, {}, {"history": HISTORY, "model": "blend"}]
    before, item = [ids(live.recommend(**own)) for own in asked], least_popular(live)
    feed.send([("keen", item, now + 400 * 86_400 + 1_900 * n) for n in range(300)])
    for fields, old in zip(asked, before, strict=True):
        new = ids(live.recommend(**fields))
        assert item not in new[:3]
        assert len(set(new[:5]) & set(old)) >= 4


def test_a_new_item_is_understood_at_once_and_offered_from_its_third_user(live, feed, now):
    feed.crowd("cups-pro", 2, now, before="launch")
    answer = live.recommend(["launch"], model="followers", mode="live")
    assert (answer.unknown_items, ids(answer)[0], answer.source) == ([], "cups-pro", "model")
    for fields in ({"model": "trending"}, {"model": "blend", "history": HISTORY}):
        assert "launch" not in ids(live.recommend(k=500, **fields))
        assert live.recommend(candidates=["launch"], **fields).unknown_candidates == ["launch"]
    feed.crowd("launch", 1, now)
    for fields in ({"model": "trending"}, {"model": "blend", "history": HISTORY}):
        assert "launch" in ids(live.recommend(k=500, **fields))
        assert ids(live.recommend(candidates=["launch"], **fields)) == ["launch"]


def test_every_model_answers_a_history_and_rules_that_name_new_items(live, feed, now):
    feed.crowd("launch", 60, now)
    feed.crowd("other", 60, now, before="launch")
    rules = {"exclude": ["other"], "max_per": {"brand": 2}, "include": ["title", "item_id"]}
    rules |= {"boost": [{"factor": 50, "items": ["launch", "cups-pro"]}], "explain": True}
    for model, mode in live.registry.model_keys:
        for asked in (
            {"history": ["launch"]},
            {"history": ["launch", *HISTORY]},
            {"cart": ["launch"]},
        ):
            found = ids(live.recommend(model=model, mode=mode, exclude_seen=True, **asked, **rules))
            assert len(set(found) - {"launch", "other"}) == 10
    assert ids(live.similar("launch", 1)) == ["other"]
    assert live.similar("other").source == "popular"
    assert len(live.similar("tent-plus", exclude=["launch"]).items) == 10


def test_a_new_item_has_no_columns_and_obeys_the_other_rules(live, feed, now):
    def trending(**fields):
        return live.recommend(model="trending", **fields)

    live.set_unavailable(["recalled"])
    for item in ("launch", "recalled"):
        feed.crowd(item, 60, now)
    first = trending(include=["title"], max_per={"brand": 1}).items[0]
    assert (first.item_id, first.attributes) == ("launch", {"title": None})
    assert "recalled" not in ids(trending(k=500, pin=[{"item_id": "recalled", "position": 1}]))
    assert "launch" not in ids(trending(filter={"brand": {"not_in": ["none"]}}))
    assert "launch" not in ids(trending(boost=[{"factor": 1e-6, "items": ["launch"]}]))
    assert ids(live.recommend(HISTORY, pin=[{"item_id": "launch", "position": 2}]))[1] == "launch"
    live.set_unavailable(pl.Series(["launch"]))
    assert ids(trending())[0] == "recalled"
    assert "launch" not in ids(live.recommend(HISTORY, 500))


def test_a_visit_of_only_new_items_is_still_under_way(live, feed, now):
    feed.crowd("launch", 60, now)
    earlier = {"item_id": "tent-plus", "timestamp": now - 9 * 86_400}
    history = [earlier, {"item_id": "launch", "timestamp": now}]
    with_at, without = (live.recommend(history, model="blend", at=at) for at in (now, None))
    assert with_at.items == without.items


def test_a_live_answer_does_not_depend_on_its_batch(live, feed, now):
    feed.crowd("launch", 60, now, before="tent-plus")
    histories = [HISTORY, [], ["launch"], ["camera-pro"], ["launch", "guitar-pro"]]
    for model in ("blend", "trending"):
        together = live.recommend_batch(histories, model=model)
        assert list(map(ids, together)) == [
            ids(live.recommend(own, model=model)) for own in histories
        ]


def test_the_feed_counts_only_what_the_log_lacks(bundle, live, feed, now):
    version = Bundle(bundle).open()
    key = int(version.table("live/newest")[-5])
    time, item = key >> 30, live.catalog.ids[key % 2**30]
    times_in_log = np.count_nonzero(version.table("live/newest") == key)
    overlap = Overlap(version, live.catalog)
    for user in range(times_in_log):
        assert not overlap.uncounted(feed.records([(user, item, time)])).any()
    events = [("a", item, time), ("b", "launch", time), ("c", item, now + 9e5), ("d", item, 1e9)]
    assert overlap.uncounted(feed.records(events)).tolist() == [True, True, True, False]
