"""The app inside a team's own program."""

import contextlib
import gc
import logging
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from segue import SegueError
from segue_service import create_app
from servers import eventually, free_port, publish_copy


@pytest.fixture(scope="module")
def app(bundle, tmp_path_factory):
    app = create_app(bundle, state_dir=tmp_path_factory.mktemp("state"), no_auth=True)

    @app.middleware("http")
    async def name_route(request, call_next):
        response = await call_next(request)
        response.headers["x-route"] = getattr(request.scope.get("route"), "path", "")
        return response

    @app.get("/own/{number}")
    def own(number: int):
        if not number:
            raise HTTPException(404, "No zero.")
        return number

    return app


ASKED = {"model": "isdsrec"}
"""Live events leave this model's answers as they are."""


def mounted(app, prefix="/shop/recs"):
    host = FastAPI()
    host.mount(prefix, app)
    return host


def check_round_trip(client, prefix, recommender, items, user):
    events = [{"user_id": f"a/{user}", "item_id": items[0]}]
    assert client.post(f"{prefix}/events", json={"events": events}).json()["accepted"] == 1
    [stored] = client.get(f"{prefix}/users/a%2F{user}/history").json()["history"]
    assert stored["item_id"] == items[0]
    response = client.post(f"{prefix}/recommend", json=ASKED | {"history": items[:3]})
    expected = [item.item_id for item in recommender.recommend(items[:3], **ASKED).items]
    assert [item["item_id"] for item in response.json()["items"]] == expected
    assert (response.json()["degraded"], response.headers["x-route"]) == ([], "/recommend")


@pytest.mark.parametrize("prefix", ["", "/shop/recs"])
def test_it_answers_with_and_without_a_lifespan_in_any_order(app, prefix, recommender, items, user):
    client = TestClient(mounted(app) if prefix else app)
    for turn in range(2):
        with client:
            check_round_trip(client, prefix, recommender, items, f"{user}-with-{turn}")
        check_round_trip(client, prefix, recommender, items, f"{user}-without-{turn}")


def test_a_parent_that_runs_its_lifespan_has_the_last_impression_written(bundle, tmp_path):
    app = create_app(bundle, state_dir=tmp_path, journal=True)
    host = FastAPI(lifespan=app.router.lifespan_context)
    host.mount("/recs", app)
    before = set(threading.enumerate())
    with TestClient(host) as client:
        request_id = client.post("/recs/recommend", json={}).json()["request_id"]
        assert "segue" not in {thread.name for thread in set(threading.enumerate()) - before}
    assert any(request_id.encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_it_starts_degraded_on_a_full_disk_and_recovers(bundle, tmp_path, items):
    def degraded():
        reply = client.post("/recommend", json={"user_id": "u", "history": items[:1]}).json()
        assert len(reply["items"]) == 10
        return reply["degraded"]

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        client = TestClient(create_app(bundle, state_dir=tmp_path, journal=True))
        assert degraded() == ["history_store", "availability"]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    eventually(lambda: degraded() == [])


def test_threads_with_event_loops_of_their_own_each_get_their_answer(app, items):
    def ask(k):
        return len(TestClient(app).post("/recommend", json={"k": k}).json()["items"])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(1, 25))) == list(range(1, 25))


def test_a_teams_own_routes_work_as_in_any_fastapi_app(app):
    client = TestClient(app)
    assert isinstance(app, FastAPI)
    assert client.get("/own/3").json() == 3
    assert client.get("/own/0").json() == {"detail": "No zero."}
    assert client.get("/nowhere").json()["error"]["code"] == "not_found"
    assert {"/own/{number}", "/recommend"} <= client.get("/openapi.json").json()["paths"].keys()


def test_a_mounted_spec_names_its_prefix(app):
    spec = TestClient(mounted(app)).get("/shop/recs/openapi.json").json()
    assert spec["servers"] == [{"url": "/shop/recs"}]


def test_an_encoded_slash_is_never_a_separator(app, user):
    assert TestClient(app).delete(f"/users/{user}%2Fhistory").status_code == 404


def test_two_mounted_apps_share_no_history_key_version_or_count(app, own_bundle, tmp_path, user):
    host = mounted(app, "/a")
    host.mount("/b", create_app(own_bundle, state_dir=tmp_path, api_key="k", admin_key=["root"]))
    client, root = TestClient(host), {"x-api-key": "root"}
    client.post("/a/events", json={"events": [{"user_id": user, "item_id": "x"}]})
    assert client.get(f"/b/users/{user}/history").status_code == 401
    assert client.get(f"/b/users/{user}/history", headers=root).json() == {"history": []}
    assert "\nsegue_events_total 0.0" in client.get("/b/metrics").text
    assert "\nsegue_events_total 0.0" not in client.get("/a/metrics").text
    version = publish_copy(own_bundle).name
    eventually(lambda: client.get("/b/model", headers=root).json()["version"] == version)
    assert client.get("/a/model").json()["version"] != version


def test_an_app_that_is_dropped_leaves_no_thread(bundle, tmp_path):
    before = set(threading.enumerate())
    assert TestClient(create_app(bundle, state_dir=tmp_path)).get("/readyz").is_success
    assert "segue" in {thread.name for thread in set(threading.enumerate()) - before}
    eventually(lambda: (gc.collect(), set(threading.enumerate()) <= before)[1])


def test_its_log_goes_to_the_hosts_logging(app, caplog):
    with caplog.at_level(logging.INFO, "segue"):
        request_id = TestClient(app).get("/model").headers["x-request-id"]
    [record] = [record for record in caplog.records if request_id in record.getMessage()]
    assert (record.name, record.fields["route"]) == ("segue", "/model")


@pytest.mark.parametrize(
    ("flags", "key", "status"),
    [
        ({}, "", 403),
        ({"no_auth": True}, "", 200),
        ({"admin_key": "root"}, "wrong", 403),
        ({"admin_key": "root"}, "root", 200),
    ],
)
def test_admin_routes_are_closed_unless_it_is_told_otherwise(bundle, tmp_path, flags, key, status):
    app = create_app(bundle, state_dir=tmp_path, **flags)
    client = TestClient(mounted(app, "/recs"), headers={"x-api-key": key})
    assert client.post("/recs/recommend", json={"user_id": "u"}).is_success
    assert client.get("/recs/users/u/history").status_code == status
    assert client.delete("/recs/users/u/history").status_code == status
    assert client.put("/recs/items/availability", json={}).status_code == status


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_mounted_under_uvicorn_it_stops_quietly_and_loses_no_list(bundle, tmp_path, stop):
    program = """
import atexit, sys, time, uvicorn
from fastapi import FastAPI
from segue_service import create_app
from segue_service.journal import recording

recording.FLUSH_SECONDS = 600  # So that no timer writes the list.
atexit.register(time.sleep, 0.6)  # A slow exit, in which the background tasks come round again.
app = FastAPI()
app.mount("/recs", create_app(sys.argv[1], state_dir=sys.argv[2], journal=True))
uvicorn.run(app, port=int(sys.argv[3]), log_level="warning")
"""

    def recommend():
        assert host.poll() is None
        with contextlib.suppress(httpx.ConnectError):
            url = f"http://127.0.0.1:{port}/recs/recommend"
            return httpx.post(url, json={}, timeout=60, trust_env=False).json()

    port = free_port()
    command = [sys.executable, "-c", program, bundle, tmp_path, str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as host:
        try:
            request_id = eventually(recommend, 120)["request_id"]
        finally:
            host.send_signal(stop)
        assert host.communicate(timeout=60)[1] == ""
    assert any(request_id.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_it_leaves_its_process_as_it_found_it_and_lets_it_exit(bundle, tmp_path):
    program = """
import gc, logging, signal, sys, warnings
from fastapi.testclient import TestClient
from prometheus_client import REGISTRY
from segue_service import create_app

def settings():
    names = [family.name for family in REGISTRY.collect()]
    handlers = [*logging.root.handlers, signal.getsignal(signal.SIGTERM), warnings.showwarning]
    return names, handlers, gc.get_freeze_count(), sys.getswitchinterval()

logging.basicConfig()
before = settings()
app = create_app(sys.argv[1], state_dir=sys.argv[2])
assert TestClient(app).post("/recommend", json={}).is_success
assert settings() == before
"""
    command = [sys.executable, "-c", program, bundle, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("flags", "said"),
    [({"workers": 2}, "uvicorn"), ({"deadline": 1}, "unknown"), ({}, "not a folder")],
)
def test_a_bad_argument_is_an_error_that_names_it(tmp_path, flags, said):
    with pytest.raises(SegueError, match=said):
        create_app(tmp_path / "missing", **flags)
