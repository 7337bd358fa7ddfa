"""An item that is given another's vectors is, to every model that reads vectors, that item."""

import numpy as np
import pytest

from feeds import Feed
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.embedding.items import Embedded
from segue.live.edits import ItemEdits
from segue.ranking.request import Request

HISTORY = ["tent-plus", "sleeping-bag-plus"]
MODELS = ["isdsrec", "epic", "blend"]


@pytest.fixture
def live(bundle):
    return Recommender.load(bundle)


def put_twin(live, bundle, item_id, of):
    put = live.registry.put_items
    live.live.edit(ItemEdits({}, {"item_id": {item_id: item_id}}))
    [item, twin] = live.catalog.lookup([item_id, of]).reshape(2, 1)
    rows = (table.rows(twin) for table in (put.text, put.vectors, put.directions))
    sids = Bundle(bundle).peek().table("epic/sids")
    put.put(item, Embedded(*rows, sids[twin if item >= len(sids) else item]))
    return item


def scores(answer):
    return {item.item_id: item.score for item in answer.items}


def best(live, model):
    return live.recommend(HISTORY, model=model, exclude_seen=True).items[0].item_id


@pytest.mark.parametrize("model", ["isdsrec", "epic"])
def test_a_new_twin_scores_as_its_original_does(live, bundle, model):
    put_twin(live, bundle, "twin", of := best(live, model))
    found = scores(live.recommend(HISTORY, model=model, exclude_seen=True))
    assert found["twin"] == pytest.approx(found[of], abs=1e-3)


@pytest.mark.parametrize("model", ["isdsrec", "epic"])
def test_a_new_twin_is_read_in_a_history_and_a_cart(live, bundle, model):
    put_twin(live, bundle, "twin", "tent-plus")
    fields = {"model": model, "exclude": ["twin", "tent-plus"], "exclude_seen": True}
    for place in ("history", "cart"):
        asked = [
            {"history": ["cups-pro"], "cart": [own]}
            if place == "cart"
            else {place: ["cups-pro", own]}
            for own in ("twin", "tent-plus")
        ]
        found, expected = (scores(live.recommend(**own, **fields)) for own in asked)
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("has_events", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_a_put_item_is_offered_only_where_the_rules_allow(live, bundle, model, has_events):
    def offered(**fields):
        return "twin" in scores(live.recommend(HISTORY, 500, model=model, explain=True, **fields))

    if has_events:
        Feed(live.live).crowd("cups-pro", 60, live.live.clock + 60)
    item = put_twin(live, bundle, "twin", best(live, "isdsrec"))
    assert offered()
    assert offered(candidates=["twin", "cups-pro"])
    assert not offered(exclude=["twin"])
    assert not offered(candidates=["cups-pro"])
    assert not offered(cart=["twin"])
    live.set_unavailable(["twin"])
    assert not offered()
    live.set_unavailable([])
    assert offered()
    live.registry.put_items.remove(item)
    assert offered()  # It still has its columns, so it fills a list that would be short.


@pytest.mark.parametrize("model", [*MODELS, "popular", "followers"])
def test_a_put_item_with_no_vector_fills_a_short_list_and_no_other(live, model):
    live.live.edit(ItemEdits({}, {"item_id": {"bare": "bare"}}))
    fields = {"model": model, "explain": True}
    assert "bare" not in scores(live.recommend(HISTORY, **fields))
    assert [*scores(live.recommend(HISTORY, candidates=["bare"], **fields))] == ["bare"]
    both = live.recommend(HISTORY, candidates=["bare", "cups-pro"], **fields)
    assert [*scores(both)] == ["cups-pro", "bare"]
    fields["boost"] = [{"factor": 2, "items": ["cups-pro"]}]
    both = live.recommend(HISTORY, candidates=["bare", "cups-pro"], **fields)
    assert [*scores(both)] == ["cups-pro", "bare"]


def test_similar_finds_a_put_item_and_a_retitled_one_until_they_are_removed(live, bundle):
    before = scores(live.similar("tent-plus"))
    items = [put_twin(live, bundle, own, "tent-plus") for own in ("twin", "guitar-pro")]
    found = scores(live.similar("tent-plus", 2))
    assert found == pytest.approx({"twin": 1, "guitar-pro": 1}, abs=1e-3)
    live.registry.put_items.remove(np.concatenate(items))
    assert scores(live.similar("tent-plus")) == before


def test_the_models_that_only_count_pass_over_a_put_item(live, bundle):
    put_twin(live, bundle, "twin", "tent-plus")
    for model in ("popular", "followers", "repeats", "together"):
        found = live.recommend([*HISTORY, "twin"], model=model, exclude=["twin"])
        assert scores(found) == scores(live.recommend(HISTORY, model=model))


def test_a_request_whose_only_item_is_dropped_while_it_waits_gets_the_popular_ones(live, bundle):
    item = put_twin(live, bundle, "twin", "tent-plus")
    job = live.resolver.job_of_request(live.plan(Request(history=HISTORY, model="isdsrec")))
    job.query.history = job.query.history.take(slice(1))._replace(items=item)
    live.registry.put_items.remove(item)
    popular = live.recommend(HISTORY, model="popular")
    assert scores(live.run([job])[0]) == scores(popular)
