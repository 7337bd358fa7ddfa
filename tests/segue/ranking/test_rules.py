from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segue import Recommender
from segue.live.catalog import LiveCatalog
from segue.ranking.filters import Filters
from segue.ranking.request import Request
from segue.ranking.steering.quotas import HEADROOM, Quotas, fill, take_in_order
from segue.scorers.popular import PopularScorer
from segue.search.query import NO_ITEMS, Allowed, Query

CATALOG = LiveCatalog(
    pl.DataFrame(
        {
            "item_id": ["a", "b", "c", "d"],
            "genres": [["comedy", "drama"], ["drama"], None, ["war", "comedy"]],
            "price": [5.0, 20.0, None, 21.0],
            "code": ["7", "007", "x", None],
            "new": [True, False, None, True],
        }
    )
)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"genres": "comedy"}, "ad"),
        ({"genres": ["war", "drama"]}, "abd"),
        ({"genres": {"not_in": ["comedy"]}}, "bc"),
        ({"genres": {"in": ["drama"], "not_in": ["comedy"]}}, "b"),
        ({"genres": []}, ""),
        ({"price": {"lte": 20}}, "ab"),
        ({"price": {"gt": 5, "lt": 21}}, "b"),
        ({"price": [5, 21.0]}, "ad"),
        ({"price": {}}, "abcd"),
        ({"code": 7}, "a"),
        ({"code": {"not_in": ["x"]}}, "abd"),
        ({"new": True, "price": {"gte": 6}}, "d"),
    ],
)
def test_filter_keeps_the_items_worked_out_by_hand(conditions, expected):
    masks = Filters(CATALOG).masks(Request(filter=conditions).filter)
    assert "".join(CATALOG.frame["item_id"].filter(np.all(masks, axis=0)[:4])) == expected


def test_a_filter_is_built_once():
    filters, conditions = Filters(CATALOG), Request(filter={"genres": "war"}).filter
    assert filters.masks(conditions)[0] is filters.masks(conditions)[0]


def test_max_per_counts_each_member_of_a_list_and_spares_items_with_no_value():
    assert Quotas(CATALOG).room({"genres": 1}).take(np.arange(4), 4).tolist() == [0, 2]


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 150))
def test_max_per_on_several_columns_equals_taking_items_one_by_one(seed, limit, k):
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(size, size=900) for name, size in (("a", 40), ("b", 300))}
    columns["a"][:700] = 0  # The best items share a value, so the first search is not enough.
    quotas = Quotas(LiveCatalog(pl.DataFrame({"item_id": list(map(str, range(900))), **columns})))
    scorer = PopularScorer(np.arange(900, 0, -1, dtype=np.float32))
    query = Query(None, k, Allowed(NO_ITEMS))

    def search(query):
        return scorer.rank([query])[0]

    room = quotas.room(dict.fromkeys(columns, limit))
    taken = fill(query, HEADROOM * k, search, room, take_in_order)
    used, expected = Counter(), []
    for item in range(900):
        own = [(name, values[item]) for name, values in columns.items()]
        if all(used[value] < limit for value in own):
            used.update(own)
            expected.append(item)
    assert taken.items.tolist() == expected[:k]


@pytest.fixture(scope="module")
def own_recommender(bundle):
    return Recommender.load(bundle)


@settings(max_examples=150)
@given(data=st.data())
def test_any_mix_of_rules_is_obeyed_and_k_come_back_if_k_qualify(own_recommender, shop, data):
    items = {row["item_id"]: row for row in pl.read_csv(shop.items).iter_rows(named=True)}
    some = st.lists(st.sampled_from([*items, "unknown"]), max_size=60)
    model, mode = data.draw(st.sampled_from(own_recommender.registry.model_keys))
    bought, viewed, sold_out, exclude = (data.draw(some) for _ in range(4))
    candidates = data.draw(st.none() | some)
    dearest = data.draw(st.sampled_from([8, 30, 10_000]))
    colours = data.draw(st.lists(st.sampled_from(["red", "blue", "grey"]), max_size=2))
    limit = data.draw(st.none() | st.integers(1, 3))
    k = data.draw(st.integers(1, 40))
    factors = st.sampled_from([1e-9, 0.5, 1, 3, 1e9])
    boosts = data.draw(st.lists(st.fixed_dictionaries({"items": some, "factor": factors})))
    pins = data.draw(st.dictionaries(st.integers(1, 45), st.sampled_from([*items, "unknown"])))
    cart = data.draw(some)[:3]

    own_recommender.set_unavailable(sold_out)
    answer = own_recommender.recommend(
        [{"item_id": item, "event_type": "Purchase"} for item in bought] + viewed,
        k,
        model=model,
        mode=mode,
        exclude=exclude,
        candidates=candidates,
        exclude_seen=["purchase"],
        filter={"price": {"lte": dearest}, "colour": {"not_in": colours}},
        max_per={"category": limit} if limit else None,
        include=["category"],
        boost=boosts[:16],
        pin=[{"position": position, "item_id": item} for position, item in pins.items()],
        cart=cart,
    )

    qualify = {
        name
        for name, item in items.items()
        if name not in {*bought, *sold_out, *exclude, *cart}
        and (candidates is None or name in candidates)
        and item["price"] <= dearest
        and item["colour"] not in colours
    }
    room = sum(min(n, limit or n) for n in Counter(items[i]["category"] for i in qualify).values())
    returned = [item.item_id for item in answer.items]
    scores = [item.score for item in answer.items]
    assert set(returned) <= qualify
    assert len(set(returned)) == len(returned) == min(k, room)
    assert scores == sorted(scores, reverse=True)
    categories = Counter(item.attributes["category"] for item in answer.items)
    assert categories == Counter(items[name]["category"] for name in returned)
    assert max(categories.values(), default=0) <= (limit or k)


def test_similar_items_come_from_the_same_department_and_leave_the_item_out(recommender):
    answer = recommender.similar("tent-plus", 3, include=["category"])
    assert "tent-plus" not in [item.item_id for item in answer.items]
    assert answer.items[0].attributes["category"] == "Camping"


def test_search_needs_every_word_in_any_case_and_order(recommender):
    assert [row["item_id"] for row in recommender.search("TENT plus", 5)] == ["tent-plus"]
    assert len(recommender.search("tent", 3)) == 3
    assert recommender.search(".*", 5) == []


def test_a_dislike_is_never_returned_and_neither_it_nor_an_impression_counts_as_liked(recommender):
    liked = [{"item_id": "tent-plus", "timestamp": 10**9}]
    first = recommender.recommend(liked).items[0].item_id
    others = [
        {"item_id": first, "event_type": "Dislike"},
        {"item_id": "camera-pro", "event_type": "impression", "timestamp": 10**9 + 5},
    ]
    for key in recommender.registry.model_keys:
        fields = key._asdict() | {"exclude_seen": False}
        assert recommender.recommend(liked + others, **fields) == recommender.recommend(
            liked, exclude=[first], **fields
        )
