"""Live counts and items' edits in the service: across workers, versions, gaps and bad input."""

import contextlib
import itertools
import os
import signal
import threading
import time
import uuid
from types import SimpleNamespace

import httpx
import orjson
import polars as pl
import psutil
import pytest
from typer.testing import CliRunner

from segue.bundle.opening import Bundle
from segue.bundle.publishing import publishing
from segue.live.catalog import ROOM
from segue.live.counts import VALUES
from segue.readers.events import read_log
from segue_cli import app as cli
from segue_cli import journal
from segue_service.inference import following, pending
from segue_service.stores.client import StoreClient
from segue_service.stores.feed import trim_feed
from segue_service.stores.store import Writes
from segue_training.release.refresh import refresh
from servers import eventually, in_process, publish_copy, running_redis, serving
from tiny import Notes, write_log


def send(http, item, users, **fields):
    """New users who each take the item. Gives their IDs."""
    ids = [uuid.uuid4().hex for _ in range(users)]
    events = [{"user_id": user, "item_id": item, **fields} for user in ids]
    assert http.post("/events", json={"events": events}).json()["accepted"] == users
    return ids


def ask(http, **fields):
    reply = http.post("/recommend", json=fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def listed(http, **fields):
    return [item["item_id"] for item in ask(http, **fields)["items"]]


def count(http, item="launch"):
    """The item's live count, which takes a day to halve. It is 0 until it is offered."""
    found = ask(http, model="trending", candidates=[item])["items"]
    return round(found[0]["score"]) if found else 0


def version(http):
    return http.get("/model").json()["version"]


def promote(bundle, name):
    with publishing(bundle) as publisher:
        publisher.promote(name)


def service_of(app):
    return app.http.app.state.segue.service


@contextlib.contextmanager
def one_client_each(server):
    """A connection to each worker, which is made while the others are stopped."""
    with contextlib.ExitStack() as stack:
        clients, workers = [], server.workers()
        for worker in workers:
            others = [other for other in workers if other != worker]
            http = httpx.Client(
                base_url=server.url,
                timeout=60,
                limits=httpx.Limits(keepalive_expiry=600),
                trust_env=False,
            )
            list(map(psutil.Process.suspend, others))
            try:
                stack.enter_context(http).get("/healthz")
            finally:
                list(map(psutil.Process.resume, others))
            clients.append(http)
        yield clients


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    """The flags of an empty store."""
    if request.param == "sqlite":
        return {"state_dir": str(tmp_path / "state")}
    return {"redis_url": request.getfixturevalue("redis").url, "redis_prefix": uuid.uuid4().hex}


def as_flags(store):
    return [f"--{name.replace('_', '-')}={value}" for name, value in store.items()]


def test_two_workers_lose_and_repeat_nothing_through_a_refresh_a_rollback_and_a_kill(
    own_bundle, store, tmp_path
):
    def keep_sending():
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
            while not stop.wait(0.05):
                sent.extend(send(http, "launch", 2))

    def keep_putting():
        with contextlib.suppress(httpx.TransportError):
            for n in itertools.count():
                items = [{"item_id": f"put{n}", "price": n}, {"item_id": "last", "price": n}]
                server.http.put("/items", json={"items": items}).raise_for_status()
                acknowledged.append(n)

    def switches_while_sending(change):
        stop.clear()
        (sender := threading.Thread(target=keep_sending)).start()
        try:
            change()
            wanted = [Bundle(own_bundle).current()] * 2
            eventually(lambda: list(map(version, workers)) == wanted)
        finally:
            stop.set()
            sender.join()
        for http in workers:
            sent.extend(send(http, "launch", 1))
            assert count(http) == len(sent)
            assert listed(http, filter={"price": 0.25}) == ["cups-pro"]

    def export_and_refresh():
        workers[0].delete(f"/users/{sent[0]}/history").raise_for_status()
        journal.export(bundle=own_bundle, out=str(tmp_path / "export"), **store)
        log = read_log(tmp_path / "export" / "events")
        refresh(own_bundle, None, Notes(), log=log)
        sent.pop(0)

    def roll_back():
        promote(own_bundle, first)
        sent.append("the erased user, whom the feed can't tell from the others")

    stop, first, acknowledged = threading.Event(), Bundle(own_bundle).current(), []
    flags = [*as_flags(store), "--journal", "--deadline-ms", 60_000, "--idle-seconds", 600]
    with serving(own_bundle, *flags, workers=2) as server, one_client_each(server) as workers:
        sent = send(workers[0], "launch", 5, timestamp=time.time() - 2)
        assert count(workers[0]) == 5
        workers[1].put("/items", json={"items": [{"item_id": "cups-pro", "price": 0.25}]})
        eventually(lambda: count(workers[1]) == 5)
        time.sleep(1)  # The log's last second is matched event by event, and these must precede it.
        switches_while_sending(
            lambda: sent.extend(send(workers[1], "launch", 3)) or export_and_refresh()
        )
        switches_while_sending(roll_back)
        assert server.metric("segue_answered_new_items_total") > 0

        (putter := threading.Thread(target=keep_putting)).start()
        eventually(lambda: len(acknowledged) > 20)
        os.killpg(server.process.pid, signal.SIGKILL)
        putter.join()
    with in_process(own_bundle, **store) as app:
        assert count(app.http) == len(sent)
        found = ask(
            app.http, model="trending", k=500, filter={"price": {"gte": 0}}, include=["price"]
        )
        prices = {item["item_id"]: item["price"] for item in found["items"]}
        assert [prices[f"put{n}"] for n in acknowledged] == acknowledged
        assert prices[f"put{prices['last']:.0f}"] == prices["last"] >= acknowledged[-1]


def test_only_events_of_interest_count_and_no_live_counts_none(bundle, tmp_path):
    asked = [{}, {"model": "trending"}, {"history": ["tent-plus"], "model": "blend"}]
    with (
        in_process(bundle, state_dir=tmp_path) as live,
        in_process(bundle, state_dir=tmp_path, no_live=True) as frozen,
    ):
        before = [ask(frozen.http, **own)["items"] for own in asked]
        for fields in ({"event_type": "impression"}, {"event_type": "dislike"}, {"rating": 1}):
            send(live.http, "launch", 5, **fields)
        send(frozen.http, "launch", 60)
        eventually(lambda: count(live.http) == 60)
        assert all("launch" in listed(live.http, **own) for own in asked)
        frozen.http.put("/items", json={"items": [{"item_id": "cups-pro", "price": 1}]})
        assert [ask(frozen.http, **own)["items"] for own in asked] == before


def test_in_a_replay_a_stored_users_visit_is_under_way_by_the_logs_clock(
    bundle, tmp_path, monkeypatch
):
    with in_process(bundle, state_dir=tmp_path) as app:
        http, live = app.http, service_of(app).versions.live.recommender.live
        now, memory = live.clock + 7_200, live.memory_seconds
        [earlier] = send(http, "tent-plus", 1, timestamp=now - 3_600)
        recent = send(http, "tent-plus", 60, timestamp=now)[0]

        def questions(seconds_later):
            monkeypatch.setattr(pending, "time", SimpleNamespace(time=lambda: now + seconds_later))
            replies = (ask(http, user_id=user, explain=True) for user in (recent, earlier))
            return [reply["explanation"]["question"] for reply in replies]

        assert questions(2 * memory) == ["next_event", "next_visit"]
        assert questions(memory / 2) == ["next_visit", "next_visit"]


def test_bad_input_makes_no_trend_and_empties_no_list(bundle, tmp_path, monkeypatch):
    with in_process(bundle, state_dir=tmp_path) as app:
        http, now, live = app.http, time.time(), service_of(app).versions.live.recommender.live
        send(http, "launch", 60)
        send(http, "future", 200, timestamp=now + 300 * 86_400)
        send(http, "backfill", 900, timestamp=now - 30 * 86_400)
        times = [now - 1_900 * n for n in range(500)]
        keen = [{"user_id": "keen", "item_id": "cups-pro", "timestamp": at} for at in times[::-1]]
        http.post("/events", json={"events": keen}).raise_for_status()
        for call in range(ROOM // 1_000 + 1):
            made_up = [
                {"user_id": f"{call}-{n % 9}", "item_id": f"{call}-{n}"} for n in range(1_000)
            ]
            http.post("/events", json={"events": made_up}).raise_for_status()
        counts = {item: count(http, item) for item in ("launch", "future", "backfill", "0-0")}
        assert counts == {"launch": 60, "future": 0, "backfill": 0, "0-0": 0}
        assert count(http, "cups-pro") <= 2
        assert live.clock < time.time()
        assert len(live.catalog.ids) - len(live.catalog) == ROOM
        for fields in ({"model": "trending"}, {}, {"history": ["tent-plus"]}):
            found = listed(http, **fields)
            assert len(found) == 10
            assert set(found) - set(live.catalog.frame["item_id"]) <= {"launch", "backfill"}


def test_a_worker_goes_on_from_its_counts_after_each_kind_of_gap(bundle, caplog):
    def gaps():
        return [own.fields["cause"] for own in caplog.records if "gap" in own.getMessage()]

    def price():
        return app.http.get("/items?id=cups-pro").json()["items"][0]["price"]

    def put(http, value):
        http.put("/items", json={"items": [{"item_id": "cups-pro", "price": value}]})

    @contextlib.contextmanager
    def stalled():
        app.http.portal.call(polling.acquire)
        yield
        app.http.portal.call(polling.release)

    with (
        running_redis() as redis,
        in_process(bundle, redis_url=redis.url) as app,
        in_process(bundle, redis_url=redis.url, no_live=True) as other,
    ):
        polling, client = service_of(app).following._polling, StoreClient(bundle, None, redis.url)
        of_bundle = price()
        send(app.http, "launch", 3)
        with stalled():
            send(other.http, "launch", 100)
            put(other.http, 1)
            client.run(lambda store: trim_feed(store, 0))
        send(app.http, "launch", 1)
        eventually(lambda: (count(app.http), price()) == (4, 1))
        assert "trimmed" in gaps()

        backup = {key: redis.client.dump(key) for key in redis.client.keys("*")}
        send(app.http, "launch", 10)
        put(app.http, 2)
        with stalled():
            restore = redis.client.pipeline().flushall()
            [restore.restore(key, 0, dump) for key, dump in backup.items()]
            restore.execute()
        send(app.http, "launch", 1)
        eventually(lambda: (count(app.http), price()) == (15, 1))
        assert "rewound" in gaps()

        redis.client.flushall()
        send(app.http, "launch", 1)
        eventually(lambda: (count(app.http), price()) == (16, of_bundle))
        assert "emptied" in gaps()

        client.run(lambda store: store.update([], lambda _: (Writes(feed=[b"{damaged"]), None)))
        eventually(lambda: "passed over" in caplog.text)
        send(app.http, "launch", 1)
        eventually(lambda: count(app.http) == 17)


def test_while_the_store_is_down_the_counts_stand_and_a_new_version_waits(own_bundle):
    with running_redis() as redis, in_process(own_bundle, redis_url=redis.url) as app:
        send(app.http, "launch", 7)
        old = version(app.http)
        redis.kill()
        new = publish_copy(own_bundle).name
        eventually(lambda: app.metric("segue_reloads_total", result="failed"))
        eventually(lambda: app.metric("segue_feed_lag_seconds") > 0.5)
        assert (version(app.http), count(app.http)) == (old, 7)
        with in_process(own_bundle, redis_url=redis.url) as late:
            assert count(late.http) == 0
            redis.start()
            eventually(lambda: count(late.http) == 7)
        eventually(lambda: version(app.http) == new)
        assert count(app.http) == 7


def test_requests_are_answered_while_a_backlog_is_folded(bundle, tmp_path, monkeypatch):
    with in_process(bundle, state_dir=tmp_path) as app:
        live, folding, go_on = (
            service_of(app).versions.live.recommender.live,
            *[threading.Event() for _ in "ab"],
        )
        fold = live.fold
        monkeypatch.setattr(live, "fold", lambda own: (folding.set(), go_on.wait(60), fold(own)))
        monkeypatch.setattr(following, "SETTLE_SECONDS", 0.05)
        send(app.http, "launch", 3)
        assert folding.wait(60)
        send(app.http, "launch", 3)
        assert (len(listed(app.http)), count(app.http)) == (10, 0)
        go_on.set()
        eventually(lambda: count(app.http) == 6)


def test_the_feed_is_kept_for_the_oldest_version_until_its_events_have_faded(own_bundle, tmp_path):
    def days_kept(ago):
        manifest["data"]["counted_until"] = time.time() - ago * 86_400
        file.write_bytes(orjson.dumps(manifest))
        with in_process(own_bundle, state_dir=tmp_path) as app:
            return service_of(app).following.feed_seconds / 86_400

    def set_end(folder, end):
        manifest = orjson.loads((folder / "manifest.json").read_bytes())
        manifest["data"]["counted_until"], manifest["created"] = end, "2999-01-01T00:00:00Z"
        (folder / "manifest.json").write_bytes(orjson.dumps(manifest))
        return folder / "manifest.json", manifest

    file, manifest = set_end(Bundle(own_bundle).peek().path, 0)
    set_end(publish_copy(own_bundle), time.time())
    longest = manifest["models"]["trending"]["config"]["half_lives"][-1] / 86_400
    assert [days_kept(10), days_kept(9_000)] == pytest.approx([11, 4 * longest + 1], abs=0.01)


def test_context_steers_requests_batches_slots_and_score_even_after_a_flood(own_bundle, tmp_path):
    file = Bundle(own_bundle).peek().path / "manifest.json"
    manifest = orjson.loads(file.read_bytes())
    manifest["reading"]["context_columns"] = ["country"]
    file.write_bytes(orjson.dumps(manifest))
    (slots := tmp_path / "slots.toml").write_text('slots.french.context = { country = "FR" }')
    now, rushes = round(time.time()) - 9, {"DE": 90, "FR": 60}
    with in_process(own_bundle, state_dir=tmp_path, slots=slots) as app:
        for country, users in rushes.items():
            send(app.http, f"rush-{country}", users, context={"country": country})
        for call in range(2):
            flood = [
                {"user_id": n, "item_id": f"x{call}-{n}", "context": {"country": f"{call}-{n}"}}
                for n in range(1_000)
            ]
            app.http.post("/events", json={"events": flood}).raise_for_status()
        asked = [{"context": {"country": "FR"}}, {"slot": "french"}, {"context": {"country": "?"}}]
        requests = [own | {"model": "trending", "k": 1} for own in asked]
        results = app.http.post("/recommend/batch", json={"requests": requests}).json()["results"]
        assert [own["items"][0]["item_id"] for own in results] == ["rush-FR", "rush-FR", "rush-DE"]
        assert listed(app.http, **requests[0]) == ["rush-FR"]
        assert listed(app.http, **requests[0], candidates=["typo"]) == []
        assert len(service_of(app).versions.live.recommender.live._values.index) <= VALUES
        app.http.put("/items", json={"items": [{"item_id": "rush-FR", "colour": "blue"}]})

    rows = [(f"{c}{n}", f"rush-{c}", now, c) for c in rushes for n in range(rushes[c])]
    rows += [("mover", "cups-pro", now + n, c) for n, c in enumerate(["DE", "FR", None])]
    log = write_log(tmp_path / "log.csv", rows, ["user_id", "item_id", "timestamp", "country"])
    flags = ["--out", out := tmp_path / "out.csv", "--state-dir", tmp_path, "--model", "trending"]
    command = ["score", own_bundle, log, *flags, "--k", 1, "--include", "colour"]
    CliRunner().invoke(cli, list(map(str, command)), catch_exceptions=False)
    mover = pl.read_csv(out).filter(user_id="mover")
    assert mover["item_id", "colour"].row(0) == ("rush-FR", "blue")
