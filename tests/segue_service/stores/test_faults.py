import contextlib
import itertools
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import polars as pl
import psutil
import pytest
from typer.testing import CliRunner

from segue_cli import app
from segue_service.stores.client import StoreClient
from servers import eventually, running_redis, serving


def send(server, call):
    """Ten events, over two users, whose items say which call they came in."""
    events = [
        {"user_id": f"{call % 8}:{n % 2}", "item_id": f"{call}.{n}", "event_id": f"{call}.{n}"}
        for n in range(10)
    ]
    return server.http.post("/events", json={"events": events})


def stored(server):
    users = [f"{group}:{half}" for group in range(8) for half in range(2)]
    histories = [server.http.get(f"/users/{user}/history").json()["history"] for user in users]
    return sorted(event["item_id"] for history in histories for event in history)


def kill_during_writes(server, kill):
    """The calls that were acknowledged, and those that were cut off."""
    calls, acknowledged = itertools.count(), []

    def write():
        while True:
            call = next(calls)
            with contextlib.suppress(httpx.TransportError):
                if send(server, call).is_success:
                    acknowledged.append(call)
                    continue
            return call

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write) for _ in range(4)]
        try:
            eventually(lambda: len(acknowledged) >= 20)
        finally:
            kill()
    return acknowledged, [writer.result() for writer in writers]


def check_nothing_lost_or_doubled(server, bundle, folder, flags, acknowledged, cut_off):
    for call in cut_off:
        assert send(server, call).json()["accepted"] in (0, 10)
    sent = sorted(f"{call}.{n}" for call in acknowledged + cut_off for n in range(10))
    assert stored(server) == sent
    command = ["export", bundle, "--out", folder / "export", *flags]
    CliRunner().invoke(app, [*map(str, command)], catch_exceptions=False)
    assert sorted(pl.read_parquet(folder / "export/events")["item_id"]) == sent
    client = StoreClient(bundle, **{flags[0][2:].replace("-", "_"): flags[1]})
    feed = client.run(lambda store: store.read_feed(0, len(sent)))
    assert sorted(pl.read_ndjson(b"".join(feed.data))["item"].drop_nulls()) == sent


def test_killing_the_service_loses_no_acknowledged_event_and_no_availability(
    bundle, tmp_path, items
):
    flags = ["--state-dir", tmp_path]
    with serving(bundle, *flags, "--journal") as server:
        server.http.put("/items/availability", json={"unavailable": items[:1]})
        calls = kill_during_writes(server, server.process.kill)
    # As a crash leaves it: the write-ahead log ends in the middle of a record.
    with (tmp_path / "histories.sqlite3-wal").open("r+b") as log:
        log.write(log.read()[32:2_000])
    with serving(bundle, *flags, "--journal") as server:
        assert server.http.post("/recommend", json={"candidates": items[:1]}).json()["items"] == []
        check_nothing_lost_or_doubled(server, bundle, tmp_path, flags, *calls)


@pytest.fixture(scope="module")
def shared(bundle):
    with running_redis() as redis, serving(bundle, "--redis-url", redis.url, "--journal") as server:
        yield redis, server


@pytest.fixture
def on_redis(shared):
    """A Redis of this module's own, emptied, and a service on it."""
    redis, server = shared
    redis.client.config_set("maxmemory", 0)
    redis.client.flushall()
    eventually(lambda: server.metric("segue_store_up") == 1)
    return shared


def test_killing_redis_loses_no_acknowledged_event(on_redis, bundle, tmp_path):
    redis, server = on_redis
    calls = kill_during_writes(server, redis.kill)
    redis.start()
    check_nothing_lost_or_doubled(server, bundle, tmp_path, ["--redis-url", redis.url], *calls)


@pytest.mark.parametrize("fault", ["down", "hung"])
def test_without_redis_requests_degrade_events_get_503_and_both_recover(on_redis, items, fault):
    def ask(**fields):
        body = {"user_id": "u", "candidates": items[1:3], **fields}
        reply = server.http.post("/recommend", json=body).json()
        return reply["source"], reply["degraded"], [item["item_id"] for item in reply["items"]]

    redis, server = on_redis
    fallbacks = server.metric("segue_fallbacks_total", reason="history_store")
    server.http.post("/events", json={"events": [{"user_id": "u", "item_id": items[0]}]})
    server.http.put("/items/availability", json={"unavailable": [items[1]]})
    redis.kill() if fault == "down" else redis.process.send_signal(signal.SIGSTOP)

    assert ask() == ("popular", ["history_store"], [items[2]])
    assert ask(history=items[:1]) == ("model", ["history_store"], [items[2]])
    batch = {"requests": [{"user_id": "u"}, {}]}
    results = server.http.post("/recommend/batch", json=batch).json()["results"]
    assert [result["degraded"] for result in results] == [["history_store"], []]
    assert send(server, 0).json()["error"]["code"] == "store_unavailable"
    assert server.http.get("/readyz").status_code == 200
    assert server.metric("segue_fallbacks_total", reason="history_store") == fallbacks + 3
    eventually(lambda: server.metric("segue_store_up") == 0)

    redis.start() if fault == "down" else redis.process.send_signal(signal.SIGCONT)
    eventually(lambda: ask() == ("model", [], [items[2]]))
    assert send(server, 0).status_code == 200


def test_a_service_that_starts_without_redis_says_what_it_lacks(bundle):
    def degraded():
        return server.http.post("/recommend", json={}).json()["degraded"]

    with running_redis() as redis:
        redis.kill()
        with serving(bundle, "--redis-url", redis.url.replace("//", "//default:hush@")) as server:
            assert degraded() == ["availability"]
            eventually(lambda: server.logs("is down"))
            redis.start()
            eventually(lambda: degraded() == [])
            assert "hush" not in server.log_file.read_text()


def test_a_full_redis_stores_none_of_a_call_and_a_merge_loses_nothing(on_redis):
    redis, server = on_redis
    send(server, 0)
    before = stored(server)
    redis.client.config_set("maxmemory", 1)
    assert send(server, 1).status_code == 503
    assert server.http.post("/users/new/merge", json={"from": "0:0"}).status_code == 503
    assert stored(server) == before
    assert redis.client.xlen("segue:v1:journal:events") == 10
    assert server.http.delete("/users/0:0/history").json() == {"erased": 5}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_on_a_full_disk_events_get_503_reads_go_on_and_writes_recover(bundle):
    with serving(bundle, "--journal") as server:
        send(server, 0)
        before, worker = stored(server), psutil.Process(server.process.pid)
        limits = worker.rlimit(resource.RLIMIT_FSIZE)
        worker.rlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        assert send(server, 1).status_code == 503
        assert stored(server) == before
        assert server.http.post("/recommend", json={"user_id": "0:0"}).json()["degraded"] == []
        eventually(lambda: server.metric("segue_impressions_dropped_total") == 1)
        worker.rlimit(resource.RLIMIT_FSIZE, limits)
        assert send(server, 1).json() == {"accepted": 10, "duplicates": 0}
