"""Callers on bare sockets: those that half-close, stall, don't read, or come in crowds."""

import contextlib
import json
import resource
import select
import shutil
import socket
from http.client import HTTPResponse, IncompleteRead

import httpx
import pytest

from servers import SEGUE, eventually, publish_copy, serving

MIB = 1 << 20
SMALL_BUFFERS = f"from segue_service.process import limits; limits.MAX_BUFFERED_BYTES = {3 * MIB}; "


@pytest.fixture(scope="module")
def served_bundle(bundle, tmp_path_factory):
    return shutil.copytree(bundle, tmp_path_factory.mktemp("served") / "bundle")


@pytest.fixture(scope="module")
def tight(served_bundle):
    """A server with small buffers, a short deadline and a key."""
    flags = ["--idle-seconds", 600, "--deadline-ms", 250, "--api-key", "k"]
    with serving(served_bundle, *flags, segue=[*SEGUE[:-1], SMALL_BUFFERS + SEGUE[-1]]) as server:
        server.http.headers.update({"x-api-key": "k", "connection": "close"})
        yield server


@pytest.fixture
def connect(tight):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(tight.connect())


def post(path, body, key="k"):
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nx-api-key: {key}\r\ncontent-length: {len(content)}\r\n\r\n"
    return head.encode() + content


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response, json.loads(response.read())


def slow_batch(items):
    return post("/recommend/batch", {"requests": [{"history": items[:9], "model": "epic"}] * 256})


def test_a_header_just_under_the_limit_passes_beside_a_large_body(server):
    headers = {"x": "a" * 60_000}
    assert server.http.post("/recommend", content=b"{}".ljust(MIB), headers=headers).is_success


@pytest.mark.parametrize("slow", [False, True])
def test_a_caller_that_half_closes_gets_its_reply(connect, items, slow):
    connection = connect()
    connection.sendall(slow_batch(items) if slow else post("/recommend", {}))
    connection.shutdown(socket.SHUT_WR)
    response, body = reply(connection)
    assert (response.status, len(body["results" if slow else "items"])) == (
        200,
        256 if slow else 10,
    )
    assert connection.recv(1) == b""


def test_pipelined_requests_are_all_answered_in_order_after_a_half_close(connect):
    connection = connect()
    connection.sendall(b"".join(post("/recommend", {"k": k}) for k in (1, 2, 3)))
    connection.shutdown(socket.SHUT_WR)
    replies = connection.makefile("rb").read().split(b"HTTP/1.1 200")[1:]
    assert [each.count(b"item_id") for each in replies] == [1, 2, 3]


def test_work_for_a_caller_that_has_closed_is_dropped(tight, connect, items):
    def left():
        return tight.metric("segue_requests_total", route="/recommend/batch", status="499")

    before, connection = left(), connect()
    connection.sendall(slow_batch(items))
    connection.close()
    eventually(lambda: left() == before + 1, 20)


def test_stalled_uploads_past_the_limit_are_closed_oldest_first(tight, connect):
    upload = post("/recommend", {"k": 1, "exclude": ["a" * 250] * 3_500})
    stalled = []
    for _ in range(6):
        stalled.append(connection := connect())
        connection.sendall(upload[:-1])
        assert tight.http.post("/recommend", json={}).is_success
    assert [reply(connection)[0].status for connection in stalled[:3]] == [503] * 3
    for connection in stalled[3:]:
        connection.sendall(upload[-1:])
    assert [reply(connection)[0].status for connection in stalled[3:]] == [200] * 3
    eventually(lambda: tight.logs("fill the buffers"))


def test_replies_that_nobody_reads_make_way_for_the_newest_however_large(tight, recommender):
    request = {"model": "popular", "k": 100, "include": recommender.catalog.frame.columns}
    callers = [socket.socket() for _ in range(3)]
    for connection in callers:
        # Small segments keep the kernel's buffers small, so the reply stays in the worker.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1_000)
        connection.connect(("127.0.0.1", tight.http.base_url.port))
        connection.sendall(post("/recommend/batch", {"requests": [request] * 256}))
        select.select([connection], [], [], 60)
    response, body = reply(callers[-1])
    assert (response.status, len(body["results"])) == (200, 256)
    with pytest.raises((ConnectionError, IncompleteRead)):
        reply(callers[0])
    for connection in callers:
        connection.close()


def test_pipelined_requests_count_against_the_buffers(connect):
    connection = connect()
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(1_000):
            connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n" * 5_000)


def test_a_flood_gets_ordinary_429s_and_other_callers_their_own_replies(tight, connect, items):
    flood = post("/recommend", {"history": items[:9], "model": "epic", "k": 40})
    callers = [connect() for _ in range(150)]
    before, refused = tight.metric("segue_requests_total", route="/recommend", status="429"), []
    answered, keyless, other = [], connect(), connect()
    for connection in callers:
        connection.sendall(flood)
    while len(refused) < 300:
        for connection in select.select(callers, [], [], 30)[0]:
            answered.append(found := reply(connection))
            refused += [found] if found[0].status == 429 else []
            connection.sendall(flood)
    keyless.sendall(flood.replace(b"key: k", b"key: x"))
    other.sendall(post("/recommend", {"model": "popular"}))
    assert [reply(connection)[0].status for connection in (keyless, other)] == [401, 200]
    refused += [found for found in map(reply, callers) if found[0].status == 429]
    assert {response.status for response, _ in answered} - {503} == {200, 429}
    assert {(r.headers["retry-after"], b["error"]["code"]) for r, b in refused} == {
        ("1", "overloaded")
    }
    request_ids = {response.headers["x-request-id"] for response, _ in refused}
    counted = tight.metric("segue_requests_total", route="/recommend", status="429") - before
    assert len(request_ids) == counted == len(refused)
    eventually(lambda: {line["request_id"] for line in tight.logs(":429,")} >= request_ids)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_short_of_descriptors_it_says_so_and_still_answers_and_reloads(
    tight, served_bundle, connect
):
    def version():
        with contextlib.suppress(httpx.TransportError, KeyError):
            return tight.http.get("/model").json()["version"]

    [worker] = tight.workers()
    limits = worker.rlimit(resource.RLIMIT_NOFILE)
    worker.rlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        for _ in range(300):
            connect()
        [line, *_] = eventually(lambda: tight.logs("Out of file descriptors"))
        assert line["limit"] == 256
        new = publish_copy(served_bundle).name
        eventually(lambda: version() == new)
        worker.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        eventually(lambda: tight.logs("Out of file descriptors, so no new version"))
    finally:
        worker.rlimit(resource.RLIMIT_NOFILE, limits)
    assert tight.logs("failed to load") == []
    assert tight.metric("segue_reloads_total", result="failed") == 0


def test_a_request_leaves_nothing_for_the_garbage_collector_to_pause_over(bundle, items):
    naming_garbage = (
        "import gc; from segue_service.process import worker; "
        "worker.GC_OBJECTS = 100; gc.set_debug(gc.DEBUG_COLLECTABLE); "
    )
    with serving(bundle, segue=[*SEGUE[:-1], naming_garbage + SEGUE[-1]]) as server:
        for _ in range(200):
            server.http.post("/recommend", json={"history": items[:2]}).raise_for_status()
        garbage = server.log_file.read_text()
    assert "gc: collectable" in garbage
    assert garbage.count("<RequestResponseCycle") < 10
