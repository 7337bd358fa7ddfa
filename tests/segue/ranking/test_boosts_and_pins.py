from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feeds import Feed
from segue import Recommender
from segue.live.catalog import LiveCatalog
from segue.live.edits import ItemEdits, Kind
from segue.ranking.filters import Filters
from segue.ranking.promotions import Boost
from segue.ranking.steering.boosts import MOST_SEARCHES, Boosts
from segue.ranking.steering.factors import Factors
from segue.scorers.counting import Neighbours, because
from segue.search.query import EVERYTHING, Query, Ranked

HISTORY = ["tent-plus", "camera-pro"]
FACTORS = st.sampled_from([1e-12, 1e-3, 0.5, 1, 1.5, 4, 50, 1e4, 1e12])
FILTERS = st.sampled_from(
    [{"colour": "red"}, {"category": ["Pets", "Camping"]}, {"price": {"gt": 50}}, {}]
)


def ids(answer):
    return [item.item_id for item in answer.items]


def draw_boosts(data, recommender, most):
    items = st.lists(st.sampled_from(recommender.catalog.ids), max_size=9)
    boost = st.fixed_dictionaries({"items": items, "factor": FACTORS})
    boost |= st.fixed_dictionaries({"filter": FILTERS, "factor": FACTORS})
    boost |= st.fixed_dictionaries({"column": st.just("price"), "power": st.floats(-3, 3)})
    return data.draw(st.lists(boost, min_size=1, max_size=most))


@pytest.fixture(scope="module")
def askers(recommender):
    """A function that asks each model and mode, and one that asks for similar items."""
    by_name = {
        str(key): lambda k=10, key=key, **fields: recommender.recommend(
            HISTORY, k, **key._asdict(), **fields
        )
        for key in recommender.registry.model_keys
    }
    return by_name | {"similar": lambda k=10, **f: recommender.similar("tent-plus", k, **f)}


@settings(max_examples=60)
@given(data=st.data())
def test_isdsrecs_boosted_list_equals_a_scan_of_every_item(recommender, askers, data):
    ask, boosts = askers["isdsrec:one_pass"], draw_boosts(data, recommender, 6)
    k = data.draw(st.sampled_from([1, 10, 80]))
    scores = {item.item_id: item.score for item in ask(500).items}
    for boost in boosts:
        if "column" in boost:
            for item in ask(500, include=["price"]).items:
                scores[item.item_id] += boost["power"] * np.log(item.attributes["price"])
            continue
        for item in set(
            boost["items"] if "items" in boost else ids(ask(500, filter=boost["filter"]))
        ):
            if item in scores:
                scores[item] += np.log(boost["factor"])
    answer = ask(k, boost=boosts)
    best = sorted(scores.values(), reverse=True)[:k]
    assert [scores[item] for item in ids(answer)] == pytest.approx(best, abs=1e-3)
    assert [item.score for item in answer.items] == pytest.approx(best, abs=1e-3)


@settings(max_examples=80)
@given(data=st.data())
def test_a_larger_factor_never_lowers_an_item(recommender, askers, data):
    ask = askers[data.draw(st.sampled_from(sorted(askers)))]
    others = draw_boosts(data, recommender, 1)
    item = data.draw(st.sampled_from(recommender.catalog.ids))
    positions = []
    for factor in (1e-6, 0.5, 1.01, 3, 1e3, 1e9):
        listed = ids(ask(20, boost=[*others, {"items": [item], "factor": factor}]))
        assert len(set(listed)) == 20
        positions.append([*listed, item].index(item))
    assert positions == sorted(positions, reverse=True)


def test_with_any_model_a_factor_lifts_the_last_item_buries_the_first_or_does_nothing(askers):
    for ask in askers.values():
        everything = ids(ask(500))
        assert ask(boost=[{"filter": {"colour": "red"}, "factor": 1}]) == ask()
        assert ids(ask(boost=[{"items": everything[-1:], "factor": 1e200}]))[0] == everything[-1]
        buried = ids(ask(500, boost=[{"items": everything[:1], "factor": 1e-200}]))
        assert (buried[-1], len(buried)) == (everything[0], len(everything))


def test_a_factor_multiplies_a_count(askers):
    first, *_, last = askers["popular"]().items
    for factor, leader in ((0.99, first), (1.01, last)):
        boost = [{"items": [last.item_id], "factor": factor * first.score / last.score}]
        assert ids(askers["popular"](boost=boost))[0] == leader.item_id


def test_pins_take_their_positions_and_the_rest_keep_their_order(askers):
    for ask in askers.values():
        plain = ids(ask())
        stranger = next(item for item in ids(ask(500))[::-1])
        pins = [{"item_id": stranger, "position": 1}, {"item_id": plain[0], "position": 4}]
        assert ids(ask(pin=pins)) == [stranger, *plain[1:3], plain[0], *plain[3:9]]


@pytest.mark.parametrize(
    "rule",
    [
        {"exclude": ["lead-pro"]},
        {"cart": ["lead-pro"]},
        {"filter": {"category": "Camping"}},
        {"candidates": ["cups-pro", "collar-pro"]},
        {"only_seen": True},
    ],
)
def test_a_pin_or_a_boost_never_beats_an_exclusion(askers, rule):
    ask = askers["blend"]
    steering = {"pin": [{"item_id": "lead-pro", "position": 1}]}
    steering["boost"] = [{"items": ["lead-pro"], "factor": 1e30}]
    assert ids(ask(**steering))[0] == "lead-pro"
    assert ids(ask(**steering, **rule)) == ids(ask(**rule)) != []


def test_pins_count_toward_max_per(askers):
    pins = [{"item_id": "lantern-pro", "position": 3}, {"item_id": "cook-set-pro", "position": 5}]
    answer = askers["blend"](pin=pins, max_per={"category": 1}, include=["category"])
    assert [n for n, i in enumerate(answer.items, 1) if i.attributes["category"] == "Camping"] == [
        3
    ]
    assert ids(answer)[2] == "lantern-pro"


def test_explain_says_which_rule_moved_an_item(askers, recommender):
    ask = askers["isdsrec:one_pass"]
    plain = ids(ask(500))
    answer = ask(
        5,
        explain=True,
        boost=[{"items": [plain[20]], "factor": 1e9}],
        pin=[{"item_id": plain[-1], "position": 2}],
    )
    assert answer.explanation["rules"] == [
        {"item_id": plain[20], "from": 21, "to": 1, "rule": "boost", "factor": 1e9},
        {"item_id": plain[-1], "from": None, "to": 2, "rule": "pin"},
    ]
    capped = ask(5, explain=True, max_per={"category": 1})
    dropped = [item for item in plain[:5] if item not in ids(capped)]
    assert [(m["item_id"], m["rule"]) for m in capped.explanation["rules"]] == [
        (item, "max_per") for item in dropped
    ]
    assert dropped


def test_candidates_that_the_catalog_lacks_are_listed(askers):
    for ask in askers.values():
        answer = ask(candidates=["gone", "cups-pro", "gone", 7])
        assert (ids(answer), answer.unknown_candidates) == (["cups-pro"], ["gone", "7"])


@pytest.mark.parametrize("spread", [0.3, 1, 3, 30])
def test_a_factor_for_each_of_many_items_takes_few_searches_to_equal_a_scan(spread):
    rng, asked = np.random.default_rng(0), []
    scores, logs = rng.normal(0, 2, 50_000), rng.normal(0, spread, 50_000)

    def search(query):
        asked.append(query.k)
        items = query.allowed.as_mask(len(scores)).nonzero()[0]
        return Ranked.best(items, scores[items], query.k)

    found = Boosts(logs, logs.max()).search(search, Query(None, 10, EVERYTHING))
    assert found.items.tolist() == (-scores - logs).argsort()[:10].tolist()
    assert len(asked) <= MOST_SEARCHES


@pytest.mark.parametrize("power", [1, -2])
def test_a_missing_value_counts_as_the_median_and_one_that_earns_nothing_goes_last(power):
    margins = [2.0, 4.0, 50.0, None, float("nan"), 0.0, -3.0]
    catalog = LiveCatalog(pl.DataFrame({"item_id": [*"abcdefg"], "margin": margins}), room=4)
    boosts, _ = Factors(catalog, Filters(catalog)).of([Boost(column="margin", power=power)], 0)
    factors = np.exp(boosts.logs.astype(float))
    assert factors[[0, 1, 2, 3, 4, 8]] == pytest.approx(np.array([2.0, 4, 50, 4, 4, 4]) ** power)
    assert factors[5] == factors[6] < 1e-30 * factors[:3].min()


@pytest.mark.parametrize(
    ("at", "first"),
    [
        ("2026-02-28T23:59:59Z", None),
        ("2026-03-01", "lead-pro"),
        ("2026-03-07T23:59:59Z", "lead-pro"),
        ("2026-03-08", "cups-pro"),
        (None, "cups-pro"),
    ],
)
def test_a_boost_or_a_pin_applies_from_its_start_until_just_before_its_end(askers, at, first):
    sale = {"from": date(2026, 3, 1), "until": "2026-03-08T01:00+01:00"}
    later = {"from": 1_772_928_000_000, "until": "2199-01-01"}
    periods, ask = {"lead-pro": sale, "cups-pro": later}, askers["popular"]
    pins = [{"item_id": item, "position": 1, **periods[item]} for item in periods]
    boosts = [{"items": [item], "factor": 1e9, **periods[item]} for item in periods]
    expected = [first or ids(ask(1, at=at))[0]]
    assert ids(ask(1, at=at, pin=pins)) == ids(ask(1, at=at, boost=boosts)) == expected


@pytest.mark.parametrize(
    ("fields", "rule", "message"),
    [
        ({"filter": {"colour": "rde", "price": {"gt": 1}}}, "filter", '{"colour":{"in":["rde"]}}.'),
        ({"filter": {"item_id": "cups-pro", "category": "Pets"}}, "filter", "}} and {"),
        ({"boost": [{"filter": {"brand": "Nobody"}, "factor": 2}]}, "boost", "Nobody"),
        ({"boost": [{"items": ["gone"], "factor": 2}]}, "boost", 'none of ["gone"] is known'),
        ({"pin": [{"item_id": "gone", "position": 1}]}, "pin", "not in the catalog"),
        ({"pin": [{"item_id": "cups-pro", "position": 11}]}, "pin", "as k is 10"),
        ({"pin": [{"item_id": "cups-pro", "position": n} for n in (1, 2)]}, "pin", "2 is pinned"),
        ({"pin": [{"item_id": "cups-pro", "position": 1}], "cart": ["cups-pro"]}, "pin", "cart"),
        ({"pin": [{"item_id": "cups-pro", "position": 1}], "candidates": []}, "pin", "ruled out"),
        (
            {
                "pin": [{"item_id": f"cups-{n}", "position": len(n)} for n in ("pro", "plus")],
                "max_per": {"category": 1},
            },
            "pin",
            '"cups-plus" at position 4 is over a limit of max_per',
        ),
    ],
)
def test_explain_names_what_did_nothing(askers, fields, rule, message):
    for name in ("blend", "similar"):
        [mistake] = askers[name](explain=True, **fields).explanation["mistakes"]
        assert mistake["rule"] == rule
        assert message in mistake["message"]


def test_what_works_or_is_outside_its_period_is_no_mistake(askers):
    pins = [{"item_id": "cups-pro", "position": 1}]
    pins.append({"item_id": "gone", "position": 2, "until": "2020-01-01"})
    answer = askers["blend"](explain=True, pin=pins, boost=[{"column": "price"}])
    assert "mistakes" not in answer.explanation


def test_a_column_boost_and_max_per_follow_edits(bundle):
    recommender = Recommender.load(bundle)
    fields = {"model": "trending", "boost": [{"column": "price", "power": 10}]}
    fields |= {"max_per": {"price": 1, "category": 1}, "include": ["category"]}
    assert ids(recommender.recommend(**fields))[0].split("-")[0] in ("road", "camera")
    kinds = {"item_id": Kind.TEXT, "price": Kind.NUMBER, "category": Kind.TEXT}
    prices = {"cups-pro": 1e9, "lead-pro": 1e8, "kazoo": 1e7}
    categories = {"lead-pro": "Coffee", "kazoo": "Toys"}
    cells = {"item_id": {"kazoo": "kazoo"}, "price": prices, "category": categories}
    recommender.live.edit(ItemEdits(kinds, cells))
    answer = recommender.recommend(k=20, **fields)
    assert ids(answer)[:2] == ["cups-pro", "kazoo"]
    assert len({item.attributes["category"] for item in answer.items}) == len(answer.items) == 11
    recommender.live.edit(ItemEdits(), are_all=True)
    assert recommender.recommend(**fields) == Recommender.load(bundle).recommend(**fields)


@pytest.mark.parametrize("model", ["isdsrec", "blend"])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_strong_boost_takes_one_search_and_moves_no_other_item(
    bundle, monkeypatch, model, is_live
):
    recommender, calls = Recommender.load(bundle), []
    if is_live:
        Feed(recommender.live).crowd("cups-pro", 60, recommender.live.clock + 60)
    scorer = recommender.registry.scorers[key := recommender.registry.choose(model)]
    plain, last = ids(recommender.recommend(HISTORY, model=model)), "chew-toy-basic"

    def rank(queries):
        calls.append(len(queries))
        return scorer.rank(queries)

    monkeypatch.setitem(recommender.registry.scorers, key, SimpleNamespace(rank=rank))
    boost = [{"items": [last], "factor": 1e12}]
    answer = recommender.recommend(HISTORY, model=model, boost=boost)
    assert (ids(answer), calls) == ([last, *plain[:9]], [1])
    why = recommender.recommend(HISTORY, model=model, boost=boost, explain=True).explanation
    assert [(move["item_id"], move["rule"]) for move in why["rules"]] == [(last, "boost")]
    if model == "blend":
        assert [entry["item_id"] for entry in why["items"]] == ids(answer)


def test_a_boost_lifts_an_item_that_only_a_few_old_events_have_named(bundle):
    recommender = Recommender.load(bundle)
    feed, now = Feed(recommender.live), recommender.live.clock + 60
    for number in range(150):
        feed.crowd(f"new-{number}", 3 if number == 140 else 4, now)
    boost = [{"items": ["new-140"], "factor": 1e12}]
    assert "new-140" not in ids(recommender.recommend(HISTORY, model="blend"))
    assert ids(recommender.recommend(HISTORY, model="blend", boost=boost))[0] == "new-140"


def test_a_reason_claims_no_more_occasions_than_its_count_proves(bundle):
    table = Neighbours(np.array([0, 3]), np.array([7, 8, 9]), np.array([[0.2], [1.7], [4.0]]))
    voters = table.voters(np.array([0]), np.array([10.0]))
    assert [because(item, voters)["because"]["times"] for item in (7, 8, 9)] == [1, 1, 4]
    recommender = Recommender.load(bundle)
    feed, now = Feed(recommender.live), recommender.live.clock + 60
    feed.crowd("cups-pro", 6, now, before="tuner-pro")
    feed.crowd("lead-pro", 1, now, before="tuner-pro")
    fields = {"model": "followers", "mode": "live", "explain": True}
    entries = recommender.recommend(["tuner-pro"], 50, **fields).explanation["items"]
    times = {own["item_id"]: own["because"]["times"] for own in entries if "because" in own}
    assert (times["cups-pro"], times["lead-pro"]) == (6, 1)
