"""A real server with a short deadline, and callers on bare sockets: in crowds, or leaving."""

import contextlib
import json
import select
from http.client import HTTPResponse

import pytest

from servers import eventually, serving


@pytest.fixture(scope="module")
def tight(bundle):
    with serving(bundle, "--idle-seconds", 600, "--deadline-ms", 250) as server:
        yield server


@pytest.fixture
def connect(tight):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(tight.connect())


def post(path, body):
    content = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\ncontent-length: {len(content)}\r\n\r\n".encode() + content


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response, json.loads(response.read())


def test_work_for_a_caller_that_has_closed_is_dropped(tight, connect, items):
    def batched():
        return tight.metric("segue_batch_size_sum")

    before, connection = batched(), connect()
    slow = {"history": items[:9], "model": "epic", "k": 100}
    connection.sendall(post("/recommend/batch", {"requests": [slow] * 256}))
    eventually(lambda: batched() > before)
    connection.close()
    eventually(lambda: tight.metric("segue_requests_total", status="499") == 1)
    assert batched() < before + 256


def test_a_flood_gets_429s_that_are_counted_while_another_model_answers(tight, connect, items):
    flood = post("/recommend", {"history": items[:9], "model": "epic", "k": 40})
    callers, other = [connect() for _ in range(150)], connect()
    before, replies = tight.metric("segue_requests_total", route="/recommend", status="429"), []
    for connection in callers:
        connection.sendall(flood)
    while sum(response.status == 429 for response, _ in replies) < 300:
        assert len(replies) < 20_000, "The flood is too light to be refused."
        for connection in select.select(callers, [], [], 30)[0]:
            replies.append(reply(connection))
            connection.sendall(flood)
    other.sendall(post("/recommend", {"model": "popular"}))
    assert reply(other)[0].status == 200
    replies += map(reply, callers)
    assert {response.status for response, _ in replies} - {503} == {200, 429}
    refused = [(response, body) for response, body in replies if response.status == 429]
    assert {(r.headers["retry-after"], b["error"]["code"]) for r, b in refused} == {
        ("1", "overloaded")
    }
    request_ids = {response.headers["x-request-id"] for response, _ in refused}
    counted = tight.metric("segue_requests_total", route="/recommend", status="429") - before
    assert len(request_ids) == counted == len(refused)
    eventually(lambda: {line["request_id"] for line in tight.logs(":429,")} >= request_ids)
    other.sendall(flood)
    assert reply(other)[0].status == 200
