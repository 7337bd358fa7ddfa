"""A real nginx with the deployed settings, in front of a real service. Its limits are lower."""

import contextlib
import json
import select
import socket
import subprocess
import tempfile
from http.client import HTTPResponse
from pathlib import Path

import httpx
import psutil
import pytest

from programs import program
from segue.client import Client
from servers import eventually, free_port

IN_FLIGHT, FROM_ONE_ADDRESS = 3, 6
REQUEST = b"POST /recommend HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n{}"


@pytest.fixture
def proxy(root, server):
    with tempfile.TemporaryDirectory() as folder:
        port, text = free_port(), (root / "deploy/nginx/nginx.conf").read_text()
        changes = {
            "/tmp/": f"{folder}/",
            "segue:8000": server.url.removeprefix("http://"),
            "listen 8080": f"listen 127.0.0.1:{port}",
            "max_conns=512": f"max_conns={IN_FLIGHT}",
            "addresses 2048": f"addresses {FROM_ONE_ADDRESS}",
            "_timeout 15s": "_timeout 3s",
        }
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        (config := Path(folder, "nginx.conf")).write_text(text)
        command = [program("nginx"), "-e", "stderr", "-c", config]
        with (
            subprocess.Popen([*command, "-g", "daemon off; master_process off;"]) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
        ):
            try:
                eventually(lambda: answers(http, process))
                yield http
            finally:
                process.terminate()


def answers(http, process):
    assert process.poll() is None
    with contextlib.suppress(httpx.ConnectError):
        return http.get("/readyz").is_success


@pytest.fixture
def send(proxy):
    def send(data):
        address = proxy.base_url.host, proxy.base_url.port
        connection = stack.enter_context(socket.create_connection(address, 60))
        connection.sendall(data)
        return connection

    with contextlib.ExitStack() as stack:
        yield send


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    code = json.loads(response.read()).get("error", {}).get("code")
    return response.status, code, response.headers["retry-after"]


def test_odd_ids_large_bodies_and_the_consoles_calls_pass_but_metrics_do_not(proxy):
    with Client(str(proxy.base_url), timeout=60) as client:
        for user_id in ("by/proxy", "by proxy//%2F?", ".."):
            client.send_events([{"user_id": user_id, "item_id": user_id}])
            assert client.history(user_id)[-1]["item_id"] == user_id
    assert proxy.post("/recommend", json={}, headers={"origin": str(proxy.base_url)}).is_success
    assert proxy.post("/recommend", content=b"{}".ljust(1 << 20)).is_success
    too_large = proxy.post("/recommend", content=b"{}".ljust((1 << 20) + 1))
    assert (too_large.status_code, too_large.json()["error"]["code"]) == (413, "too_large")
    assert proxy.get("/metrics").status_code == 404


def test_slow_callers_never_reach_the_service_and_are_closed(proxy, send, server):
    before = server.metric("segue_requests_total", route="/recommend")
    slow = [send(start) for start in (b"", REQUEST[:30], *[REQUEST[:-1]] * (IN_FLIGHT + 1))]
    assert proxy.post("/recommend", json={}).is_success
    for connection in slow:
        with contextlib.suppress(ConnectionResetError):
            assert connection.recv(1) == b""
    assert server.metric("segue_requests_total", route="/recommend") == before + 1


def test_requests_past_the_cap_are_refused_while_the_service_is_busy(send, server):
    [worker] = server.workers()
    worker.suspend()
    try:
        eventually(lambda: worker.status() == psutil.STATUS_STOPPED)
        callers = [send(REQUEST) for _ in range(IN_FLIGHT + 1)]
        [refused] = eventually(lambda: select.select(callers, [], [], 0)[0])
        assert reply(refused) == (503, "unavailable", "1")
    finally:
        worker.resume()
    assert [reply(each)[0] for each in callers if each is not refused] == [200] * IN_FLIGHT


def test_one_address_cannot_hold_every_connection(send):
    uploads = [send(REQUEST[:-1]) for _ in range(FROM_ONE_ADDRESS + 1)]
    [refused, *_] = select.select(uploads, [], [], 60)[0]
    assert reply(refused) == (429, "overloaded", "1")
