"""The Locust file, against a real service and against one that misbehaves."""

import itertools
import json
import runpy
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from segue.errors import InputError
from segue.readers.events import read_log
from tiny import write_log

SERVED = {"models": {"m": {"modes": ["a", "b"]}}, "exclude_seen": True, "data": {"items": 99}}


def reply(*item_ids, scores=(2, 1), **changes):
    items = [{"item_id": i, "score": s} for i, s in zip(item_ids, scores, strict=False)]
    return {"items": items, "model": "m", "mode": "a", "unknown_items": []} | changes


@contextmanager
def fake_service(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, SERVED)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send(*answer())

        def send(self, status, body):
            self.send_response(status)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "flags",
    [pytest.param([], marks=pytest.mark.slow), ["--rate", 100]],
    ids=["closed loop", "fixed rate"],
)
def test_count_equals_the_services_metrics(server, locust, recommender, flags):
    before = server.metric("segue_requests_total", route="/recommend")
    outcome = locust(server.url, *flags)
    assert (outcome.code, outcome.failures) == (0, 0), outcome.log
    after = server.metric("segue_requests_total", route="/recommend")
    assert sum(outcome.requests.values()) == after - before
    assert len(outcome.requests.keys() & map(str, recommender.registry.model_keys)) > 1


@pytest.mark.slow
def test_fixed_rate_sends_without_waiting_and_shows_the_wait(locust):
    arrived, crowd = [], threading.Event()

    def answer():
        """Nobody is answered until more are waiting than there are users."""
        arrived.append(None)
        if len(arrived) > 20:
            crowd.set()
        return 200 if crowd.wait(10) else 503, reply("x", "y")

    with fake_service(answer) as url:
        outcome = locust(url, "--rate", 50, "--k", 2, "--mix", "m", "--max-p99-ms", 1)
    assert (outcome.code, outcome.failures) == (1, 0)
    assert "above --max-p99-ms" in outcome.log


@pytest.mark.parametrize(
    ("allowed", "code"), [(0.1, 1), pytest.param(0.9, 0, marks=pytest.mark.slow)]
)
def test_error_rate_decides_the_exit_code(locust, allowed, code):
    answers = itertools.cycle(
        [(200, reply("x", "y")), (503, {}), (200, reply("x", "x")), (200, [])]
    )
    with fake_service(answers.__next__) as url:
        outcome = locust(url, "--k", 2, "--mix", "m:a", "--max-error-rate", allowed)
    assert outcome.code == code
    assert outcome.failures == pytest.approx(0.75 * outcome.requests["m:a"], abs=1)


@pytest.fixture
def traffic(root, tmp_path):
    rows = [
        ("u", "second", 1_700_000_060),
        ("u", "first", 1_700_000_000),
        ("v", "z", 1_700_000_000),
    ]
    log = read_log(write_log(tmp_path / "log.csv", rows))
    kind = runpy.run_path(root / "deploy/loadtest/traffic.py")["Traffic"]
    return lambda mix="": kind(log, SERVED, mix, 2)


def test_requests_are_the_prefixes_of_the_logs_histories_over_every_mode(traffic):
    source = traffic()
    drawn = [source.draw() for _ in range(200)]
    assert {name for name, _ in drawn} == {"m:a", "m:b"}
    histories = {tuple(entry["item_id"] for entry in body["history"]) for _, body in drawn}
    assert histories == {("first",), ("first", "second"), ("z",)}


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (reply("x", "y"), None),
        (reply("x", "y", model="popular", unknown_items=["seen"]), None),
        (reply("x"), "the wrong number of items"),
        (reply("x", "x"), "an item twice"),
        (reply("x", "y", scores=(1, 2)), "items out of order"),
        (reply("x", "seen"), "an item of the history"),
        (reply("x", "y", mode="b"), "another model than was asked for"),
    ],
)
def test_each_reply_is_checked(traffic, body, fault):
    request = {"history": [{"item_id": "seen"}], "model": "m", "mode": "a"}
    assert traffic().fault(request, body) == fault


@pytest.mark.parametrize("mix", ["other", "m:c", "m=0", "m=often"])
def test_bad_mix_is_refused(traffic, mix):
    with pytest.raises(InputError, match="--mix"):
        traffic(mix)
