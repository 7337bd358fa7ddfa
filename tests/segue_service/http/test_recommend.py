import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from segue.client import Client
from servers import eventually


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def post(server, path, body):
    response = server.http.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def test_every_model_answers_as_the_library_does(server, recommender, items):
    for model, mode in recommender.registry.model_keys:
        reply = post(server, "/recommend", {"history": items[:3], "model": model, "mode": mode})
        expected = recommender.recommend(items[:3], model=model, mode=mode)
        assert ids(reply) == [item.item_id for item in expected.items]
        assert len(ids(reply)) == 10
        assert (reply["model"], reply["mode"], reply["degraded"]) == (model, mode, [])


def test_concurrent_callers_each_get_their_own_answer(server, recommender, items):
    def ask(history):
        # On a busy machine, threads that share an httpx client can close each other's connections.
        with contextlib.closing(HTTPConnection("127.0.0.1", server.http.base_url.port)) as own:
            own.request("POST", "/recommend", json.dumps({"history": history}))
            return json.load(own.getresponse())

    histories = [items[start : start + 1 + start % 5] for start in range(48)]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(ask, histories))
    for reply, expected in zip(replies, recommender.recommend_batch(histories), strict=True):
        scores = [item["score"] for item in reply["items"]]
        assert len(scores) == 10
        assert scores == pytest.approx([item.score for item in expected.items], abs=1e-3)


@pytest.mark.parametrize(
    ("history", "reason"), [([], "no_history"), (["no such item"], "unknown_items")]
)
def test_with_nothing_known_popular_answers_and_is_counted(server, history, reason):
    fallbacks = server.metric("segue_fallbacks_total", reason=reason)
    unknown = server.metric("segue_unknown_items_total")
    reply = post(server, "/recommend", {"history": history})
    assert (reply["source"], reply["unknown_items"], len(ids(reply))) == ("popular", history, 10)
    assert server.metric("segue_fallbacks_total", reason=reason) == fallbacks + 1
    assert server.metric("segue_unknown_items_total") == unknown + len(history)


def test_rules_reach_the_library(server, items):
    rules = {"filter": {"price": {"lte": 30}}, "max_per": {"brand": 1}, "k": 4}
    for path, body in (("/recommend", {"history": items[:2]}), ("/similar", {"item_id": items[0]})):
        found = post(server, path, {**body, **rules, "include": ["price", "brand"]})["items"]
        assert all(item["price"] <= 30 for item in found)
        assert len({item["brand"] for item in found}) == 4


def test_a_batch_answers_in_order_and_a_bad_request_fails_alone(server, items):
    good = [{"history": items[:2], "k": 3}, {"model": "popular", "k": 5}]
    requests = [good[0], {"k": 0}, {"model": "nonesuch"}, 7, good[1]]
    first, *failed, last = post(server, "/recommend/batch", {"requests": requests})["results"]
    assert [ids(first), ids(last)] == [ids(post(server, "/recommend", body)) for body in good]
    assert [result["error"]["code"] for result in failed] == ["invalid_request"] * 3
    assert first["request_id"] != last["request_id"]
    assert "popular" in failed[1]["error"]["message"]
    assert post(server, "/recommend/batch", {"requests": []}) == {"results": []}


def test_a_stored_history_answers_as_the_same_history_sent(server, items, user):
    history = [{"item_id": item, "timestamp": 1e9 + 4e5 * n} for n, item in enumerate(items[:4])]
    post(server, "/events", {"events": [{"user_id": user, **event} for event in history[:3]]})
    by_user = {"user_id": user, "history": history[3:], "at": 1.1e9}
    expected = post(server, "/recommend", {"history": history, "at": by_user["at"]})["items"]
    assert post(server, "/recommend", by_user)["items"] == expected
    assert (
        post(server, "/recommend/batch", {"requests": [by_user]})["results"][0]["items"] == expected
    )
    assert server.http.get(f"/users/{user}/history").json() == {"history": history[:3]}


def test_an_undated_entry_follows_the_stored_ones_and_leaves_their_times(server, items, user):
    ahead = time.time() + 1_000
    stored = [{"item_id": items[0], "timestamp": 1e9}, {"item_id": items[9], "timestamp": ahead}]
    post(server, "/events", {"events": [{"user_id": user, **event} for event in stored]})
    dated = [*stored, {"item_id": items[20], "timestamp": ahead}]
    reply = post(server, "/recommend", {"user_id": user, "history": [items[20]]})
    assert reply["items"] == post(server, "/recommend", {"history": dated, "at": ahead})["items"]


def test_at_defaults_to_now_only_with_a_user_id(server, items, user):
    def question(**body):
        return post(server, "/recommend", {"explain": True, **body})["explanation"]["question"]

    last_week = {"item_id": items[0], "timestamp": time.time() - 7 * 86_400}
    post(server, "/events", {"events": [{"user_id": user, **last_week}]})
    assert question(history=[last_week]) == "next_event"
    assert question(user_id=user) == "next_visit"
    assert question(user_id=user, at=last_week["timestamp"] + 1) == "next_event"
    assert question(user_id=user, history=items[1:2]) == "next_event"
    assert question(user_id=user, cart=items[1:2]) == "basket"


def test_a_cart_is_never_returned_and_only_seen_returns_the_history(server, items):
    body = {"history": items[:3], "cart": [items[0], "gone"], "only_seen": True}
    reply = post(server, "/recommend", {**body, "candidates": [*items[:9], "new"]})
    assert set(ids(reply)) == set(items[1:3])
    assert (reply["unknown_items"], reply["unknown_candidates"]) == (["gone"], ["new"])


def test_a_body_that_is_parsed_in_a_thread_gets_the_same_answer(server, items):
    body = {"history": items[:3], "exclude": items[3:5]}
    large = {**body, "exclude": items[3:5] * 4_000}
    assert ids(post(server, "/recommend", large)) == ids(post(server, "/recommend", body)) != []


def test_stored_event_types_decide_what_is_seen(server, items, user):
    events = [
        {"user_id": user, "item_id": items[0], "event_type": "Purchase"},
        {"user_id": user, "item_id": items[1], "event_type": "view"},
    ]
    post(server, "/events", {"events": events})
    body = {"user_id": user, "exclude_seen": ["purchase"], "candidates": items[:2]}
    assert ids(post(server, "/recommend", body)) == [items[1]]


def test_odd_ids_work_in_paths_and_reach_no_other_user(server, items):
    users = [
        "a",
        "a/b",
        "a%2Fb",
        "a:b",
        "a b",
        "a+b",
        "a/history",
        "..",
        ".",
        "🛒",
        "a\n",
        "a\0",
        "?#",
    ]
    with Client(server.url) as client:
        client.send_events({"user_id": user, "item_id": user} for user in users)
        for user in users:
            assert {event["item_id"] for event in client.history(user)} == {user}
        assert client.merge("a/b", guest_id="🛒") == 1
        assert client.erase("a/b") == 2
        assert [len(client.history(user)) for user in ("a", "a%2Fb")] == [1, 1]


def test_an_unavailable_item_is_returned_by_no_model(server, recommender, items):
    bodies = [
        ("/recommend", {"history": items[:1], "model": model, "mode": mode})
        for model, mode in recommender.registry.model_keys
    ] + [("/similar", {"item_id": items[0]})]

    def offered():
        return [ids(post(server, path, {**b, "candidates": items[1:3]})) for path, b in bodies]

    def change(**body):
        return server.http.put("/items/availability", json=body).json()["unavailable"]

    assert (change(unavailable=[items[1]]), change(unavailable=["not yet known"])) == (1, 2)
    assert offered() == [[items[2]]] * len(bodies)
    assert change(unavailable=[items[2]], replace=True) == 1
    assert offered() == [[items[1]]] * len(bodies)
    assert change(available=[items[2]]) == 0
    assert all(len(found) == 2 for found in offered())


def test_search_finds_titles(server):
    found = server.http.get("/items", params={"q": "SLEEPING bag", "limit": 2}).json()["items"]
    assert ["Sleeping Bag" in item["title"] for item in found] == [True, True]


def test_model_describes_the_live_version(server, bundle, recommender):
    described = server.http.get("/model").json()
    assert described["version"] == (bundle / "current").read_text().strip()
    assert (described["device"], described["runtime"]) == ("cpu", "onnx")
    assert set(described["models"]["isdsrec"]["modes"]) == {"clean", "one_pass"}
    assert described["question_defaults"].keys() == {"next_event", "next_visit", "basket"}
    answer = recommender.recommend(recommender.catalog.ids[:1])
    default = described["question_defaults"]["next_event"]
    assert (default, described["slots"]) == ({"model": answer.model, "mode": answer.mode}, {})
    assert described["validation"] == recommender.manifest.validation
    assert described["data"]["items"] == len(recommender.catalog)


def test_a_request_is_logged_by_its_id_and_template_and_never_by_its_text(server, user):
    server.http.get(f"/{user}")
    request_id = server.http.get(f"/users/{user}/history").headers["x-request-id"]
    [line] = eventually(lambda: server.logs(request_id))
    assert (line["route"], line["status"]) == ("/users/{user_id}/history", 200)
    assert user not in server.log_file.read_text() + server.http.get("/metrics").text


def test_serving_loads_no_torch(server):
    [worker] = eventually(server.workers)
    libraries = " ".join(mapped.path for mapped in worker.memory_maps())
    assert "onnxruntime" in libraries
    assert "libtorch" not in libraries
