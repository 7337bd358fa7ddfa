import json
import socket

import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from segue_service import create_app
from segue_service.http.app import openapi

EVENT = {"user_id": "u", "item_id": "a"}
MIB = 1 << 20


def refusal(response, status):
    assert response.status_code == status, response.text
    [(name, error)] = response.json().items()
    assert (name, set(error)) == ("error", {"code", "message"})
    return error["message"]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/recommend", b"", "body"),
        ("/recommend", b"not json", "body"),
        ("/recommend", b"[]", "object"),
        ("/recommend", b'{"k": 1,\n "history": ' + b"[" * 100_000, "history"),
        ("/recommend", b'{"k": 1, "user_id": "\xff"}', "user_id"),
        ("/recommend", b'{"k": 1, "user_id": "\\ud800"}', "user_id"),
        ("/recommend", b'{"k": NaN}', "k"),
        ("/recommend", b'{"history": [{"item_id": "a", "timestamp": NaN}]}', "timestamp"),
        ("/recommend", {"histroy": []}, "histroy"),
        ("/recommend", {"k": 501}, "k"),
        ("/recommend", {"history": ["a"] * 5_001}, "history"),
        ("/recommend", {"candidates": ["a"] * 10_001}, "candidates"),
        ("/recommend", {"exclude": ["a"] * 10_001}, "exclude"),
        ("/recommend", {"user_id": "u" * 257}, "user_id"),
        ("/recommend", {"filter": {"price": ["cheap"]}}, "filter.price"),
        ("/recommend", {"include": ["weight"]}, "weight"),
        ("/recommend", {"model": "popular", "mode": "clean"}, "mode"),
        ("/recommend", {"at": "soon"}, "at:"),
        ("/recommend", {"at": True}, "at:"),
        ("/recommend", {"at": "2999-01-01"}, "at:"),
        ("/recommend", b'{"at": 1e999}', "at:"),
        ("/recommend", {"cart": ["a"] * 201}, "cart"),
        ("/recommend", {"cart": "a"}, "cart"),
        ("/recommend", {"only_seen": "yes"}, "only_seen"),
        ("/recommend", {"slot": "home"}, "slot"),
        ("/recommend", {"boost": [{"items": ["a"], "factor": 0}]}, "boost.0.factor"),
        ("/recommend", {"boost": [{"items": ["a"], "factor": -2}]}, "boost.0.factor"),
        ("/recommend", b'{"boost": [{"items": ["a"], "factor": 1e999}]}', "boost.0.factor"),
        ("/recommend", b'{"boost": [{"items": ["a"], "factor": NaN}]}', "boost"),
        ("/recommend", {"boost": [{"factor": 2}]}, "boost.0"),
        ("/recommend", {"boost": [{"filter": {"weight": 1}, "factor": 2}]}, "weight"),
        ("/recommend", {"boost": [{"items": ["a"], "factor": 2}] * 17}, "boost"),
        ("/recommend", {"pin": [{"item_id": i, "position": 1} for i in "ab"]}, "position 1"),
        ("/recommend", {"pin": [{"item_id": "a", "position": 0}]}, "pin.0.position"),
        ("/recommend", {"pin": [{"item_id": n, "position": n} for n in range(1, 52)]}, "pin"),
        ("/recommend", {"user_id": "u", "max_shown": {"times": 1, "days": 1}}, "--journal"),
        ("/similar", {"item_id": "a", "slot": "home"}, "slot"),
        ("/recommend/batch", {"requests": [{}] * 257}, "requests"),
        ("/recommend/batch", {"requests": [{"k": 101}] * 256}, "25,600"),
        ("/recommend/batch", {"requests": [{"history": ["a"] * 4_600}] * 11}, "50,000"),
        ("/similar", {}, "item_id"),
        ("/events", {"events": [EVENT] * 1_001}, "events"),
        ("/events", {"events": [{**EVENT, "timestamp": "2999-01-01"}]}, "events.0.timestamp"),
        ("/events", {"events": [{**EVENT, "price": 1}]}, "events.0.price"),
        ("/users/u/merge", {}, "from"),
        ("/users/%FF/merge", {"from": "g"}, "user_id"),
        (f"/users/{'u' * 257}/merge", {"from": "g"}, "user_id"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_422_that_names_the_field(server, path, body, field):
    content = body if isinstance(body, bytes) else json.dumps(body)
    assert field in refusal(server.http.post(path, content=content), 422)


def test_stored_events_count_towards_a_batchs_limit(server, user):
    server.http.post("/events", json={"events": [{**EVENT, "user_id": user}] * 1_000})
    statuses = [
        server.http.post("/recommend/batch", json={"requests": [{"user_id": user}] * size})
        for size in (50, 51)
    ]
    assert [response.status_code for response in statuses] == [200, 422]


def test_one_bad_event_stores_none(server, user):
    events = [{**EVENT, "user_id": user}, {"user_id": user}]
    refusal(server.http.post("/events", json={"events": events}), 422)
    assert server.http.get(f"/users/{user}/history").json() == {"history": []}


def test_an_item_cannot_be_both_available_and_not(server):
    body = {"available": ["a"], "unavailable": ["a"]}
    assert "available" in refusal(server.http.put("/items/availability", json=body), 422)


@pytest.mark.parametrize("send", [bytes, lambda body: iter([body[:9], body[9:]])])
def test_a_body_may_be_one_mebibyte_whether_chunked_or_not(server, send):
    assert server.http.post("/recommend", content=send(b"{}".ljust(MIB))).status_code == 200
    refusal(server.http.post("/recommend", content=send(b"{}".ljust(MIB + 1))), 413)


def test_a_header_just_under_the_limit_passes_beside_a_large_body(server):
    headers = {"x": "a" * 60_000}
    assert server.http.post("/recommend", content=b"{}".ljust(MIB), headers=headers).is_success


def test_replies_with_no_body_or_no_parser_are_sent_too(server):
    assert server.http.head("/healthz").status_code == 200
    with server.connect() as connection:
        connection.sendall(b"hello\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_pipelined_requests_are_answered_in_order(server):
    request = b'POST /recommend HTTP/1.1\r\n%scontent-length: 8\r\n\r\n{"k": %d}'
    with server.connect() as connection:
        headers = (b"", b"", b"connection: close\r\n")
        connection.sendall(b"".join(request % (each, k) for k, each in enumerate(headers, 1)))
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200")[1:]
    assert [each.count(b"item_id") for each in replies] == [1, 2, 3]


def test_a_client_that_asks_for_http_2_is_told_not_to(server):
    headers = {"connection": "upgrade, close", "upgrade": "h2c"}
    assert "HTTP/1.1" in refusal(server.http.post("/recommend", json={}, headers=headers), 400)


def test_unknown_routes_and_methods_have_the_one_error_shape(server):
    refusal(server.http.get("/nowhere"), 404)
    refusal(response := server.http.put("/users/u/history"), 405)
    assert response.headers["allow"] == "GET, DELETE"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"POST /events HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n", b"413"),
        (b"GET /model HTTP/1.1\r\nx: " + b"a" * 600_000, b"431"),
        (b"GET /model HTTP/1.1\r\nx: " + b"a" * 70_000, b"431"),
        (b"GET /model HTTP/1.1\r\nx: " + b"a" * 70_000 + b"\r\n\r\n", b"431"),
        (
            b"POST /events HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: " + b"a" * 140_000,
            b"431",
        ),
        (b"GET /" + b"a" * 70_000 + b" HTTP/1.1\r\n\r\n", b"431"),
    ],
    ids=["body never sent", "endless header", "stalled header", "70 kB", "trailer", "URL"],
)
def test_oversized_http_is_refused_without_waiting_for_the_rest(server, sent, status):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 30) as connection:
        connection.send(sent)
        reply = connection.recv(4096)
        while not reply.endswith(b"}}"):
            reply += connection.recv(4096) or pytest.fail(f"cut short: {reply}")
    assert reply.split()[1] == status
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["error"]["message"]


@pytest.fixture(scope="module")
def spec(bundle, tmp_path_factory):
    """Of an app of its own, as generated calls change availability."""
    app = create_app(bundle, state_dir=tmp_path_factory.mktemp("state"), no_auth=True)
    with TestClient(app):
        yield schemathesis.openapi.from_asgi("/openapi.json", app)


@pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("path", "method"),
    [(path, method) for path, item in openapi()["paths"].items() for method in item],
)
def test_generated_requests_get_no_5xx_and_no_reply_off_the_schema(spec, path, method, thorough):
    operation = spec[path][method]
    modes = list(GenerationMode) if thorough and operation.body else [GenerationMode.POSITIVE]

    @settings(max_examples=25 if thorough else 6, suppress_health_check=list(HealthCheck))
    @given(strategies.one_of([operation.as_strategy(mode) for mode in modes]))
    def check(case):
        case.call_and_validate(
            checks=[
                not_a_server_error,
                checks.status_code_conformance,
                checks.content_type_conformance,
                checks.response_schema_conformance,
            ]
        )

    check()
