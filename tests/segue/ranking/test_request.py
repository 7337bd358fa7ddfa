import json
import time
from datetime import date, datetime

import numpy as np
import pandas
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from segue.errors import RequestError, describe
from segue.ranking.entries import Entry
from segue.ranking.request import Request

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z


@pytest.mark.parametrize(
    "spelling",
    [
        NOON,
        NOON * 1000,
        float(NOON),
        str(NOON),
        "2026-03-01T12:00:00Z",
        "2026-03-01 12:00:00",
        "2026-03-01T07:00:00-05:00",
        "2026-03-01t12:00:00z",
        "202603011200",
        "20260301120000",
        20260301120000,
        np.int64(NOON),
        datetime(2026, 3, 1, 12),
    ],
)
def test_every_spelling_of_a_time_is_the_same_instant(spelling):
    [event] = Request(history=[{"item_id": "a", "timestamp": spelling}]).history
    assert event["timestamp"] == NOON


@pytest.mark.parametrize("day", ["20260301", 20260301, "2026-03-01", date(2026, 3, 1)])
def test_a_date_in_digits_is_that_day_and_not_a_second_of_1970(day):
    assert Request(at=day).at == NOON - 12 * 3_600
    assert Request(history=[{"item_id": "a", "timestamp": day}]).history[0]["timestamp"] == (
        NOON - 12 * 3_600
    )


class PlainHistory(BaseModel):
    history: list[Entry]


IDS = st.sampled_from(["A", " a ", "", 7, True, None, 1.5])
TIMES = [NOON, NOON + 0.5, NOON * 1_000, 20260301, "2026-03-01", None, "x", time.time() + 9, 9e9]
OPTIONAL = {
    "timestamp": st.sampled_from(TIMES),
    "event_type": st.sampled_from(["view", "Add To Cart", "", None, 3]),
}


@given(st.lists(st.fixed_dictionaries({"item_id": IDS}, optional=OPTIONAL) | IDS, max_size=3))
def test_the_quick_ways_to_read_a_history_give_the_plain_ways_events_and_faults(history):
    def read(model):
        try:
            return model.model_validate_json(json.dumps({"history": history})).history
        except ValidationError as error:
            return describe(error)

    assert read(Request) == read(PlainHistory)


def test_event_types_have_one_spelling():
    history = [{"item_id": "a", "event_type": name} for name in ("view", " View ", "view\n")]
    assert [event["event_type"] for event in Request(history=history).history] == ["view"] * 3


@pytest.mark.parametrize("frame", [pl.DataFrame, pandas.DataFrame])
def test_a_data_frame_is_read_by_its_rows(frame):
    columns = {
        "user_id": ["u", "u"],
        "item_id": [7, 8],
        "timestamp": [datetime(2026, 3, 1, 12), None],
        "event_type": [None, "View"],
    }
    assert Request(history=frame(columns)).history == [
        {"item_id": "7", "timestamp": NOON},
        {"item_id": "8", "event_type": "view"},
    ]
    with pytest.raises(ValueError, match="have a column item_id"):
        Request(history=frame({"sku": ["a"]}))
    with pytest.raises(ValueError, match="several users"):
        Request(history=frame(columns | {"user_id": ["u", "v"]}))


def test_an_integer_id_means_its_digits():
    assert Request(history=[42, {"item_id": 7}]).history == [{"item_id": "42"}, {"item_id": "7"}]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"history": "tent-plus"}, "history"),
        ({"history": [1.5]}, "history.0.item_id"),
        ({"history": [True]}, "history.0.item_id"),
        ({"history": [""]}, "history.0.item_id"),
        ({"history": ["x" * 257]}, "history.0.item_id"),
        ({"history": ["x"] * 5001}, "history"),
        ({"history": [{"item_id": "a", "timestamp": "yesterday"}]}, "history.0.timestamp"),
        ({"history": [{"item_id": "a", "timestamp": float("nan")}]}, "history.0.timestamp"),
        ({"history": [{"item_id": "a", "timestamp": 10**400}]}, "history.0.timestamp"),
        ({"history": [{"item_id": "a", "timestamp": "2999-01-01"}]}, "future"),
        ({"history": [{"item_id": "a", "when": 1}]}, "history.0.when: unknown field"),
        ({"k": 0}, "k"),
        ({"k": 501}, "k"),
        ({"kk": 5}, "kk: unknown field"),
        (
            {"model": "sasrec"},
            "It has: popular, followers, repeats, together, trending, isdsrec, epic",
        ),
        ({"model": "epic", "mode": "clean"}, "It has: inline, post_hoc, backbone"),
        ({"filter": {"size": 1}}, "no column 'size'"),
        ({"filter": {"price": "cheap"}}, "filter.price"),
        ({"filter": {"price": {"lte": "20"}}}, "filter.price.lte"),
        ({"filter": {"brand": {"lte": 20}}}, "filter.brand.lte"),
        ({"filter": {"brand": [["x"]]}}, "filter.brand"),
        ({"max_per": {"size": 1}}, "max_per"),
        ({"include": ["size"]}, "include"),
        ({"at": "soon"}, "^at: must be"),
        ({"cart": ["x"] * 201}, "^cart: "),
        ({"only_seen": "yes"}, "^only_seen"),
        ({"slot": "home"}, "^slot: there is no slot 'home'"),
        *(
            ({"boost": [{"items": ["x"], "factor": factor}]}, "^boost.0.factor")
            for factor in (0, -1, float("inf"), float("nan"), "2", True)
        ),
        ({"boost": [{"factor": 2}]}, "^boost.0: give either"),
        ({"boost": [{"filter": {"size": 1}, "factor": 1}]}, "^boost.0.filter: .* no column"),
        ({"boost": [{"items": [], "factor": 2}] * 17}, "^boost: .* at most 16"),
        ({"pin": [{"item_id": item, "position": 2} for item in "ab"]}, "^pin: .* position 2"),
        ({"boost": [{"items": ["x"]}]}, "^boost.0: .* need a `factor`"),
        ({"boost": [{"column": "price", "factor": 2}]}, "^boost.0: `column` takes a `power`"),
        ({"boost": [{"column": "price", "power": 11}]}, "^boost.0.power"),
        ({"boost": [{"column": "margin"}]}, "^boost.0.column: .* no column 'margin'"),
        ({"boost": [{"column": "brand"}]}, "^boost.0.column: .* does not hold numbers"),
        ({"boost": [{"column": "price", "from": "soon"}]}, "^boost.0.from: must be"),
        ({"boost": [{"column": "price", "from": NOON, "until": NOON}]}, "must be after `from`"),
        ({"diversity": 1.5}, "^diversity"),
        ({"candidate_weight": 0.5}, "^candidate_weight: needs `candidates`"),
        ({"candidate_weight": 1, "candidates": [*range(1_001)]}, "^candidates: .* at most 1,000"),
        ({"cursor": ""}, "^cursor: must be true"),
        ({"cursor": 1}, "^cursor: must be true"),
        ({"cursor": "é"}, "^cursor: is damaged"),
        ({"cursor": "A" * 7_001}, "^cursor: is over 7,000 characters"),
        ({"pin": [{"item_id": "a", "position": 0}]}, "^pin.0.position"),
        ({"pin": [{"item_id": "a", "position": n} for n in range(1, 52)]}, "^pin: .* at most 50"),
    ],
)
def test_a_bad_request_names_its_fault(recommender, fields, named):
    with pytest.raises(RequestError, match=named):
        recommender.recommend(**fields)


def _ids(answer):
    return [item.item_id for item in answer.items]


@pytest.mark.parametrize("undated", ["never-heard-of", "camera-pro"])
def test_an_entry_with_no_time_leaves_the_others_theirs(recommender, undated):
    first, last = (
        {"item_id": item, "timestamp": 1_750_000_000 + 86_400 * day}
        for item, day in (("guitar-pro", 0), ("tent-plus", 40))
    )
    dated = first | {"item_id": undated}
    fields = {"model": "isdsrec", "explain": True}
    expected = recommender.recommend([first, dated, last], **fields)
    assert (
        recommender.recommend([last, first, undated], at=None, **fields).explanation["history"][0][
            "item_id"
        ]
        == "guitar-pro"
    )
    assert recommender.recommend([first, undated, last], **fields) == expected


def test_what_was_seen_after_at_is_not_yet_seen(recommender):
    history = [
        {"item_id": item, "timestamp": 1_750_000_000 + 600 * n}
        for n, item in enumerate(["tent-plus", "sleeping-bag-plus"])
    ]
    at = 1_750_000_100
    assert _ids(recommender.recommend(history, at=at, only_seen=True)) == ["tent-plus"]
    assert "sleeping-bag-plus" in _ids(recommender.recommend(history, at=at, exclude_seen=True))


@pytest.mark.parametrize(
    ("types", "is_offered"),
    [
        (["dislike", "purchase"], True),
        (["dislike", "like", "view"], True),
        (["purchase", "dislike"], False),
        (["dislike", "view"], False),
        (["dislike", "like", "dislike"], False),
    ],
)
def test_a_later_purchase_or_like_undoes_a_dislike(recommender, types, is_offered):
    history = [{"item_id": "tent-plus", "event_type": kind} for kind in types]
    answer = recommender.recommend(history, 500, exclude_seen=False)
    assert ("tent-plus" in _ids(answer)) == is_offered
