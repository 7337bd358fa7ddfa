import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from segue.bundle.opening import Bundle
from segue.errors import InputError
from segue_service import create_app
from segue_service.process.cores import usable_cores
from segue_service.settings import ServeSettings
from servers import SEGUE, eventually, in_process, serving


def refusal(bundle, tmp_path, *flags):
    command = [*SEGUE, "serve", bundle, "--port", "0", "--state-dir", tmp_path / "state", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    lines = [line for line in done.stderr.splitlines() if not line.startswith("{")]
    assert (done.returncode, len(lines)) == (2, 1), done.stderr
    assert "Traceback" not in done.stderr
    return lines[0]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--workers", "0"], "--workers"),
        (["--host", "0.0.0.0"], "--no-auth"),
        (["--admin-key", "k"], "--api-key"),
        (["--slots", "missing.toml"], "missing.toml"),
    ],
)
def test_a_bad_flag_exits_2_with_one_message(bundle, tmp_path, flags, said):
    assert said in refusal(bundle, tmp_path, *flags)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"default_model": "nonesuch"}, "--default-model"),
        ({"redis_url": "localhost"}, "--redis-url"),
    ],
)
def test_a_flag_that_cannot_be_used_is_an_input_error(bundle, tmp_path, flags, said):
    with pytest.raises(InputError, match=said):
        create_app(bundle, state_dir=tmp_path, **flags)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_damaged_bundle_exits_2(own_bundle, tmp_path, workers):
    (Bundle(own_bundle).peek().path / "popularity.npy").write_bytes(b"")
    assert "popularity.npy" in refusal(own_bundle, tmp_path, "--workers", workers)


def test_a_port_in_use_exits_2(server, bundle, tmp_path):
    assert "in use" in refusal(bundle, tmp_path, "--port", str(server.http.base_url.port))


LOSES_ITS_GPU = """
from segue.runtimes.devices import device_errors
from segue.scorers.popular import PopularScorer
from segue_cli import main

def rank(scorer, queries, rank=PopularScorer.rank):
    with device_errors:
        if queries[0].k == 13:
            raise RuntimeError("CUDA failure 719: unspecified launch failure ; GPU=0")
    return rank(scorer, queries)

PopularScorer.rank = rank
main()
"""


def test_a_worker_whose_gpu_is_lost_says_so_and_exits(bundle):
    with serving(bundle, segue=[sys.executable, "-c", LOSES_ITS_GPU]) as server:
        reply = server.http.post("/recommend", json={"model": "popular", "k": 13})
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "device_lost")
        assert server.process.wait(60) == 1
        assert "unspecified launch failure" in server.logs("The GPU failed")[0]["cause"]


def test_a_worker_reads_the_same_settings_from_its_variables(bundle, monkeypatch):
    given = {"api_key": ["a", "b"], "redis_url": "redis://:p@r/0", "journal": True, "slots": None}
    settings = ServeSettings(bundle=bundle, deadline_ms=0.5, **given)
    for name, value in settings.as_variables().items():
        monkeypatch.setenv(name, value)
    assert ServeSettings().model_dump() == settings.model_dump()


def test_a_flag_wins_over_its_variable(bundle, monkeypatch):
    for name, value in {"PORT": "1", "WORKERS": "3", "NO_AUTH": "true", "API_KEY": ""}.items():
        monkeypatch.setenv(f"SEGUE_{name}", value)
    settings = ServeSettings(bundle=bundle, port=2)
    assert (settings.port, settings.workers, settings.no_auth, settings.api_key) == (2, 3, True, ())


@pytest.mark.parametrize(
    "given", [{"api_key": [""]}, {"cors_origin": ["shop.example"]}, {"deadline_ms": "nan"}]
)
def test_a_setting_that_could_not_work_is_refused_by_name(bundle, given):
    with pytest.raises(InputError, match=f"SEGUE_{next(iter(given)).upper()}"):
        ServeSettings(bundle=bundle, **given)


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "150000 100000\n"}, True),
        ({"cpu.max": "20000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if limited else 64)


@pytest.fixture(scope="module")
def slots(tmp_path_factory):
    path = tmp_path_factory.mktemp("slots") / "slots.toml"
    path.write_text("slots.home.k = 3")
    return path


@pytest.fixture(scope="module")
def pair_bundle(bundle, tmp_path_factory):
    return shutil.copytree(bundle, tmp_path_factory.mktemp("pair") / "bundle")


@pytest.fixture(scope="module")
def pair(pair_bundle, slots):
    env = {"SEGUE_DEFAULT_MODEL": "popular", "SEGUE_IDLE_SECONDS": "1"}
    with serving(pair_bundle, "--slots", slots, env=env, workers=2) as server:
        server.http.headers["connection"] = "close"
        yield server


@contextlib.contextmanager
def only(worker, server):
    """Pause the other workers, so that new connections reach this one."""
    others = [other for other in server.workers() if other != worker]
    for other in others:
        other.suspend()
        eventually(lambda other=other: other.status() == psutil.STATUS_STOPPED)
    try:
        yield
    finally:
        for other in others:
            other.resume()


def test_every_series_starts_at_zero(pair, recommender):
    zeros = [
        ("segue_requests_total", {"route": "/recommend/batch", "status": "429"}),
        ("segue_request_seconds_bucket", {"model": "isdsrec", "mode": "one_pass", "le": "0.00025"}),
        ("segue_fallbacks_total", {"reason": "history_store"}),
        ("segue_reloads_total", {"result": "failed"}),
        ("segue_reloads_total", {"result": "ok"}),
        ("segue_unknown_items_total", {}),
        ("segue_queue_depth", {}),
    ]
    assert [pair.metric(name, **labels) for name, labels in zeros] == [0] * len(zeros)
    manifest = recommender.manifest
    assert pair.metric("segue_model_info", version=manifest.version, device="cpu") == 1
    assert pair.metric("segue_model_created_timestamp_seconds") == manifest.created.timestamp()


def test_each_request_counts_once_whichever_worker_answers(pair, items):
    series = [
        ("segue_requests_total", {"route": "/recommend", "status": "200"}),
        ("segue_request_seconds_count", {"model": "popular"}),
        ("segue_stage_seconds_count", {"stage": "queue"}),
        ("segue_batch_size_sum", {}),
    ]
    before = [pair.metric(name, **labels) for name, labels in series]
    for worker in pair.workers():
        with only(worker, pair):
            for _ in range(5):
                reply = pair.http.post("/recommend", json={"history": items[:1]}).json()
                assert reply["model"] == "popular"
    after = [n + 10 for n in before]  # A worker fills its histograms just after its reply.
    eventually(lambda: [pair.metric(name, **labels) for name, labels in series] == after)


def test_events_and_availability_reach_the_other_worker(pair, items, user):
    first, second = pair.workers()
    with only(first, pair):
        pair.http.post("/events", json={"events": [{"user_id": user, "item_id": items[0]}]})
        pair.http.put("/items/availability", json={"unavailable": [items[1]]})
    with only(second, pair):
        assert len(pair.http.get(f"/users/{user}/history").json()["history"]) == 1
        body = {"candidates": [items[1]]}
        eventually(lambda: pair.http.post("/recommend", json=body).json()["items"] == [])


def test_an_idle_connection_is_closed(pair):
    with pair.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert connection.makefile("rb").read().endswith(b'{"status":"ok"}')


def home_sizes(pair):
    sizes = []
    for worker in pair.workers():
        with only(worker, pair):
            sizes.append(len(pair.http.post("/recommend", json={"slot": "home"}).json()["items"]))
    return sizes


def test_a_changed_slots_file_reaches_every_worker(pair, slots):
    assert home_sizes(pair) == [3, 3]
    slots.write_text("slots.home.k = 4")
    eventually(lambda: pair.metric("segue_slot_reloads_total", result="ok") == 2)
    assert home_sizes(pair) == [4, 4]


@pytest.mark.slow
def test_a_dead_worker_is_logged_and_the_other_serves_until_a_replacement_can_start(
    pair, pair_bundle, slots
):
    sizes = home_sizes(pair)
    counted = pair.metric("segue_requests_total", route="/recommend")
    slots.write_text("not TOML")
    hidden = (pair_bundle / "versions").rename(pair_bundle / "hidden")
    eventually(lambda: pair.logs("is not TOML"))
    dead, healthy = pair.workers()
    dead.kill()
    [death] = eventually(lambda: pair.logs("A worker died"))
    assert (death["level"], death["pid"]) == ("error", dead.pid)
    [failure, *_] = eventually(lambda: pair.logs("failed to start"))
    assert "has no version" in failure["cause"]
    assert pair.workers() == [healthy]
    assert pair.metric("segue_requests_total", route="/recommend") == counted
    assert home_sizes(pair) == sizes[:1]
    (pair_bundle / "current").write_text("missing")  # The replacement takes the last good version.
    hidden.rename(pair_bundle / "versions")
    eventually(lambda: len(pair.workers()) == 2)
    assert pair.metric("segue_requests_total", route="/recommend") == counted + 1
    assert home_sizes(pair) == sizes


def test_workers_stop_when_their_parent_is_killed(pair):
    """The last use of `pair`."""

    def has_stopped(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    workers = pair.workers()
    pair.process.kill()
    eventually(lambda: all(map(has_stopped, workers)))
    assert len(workers) == 2
    assert list(pair.log_file.parent.glob("segue-workers-*")) == []


@pytest.mark.slow
def test_a_hung_worker_is_killed_and_replaced(bundle):
    with serving(bundle, workers=2) as server:
        hung = server.workers()[0]
        hung.suspend()
        eventually(lambda: hung not in server.workers() and len(server.workers()) == 2)
        assert hung.pid in [line["pid"] for line in server.logs("A worker died")]


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_request_in_flight_and_exits_0(bundle, workers):
    def refuses_connections():
        try:
            server.connect().close()
        except ConnectionError:
            return True

    with (
        serving(bundle, workers=workers) as server,
        server.connect() as connection,
        server.connect() as idle,
    ):
        idle.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert idle.recv(4096).startswith(b"HTTP/1.1 200")
        head = b"POST /recommend HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n"
        connection.sendall(head)
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        # With several workers, their parent holds the port until they have all finished.
        eventually(refuses_connections if workers == 1 else lambda: idle.recv(4096) == b"")
        connection.sendall(b"{}")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
        assert [line["status"] for line in server.logs('"/recommend"')] == [200]


def test_while_draining_new_requests_are_answered_and_told_to_move_on(bundle):
    with serving(bundle, "--drain-seconds", 60) as server:
        server.process.terminate()
        eventually(lambda: server.http.get("/model").headers.get("connection") == "close")
        assert server.http.post("/recommend", json={}).status_code == 200
        server.process.kill()


def test_under_overload_callers_are_refused_and_an_idle_server_takes_any_batch(
    bundle, items, tmp_path
):
    largest = {"requests": [{"history": items[:20], "k": 100}] * 256}
    with in_process(bundle, state_dir=tmp_path, deadline_ms=0.01) as server:
        with ThreadPoolExecutor(4) as pool:
            flood = list(
                pool.map(lambda _: server.http.post("/recommend/batch", json=largest), range(12))
            )
        refused = [response for response in flood if response.status_code != 200]
        assert set() < {response.status_code for response in refused} <= {429, 503}
        assert {response.headers["retry-after"] for response in refused} == {"1"}
        results = server.http.post("/recommend/batch", json=largest).json()["results"]
        assert [len(result["items"]) for result in results] == [100] * 256
