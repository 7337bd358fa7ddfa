"""What the service says of its own lists: the quality metrics, `/now` and `/experiments`."""

import random
import uuid
from collections import Counter

import pytest

from segue_service.stores import activity
from segue_service.stores.activity import COUNTED_ITEMS, Shown
from servers import eventually, in_process


def ask(app, headers=None, **fields):
    reply = app.http.post("/recommend", json=fields, headers=headers).json()
    return [item["item_id"] for item in reply["items"]], reply


def take(app, item, users):
    events = [{"user_id": uuid.uuid4().hex, "item_id": item} for _ in range(users)]
    app.http.post("/events", json={"events": events})


def test_short_and_empty_lists_are_counted_unless_the_request_explains_them(
    bundle, tmp_path, items
):
    few = {"item_id": items[:3]}
    with in_process(bundle, state_dir=tmp_path) as app:
        ask(app, filter=few)
        ask(app, filter=few, cursor=True)
        ask(app, candidates=items[:3], exclude=items[:1])
        ask(app, filter={"price": -1})
        ask(app, filter={"price": -1}, headers={"x-segue-preview": "1"})
        ask(app, candidates=items[:3])
        ask(app, history=[items[0], "gone"], only_seen=True)
        ask(app, filter=few, k=2, cursor=ask(app, filter=few, k=2, cursor=True)[1]["cursor"])
        counted = ["short_lists", "empty_lists", "impressions", "history_items", "unknown_items"]
        assert [app.metric(f"segue_{name}_total") for name in counted] == [3, 1, 8, 2, 1]
        quality = app.http.get("/now").json()["quality"]
    assert quality == {"short": 3, "empty": 1, "fallback": 7, "unknown_items": 1}


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_now_covers_every_worker(bundle, recommender, tmp_path, items, kind, request, monkeypatch):
    monkeypatch.setattr(activity, "SHARE_SECONDS", 0)
    store = {"state_dir": tmp_path}
    if kind == "redis":
        store = {"redis_url": request.getfixturevalue("redis").url, "redis_prefix": tmp_path.name}
    with in_process(bundle, **store) as first, in_process(bundle, **store) as second:
        second.http.app.state.segue.service.activity._name = "another machine"
        take(second, "launch", 500)
        take(second, "rumour", 2)
        for app, shown in [(first, items[:1]), (second, items[:2]), (second, items[:4])]:
            ask(app, candidates=shown)

        def complete():
            now = first.http.get("/now?limit=2").json()
            return now["lists"] == 3 and now["new_item_count"] == 2 and now

        now, size = eventually(complete), len(recommender.catalog) + 1
        eventually(lambda: first.metric("segue_catalog_shown_ratio") == 4 / size)
    titles = recommender.catalog.frame[recommender.manifest.title_column]
    assert now["shown_most"] == [
        {"item_id": items[at], "title": titles[at], "count": count}
        for at, count in [(0, 3), (1, 2)]
    ]
    assert now["catalog"] == {"items": size, "shown": 4}
    assert (now["trending"][0]["item_id"], round(now["trending"][0]["count"])) == ("launch", 500)
    new = [(item["item_id"], item["users"], item["offered"]) for item in now["new_items"]]
    assert [(name, offered) for name, _, offered in new] == [("launch", True), ("rumour", False)]
    assert len(now["workers"]) == 2
    assert now["feed_lag_seconds"] == max(own["feed_lag_seconds"] for own in now["workers"])


def test_the_summaries_stay_small_and_within_their_stated_errors():
    rng, exact, total = random.Random(0), Counter(), Shown()
    for _ in range(10):
        shown = Counter(f"item-{int(200_000 ** rng.random())}" for _ in range(10_000))
        total = Shown.decode(total.plus(Shown(1, shown).summarised()).encode(7), [7])
        exact += shown
    assert len(total.items) <= COUNTED_ITEMS < len(exact) / 5
    assert total.distinct_items == pytest.approx(len(exact), rel=0.06)
    assert all(
        0 <= n - total.items[id_] <= exact.total() / COUNTED_ITEMS for id_, n in exact.items()
    )
    assert Shown.decode(total.encode(7), [13]).lists == 0


def test_experiments_gives_the_arms_at_once_and_then_the_verdict(bundle, tmp_path):
    arms = {"a": {"share": 0.5, "external": True}, "b": {"share": 0.5}}
    with in_process(bundle, state_dir=tmp_path, journal=True) as app:
        app.http.put("/slots/home", json={"experiment": {"name": "spring", "arms": arms}})
        requests = [{"slot": "home", "user_id": f"u{number}"} for number in range(200)]
        replies = app.http.post("/recommend/batch", json={"requests": requests}).json()["results"]
        events = [
            {"user_id": f"u{number}", "item_id": "x", "event_type": "purchase"}
            for number, reply in enumerate(replies)
            if number % 10 < {"a": 1, "b": 8}[reply["arm"]]
        ]
        app.http.post("/events", json={"events": events})
        app.http.portal.call(app.http.app.state.segue.service.flush_journal)
        first = app.http.get("/experiments").json()
        last = eventually(
            lambda: (own := app.http.get("/experiments").json())["computed_at"] and own
        )
    [spring] = first["experiments"]
    assert (first["computing"], spring["slots"], spring["results"]) == (True, ["home"], None)
    assert spring["arms"]["a"] == {"share": 0.5, "external": True, "version": None}
    results = last["experiments"][0]["results"]
    assert (last["error"], last["computing"], results["winner"]) == (None, False, "b")
    users = Counter(reply["arm"] for reply in replies)
    assert {name: arm["users"] for name, arm in results["arms"].items()} == users
    with in_process(bundle, state_dir=tmp_path) as app:
        without = app.http.get("/experiments").json()
    assert (without["journal"], without["experiments"][0]["results"]) == (False, None)
