"""Slots over HTTP: checks, revisions, several workers, restarts and limits."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from segue.client import Client, ServiceError
from segue_service.stores import slots as stored
from servers import eventually, in_process, running_redis

FILE = """
[slots.home]
k = 3
pin = [{ item_id = "gone", position = 1, until = 2001-02-03 }]

[slots.cart.experiment]
name = "spring"
arms = { a = { share = 0.5 }, b = { share = 0.5, model = "popular" } }
"""
HOME = {"k": 3, "pin": [{"item_id": "gone", "position": 1, "until": "2001-02-03"}]}


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def flags(request, tmp_path_factory):
    (path := tmp_path_factory.mktemp("slots") / "slots.toml").write_text(FILE)
    if request.param == "sqlite":
        return {"slots": path, "state_dir": path.parent}
    url = request.getfixturevalue("redis").url
    return {"slots": path, "redis_url": url, "redis_prefix": uuid.uuid4().hex}


@pytest.fixture(scope="module")
def workers(bundle, flags):
    with in_process(bundle, **flags) as first, in_process(bundle, **flags) as second:
        yield first.http, second.http


@pytest.fixture
def http(workers):
    return workers[0]


@pytest.fixture
def name():
    return f"row {uuid.uuid4().hex}/é"


def at(name, more=""):
    return f"/slots/{quote(name, safe='')}{more}"


def listed(http, slot, **fields):
    reply = http.post("/recommend", json={"slot": slot, **fields}).json()
    return [item["item_id"] for item in reply.get("items", ())]


def refusal(reply):
    return reply.status_code, reply.json()["error"]["message"]


def test_a_slot_is_in_force_at_once_reaches_other_workers_and_outlives_a_restart(
    bundle, flags, workers, items, name
):
    slot = {"k": 2, "pin": [{"item_id": items[-1], "position": 2, "from": "2020-01-01"}]}
    state = workers[0].put(at(name), json=slot).json()
    assert (state["source"], state["revision"], state["slot"]) == ("stored", 1, slot)
    assert listed(workers[0], name)[1:] == items[-1:]
    eventually(lambda: listed(workers[1], name)[1:] == items[-1:])
    assert workers[1].get(at(name)).json() == slot | {"revision": 1}
    with in_process(bundle, **flags) as later:
        assert listed(later.http, name)[1:] == items[-1:]
        assert later.metric("segue_empty_lists_total", slot=name) == 0
    assert workers[1].delete(at(name)).json()["source"] == "deleted"
    eventually(lambda: not listed(workers[0], name))
    assert {workers[0].request(how, at(name)).status_code for how in ("GET", "DELETE")} == {404}


def test_a_stored_slot_overrides_the_files_until_it_is_deleted(http):
    assert http.get("/slots/home").json() == HOME | {"revision": 0}
    assert "only in the --slots file" in refusal(http.delete("/slots/home"))[1]
    assert http.put("/slots/home", json={"k": 5, "revision": 0}).json()["in_file"]
    assert len(listed(http, "home")) == 5
    state = http.delete("/slots/home?revision=1").json()
    assert (state["source"], state["slot"], len(listed(http, "home"))) == ("file", HOME, 3)
    assert state in http.get("/slots").json()["slots"]


def arms(share=0.5, **fields):
    both = {"a": {"share": share}, "b": {"share": 1 - share, **fields}}
    return {"experiment": {"name": "spring", "arms": both}}


def test_a_slot_that_the_catalog_cannot_answer_is_refused_by_name(http, name):
    faults = [
        ({"pin": [{"item_id": "tnet", "position": 1}]}, "pin: the catalog has no item 'tnet'"),
        ({"boost": [{"items": ["tnet"], "factor": 2}]}, "boost: the catalog has no item 'tnet'"),
        ({"filter": {"prise": {"lt": 3}}}, "no column 'prise'"),
        ({"boost": [{"column": "prise", "from": "2999-01-01"}]}, "no column 'prise'"),
        ({"model": "nonesuch"}, "no 'nonesuch'"),
        ({"kay": 3}, "kay: unknown field"),
        ({"k": 0}, ".k: "),
        ({"max_per": {"price": 10**30}}, "can't be stored"),
        ({"history": []}, "belongs in a request"),
        ({"max_shown": {"times": 1, "days": 1}}, "--journal"),
        (arms(include=["prise"]), "arms.b: include"),
        (arms(version="yesterday"), "no 'yesterday'"),
        (arms(version="../../x"), "arms.b.version"),
        (arms(0.25), "a user could be in two arms"),
        ({"exclude": ["x" * 100] * 3_000}, "over 262,144 bytes"),
    ]
    for slot, words in faults:
        status, message = refusal(http.put(at(name), json=slot))
        assert status == 422
        assert words in message
    assert http.put(at("-x"), json={}).status_code == 422
    assert http.get(at(name, "/revisions")).status_code == 404


def test_a_slot_may_name_an_item_and_a_column_that_edits_added(workers, name):
    item = {"item_id": uuid.uuid4().hex, "launch": True}
    workers[0].put("/items", json={"items": [item]})
    slot = {"filter": {"launch": True}, "pin": [{"item_id": item["item_id"], "position": 1}]}
    assert workers[1].put(at(name), json=slot).json()["mistakes"] == []
    eventually(lambda: listed(workers[0], name) == [item["item_id"]])


def test_a_filter_that_matches_nothing_is_stored_and_named(http, name):
    [mistake] = http.put(at(name), json={"filter": {"price": {"lt": -1}}}).json()["mistakes"]
    assert "no item matches" in mistake


def test_each_change_is_a_revision_that_can_be_restored(http, name):
    for k in (1, 2, 2):
        http.put(at(name), json={"k": k})
    http.delete(at(name))
    assert http.post(at(name, "/restore"), json={"to": 1, "revision": 3}).json()["revision"] == 4
    assert len(listed(http, name)) == 1
    kept = [
        (r["revision"], r["slot"]) for r in http.get(at(name, "/revisions")).json()["revisions"]
    ]
    assert kept == [(4, {"k": 1}), (3, None), (2, {"k": 2}), (1, {"k": 1})]
    assert "no revision 9" in refusal(http.post(at(name, "/restore"), json={"to": 9}))[1]
    assert http.post(at(name, "/restore"), json={"to": 0}).json()["source"] == "deleted"


def test_of_editors_who_read_one_revision_only_one_saves(workers, name):
    first = workers[0].put(at(name), json={"k": 1})

    def save(k):
        return workers[k % 2].put(at(name), json={"k": k, "revision": 1}).status_code

    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(save, range(2, 10)))
    assert sorted(statuses) == [200] + [409] * 7
    assert workers[0].get(at(name)).json() == {"k": 2 + statuses.index(200), "revision": 2}
    stale = [
        workers[0].put(at(name), json={}, headers={"if-match": first.headers["etag"]}),
        workers[0].put(at(name), json={"revision": 0}),
        workers[0].delete(at(name, "?revision=1")),
        workers[0].post(at(name, "/restore"), json={"to": 1, "revision": 1}),
    ]
    assert {reply.json()["error"]["code"] for reply in stale} == {"conflict"}


def test_an_unsaved_slot_gives_the_list_that_it_gives_once_saved(http, items, name, user):
    http.post("/events", json={"events": [{"user_id": user, "item_id": items[0]}]})
    slot = {"k": 4, "pin": [{"item_id": items[-1], "position": 3}], **arms(model="popular")}

    def tried(**body):
        reply = http.post(at(name, "/try"), json={"request": {"user_id": user}, **body}).json()
        return [item["item_id"] for item in reply["items"]], reply

    before = tried(slot=slot)[0]
    assert tried(slot=slot, arm="b")[1]["model"] == "popular"
    [mistake] = tried(slot={"pin": [{"item_id": "tnet", "position": 1}]})[1]["mistakes"]
    assert "tnet" in mistake
    assert http.post(at(name, "/try"), json={}).status_code == 404
    http.put(at(name), json=slot)
    assert before == listed(http, name, user_id=user) == tried()[0]
    assert before[2] == items[-1]


def test_slots_and_revisions_are_bounded(bundle, tmp_path, monkeypatch):
    for limit, value in {"MAX_SLOTS": 2, "KEPT_REVISIONS": 2, "KEPT_DELETED": 1}.items():
        monkeypatch.setattr(stored, limit, value)
    with in_process(bundle, state_dir=tmp_path) as app:
        http = app.http
        for name, k in [("a", 1), ("a", 2), ("a", 3), ("b", 1)]:
            assert http.put(at(name), json={"k": k}).is_success
        assert "at most 2" in refusal(http.put("/slots/c", json={}))[1]
        assert [r["revision"] for r in http.get("/slots/a/revisions").json()["revisions"]] == [3, 2]
        http.delete("/slots/a")
        http.delete("/slots/b")
        assert [slot["name"] for slot in http.get("/slots").json()["slots"]] == ["b"]
        keys = [f"slot:a:{number}" for number in range(1, 5)]
        store = http.app.state.segue.service._store
        assert http.portal.call(store.read, keys) == [None] * 4


def test_a_stored_slot_that_cannot_be_answered_at_a_start_is_named_and_can_be_deleted(
    bundle, tmp_path
):
    (path := tmp_path / "slots.toml").write_text(FILE)
    with in_process(bundle, state_dir=tmp_path, journal=True) as app:
        app.http.put("/slots/home", json={"max_shown": {"times": 1, "days": 1}})
    with in_process(bundle, state_dir=tmp_path, slots=path) as app:
        assert "--journal" in app.http.get("/slots").json()["slots"][1]["fault"]
        assert (len(listed(app.http, "home")), app.metric("segue_slot_faults")) == (3, 1)
        assert app.http.delete("/slots/home").json()["fault"] is None
        assert app.metric("segue_slot_faults") == 0


def test_while_the_store_is_down_slots_stand_and_a_new_worker_says_that_it_lacks_them(
    bundle, tmp_path
):
    (path := tmp_path / "slots.toml").write_text(FILE)
    with running_redis() as redis, in_process(bundle, redis_url=redis.url) as app:
        app.http.put("/slots/sale", json={"k": 2})
        redis.kill()
        assert app.http.put("/slots/sale", json={"k": 3}).status_code == 503
        assert len(listed(app.http, "sale")) == 2
        with in_process(bundle, redis_url=redis.url, slots=path) as late:
            assert late.http.post("/recommend", json={"slot": "sale"}).status_code == 503
            assert "slots" in late.http.post("/recommend", json={"slot": "home"}).json()["degraded"]
            redis.start()
            eventually(lambda: len(listed(late.http, "sale")) == 2)


def test_the_client_replaces_no_slot_that_it_has_not_read(server, name):
    with Client(server.url, timeout=60) as client:
        client.put_slot(name, {"k": 1})
        with pytest.raises(ServiceError, match="is at revision 1"):
            client.put_slot(name, {"k": 2})
        client.put_slot(name, client.get_slot(name) | {"k": 2})
        client.put_slot(name, {"k": 3}, overwrite=True)
        client.restore_slot(name, 2, revision=3)
        assert len(client.recommend(slot=name).items) == 2
        client.delete_slot(name, revision=4)
        assert client.put_slot(name, {"k": 6}) in client.slots()
        client.delete_slot(name)
        assert [own["revision"] for own in client.slot_revisions(name)] == [7, 6, 5, 4, 3, 2, 1]
