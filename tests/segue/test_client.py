import asyncio
import contextlib
import inspect
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from segue.client import AsyncClient, Client, ServiceError
from segue.errors import RequestError
from servers import free_port, serving


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    slots = tmp_path_factory.mktemp("slots") / "slots.toml"
    slots.write_text("[slots.home]\nk = 4")
    keys = "--api-key", "key", "--admin-key", "admin"
    with serving(bundle, *keys, "--slots", slots, "--no-live") as running:
        yield running


class Blocking:
    """Drives an `AsyncClient` as if it were a `Client`, so that both pass the same tests."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        return lambda *args, **named: self._runner.run(getattr(self._client, name)(*args, **named))


@pytest.fixture(params=["sync", "async"])
def connect(request):
    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:

        def open_client(url, **options):
            options = {"key": "admin", "timeout": 60} | options
            if request.param == "sync":
                return stack.enter_context(Client(url, **options))
            client = Blocking(AsyncClient(url, **options), runner)
            return stack.enter_context(contextlib.closing(client))

        yield open_client


@contextlib.contextmanager
def unreliable(server, *faults):
    """A proxy to the server. It meets the first calls with these faults, and lists every call."""
    faults, seen = list(faults), []

    class Proxy(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(body)
            fault = faults.pop(0) if faults else None
            if isinstance(fault, int):
                reply = httpx.Response(fault, text="<html>")
            elif fault == "hang":
                self.rfile.read()
                return
            else:
                headers = {"authorization": self.headers["authorization"]}
                reply = server.http.request(self.command, self.path, content=body, headers=headers)
            if fault != "lose the reply":
                self.send_response_only(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)

        do_GET = do_POST = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", seen
        finally:
            proxy.shutdown()


def test_a_shop_can_do_everything_through_the_client(server, connect, recommender):
    client, when = connect(server.url), datetime(2020, 1, 1, tzinfo=UTC)
    [tent] = client.search("tent", limit=1)
    event = {"item_id": tent["item_id"], "timestamp": when}
    user, guest = f"shop/{uuid.uuid4()}", uuid.uuid4().hex
    assert client.send_events([{"user_id": guest, **event}]) == (1, 0)
    assert client.merge(user, guest_id=guest) == 1
    assert client.history(user) == [{**event, "timestamp": 1_577_836_800}]

    reply = client.recommend(user_id=user, k=3, at=when, include=["title"])
    expected = recommender.recommend([event], k=3, at=when, include=["title"]).items
    assert [(i.item_id, i.attributes) for i in reply.items] == [
        (i.item_id, i.attributes) for i in expected
    ]
    assert reply.version == client.model()["version"]

    best = reply.items[0].item_id
    assert client.set_availability(unavailable={best}) == 1
    assert client.similar(tent["item_id"], candidates=[best]).items == []
    assert client.set_availability(replace=True) == 0
    good, bad = client.recommend_batch([{"history": [event], "k": 1}, {"k": 0}])
    assert (good.items[0].item_id, bad.code) == (best, "invalid_request")
    assert client.erase(user) == 1


def test_a_list_is_steered_as_in_python(server, connect, recommender):
    client, ids = connect(server.url), recommender.catalog.ids
    fields = {
        "at": datetime(2025, 6, 1, tzinfo=UTC),
        "cart": ids[:1],
        "only_seen": True,
        "boost": [{"items": ids[1:2], "factor": 1e9}],
        "pin": [{"item_id": ids[2], "position": 1}],
        "candidates": [*ids[:6], "no such item"],
    }
    reply, expected = client.recommend(ids[:5], **fields), recommender.recommend(ids[:5], **fields)
    assert [item.item_id for item in reply.items] == [item.item_id for item in expected.items]
    assert [item.item_id for item in reply.items[:2]] == [ids[2], ids[1]]
    assert (len(reply.items), reply.unknown_candidates) == (4, ["no such item"])


def test_a_page_and_its_endless_row_are_as_in_python(server, connect, recommender):
    client, history = connect(server.url), ["tent-plus"]
    sale = {"column": "price", "from": date(2020, 1, 1)}
    rows = [{"item_id": "lead-pro", "k": 3}, {"boost": [sale], "diversity": 0.5, "cursor": True}]
    replies, expected = (own.recommend_page(rows, history) for own in (client, recommender))
    assert [(r.cursor, r.is_paged) for r in replies] == [(None, False), (expected[1].cursor, True)]
    more = rows[1] | {"cursor": replies[1].cursor}
    replies.append(client.recommend(history, **more))
    expected.append(recommender.recommend(history, **more))
    assert [[i.item_id for i in r.items] for r in replies] == [
        [i.item_id for i in r.items] for r in expected
    ]


def test_a_slots_k_applies_unless_the_caller_gives_one(server, connect):
    client = connect(server.url)
    replies = (
        client.recommend(slot="home"),
        client.similar("tent-plus", slot="home"),
        client.recommend(k=10, slot="home"),
    )
    assert [(len(one.items), one.slot) for one in replies] == [(k, "home") for k in (4, 4, 10)]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_is_a_history_and_nothing_else(server, connect, library):
    client, frame_of = connect(server.url), pytest.importorskip(library).DataFrame
    events = [
        {"item_id": "tent-plus", "timestamp": datetime(2025, 1, 2), "event_type": "view"},
        {"item_id": "camera-pro", "timestamp": datetime(2025, 1, 1), "event_type": None},
    ]
    frame = frame_of([event | {"user_id": "u", "price": 3} for event in events])
    expected = client.recommend(events)
    for reply in (client.recommend(frame), *client.recommend_batch([{"history": frame}])):
        assert (reply.items, reply.source, reply.unknown_items) == (expected.items, "model", [])
    for misuse, message in (
        (lambda: client.recommend(frame_of({"sku": ["a"]})), "history: .* column item_id"),
        (lambda: client.recommend(cart=frame), "DataFrame"),
        (lambda: client.send_events(frame), "events: is a data frame"),
    ):
        with pytest.raises(RequestError, match=message):
            misuse()


@pytest.mark.parametrize(
    ("count", "padding", "calls"), [(1_000, "", 1), (2_001, "", 3), (900, "日" * 240, 2)]
)
def test_events_are_split_at_the_services_limits(server, connect, count, padding, calls):
    user = uuid.uuid4().hex[:8] + padding
    events = (
        {"user_id": f"{user}{n // 100}", "item_id": f"{padding}{n}", "timestamp": 1.7e9 + n}
        for n in range(count)
    )
    with unreliable(server) as (url, seen):
        assert connect(url).send_events(events) == (count, 0)
    assert len(seen) == calls
    sent = [event["item_id"] for body in seen for event in json.loads(body)["events"]]
    assert sent == [f"{padding}{n}" for n in range(count)]


def test_a_failed_upload_says_where_to_go_on_from(server, connect):
    client, user = connect(server.url), uuid.uuid4().hex
    events = [{"user_id": f"{user}{n // 100}", "item_id": n} for n in range(1_002)]
    events[-1] |= {"request_id": "r", "quantity": 2, "value": Decimal("9.90"), "timestamp": "soon"}
    with pytest.raises(ServiceError, match=r"first 1,000 events were stored.*timestamp") as raised:
        client.send_events(events)
    assert (raised.value.status, raised.value.events_sent) == (422, 1_000)
    del events[-1]["timestamp"]
    assert client.send_events(events[raised.value.events_sent :]) == (2, 0)
    assert [len(client.history(f"{user}{n}")) for n in (9, 10)] == [100, 2]


def test_a_refusal_is_raised_with_its_code_and_is_not_retried(server, connect):
    with unreliable(server) as (url, seen), pytest.raises(ServiceError, match="admin") as raised:
        connect(url, key="key").history("u")
    assert (raised.value.status, raised.value.code, len(seen)) == (403, "forbidden", 1)


def test_events_whose_reply_was_lost_are_resent_and_stored_once(server, connect):
    user = uuid.uuid4().hex
    events = [{"user_id": user, "item_id": "a"}] * 2
    with unreliable(server, "lose the reply") as (url, _):
        assert connect(url).send_events(events) == (0, 2)
    assert connect(server.url).erase(user) == 2
    assert "event_id" not in events[0]


@pytest.mark.parametrize("fault", ["lose the reply", 503])
def test_a_change_that_may_have_been_made_is_not_repeated(server, connect, fault):
    for change in (lambda client: client.erase("u"), lambda client: client.set_availability()):
        with unreliable(server, fault) as (url, seen), pytest.raises(ServiceError):
            change(connect(url))
        assert len(seen) == 1


def test_any_call_is_repeated_after_429_and_reads_after_503(server, connect):
    with unreliable(server, 429, None, 503) as (url, seen):
        client = connect(url)
        assert client.erase("nobody") == 0
        assert len(client.recommend(iter(["a"]), k=2).items) == 2
    assert [json.loads(body)["history"] for body in seen[2:]] == [["a"], ["a"]]


def test_a_hung_or_absent_service_raises_once_the_retries_are_spent(server, connect):
    with unreliable(server, "hang", "hang") as (url, seen), pytest.raises(ServiceError) as raised:
        connect(url, timeout=0.2, retries=1).model()
    assert (raised.value.code, len(seen)) == ("unreachable", 2)
    with pytest.raises(ServiceError, match="did not answer"):
        connect(f"http://127.0.0.1:{free_port()}", retries=0).model()


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = (name for name in vars(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)) for name in [*public, "__init__"]}

    assert methods(Client) == methods(AsyncClient)


def test_threads_that_share_a_client_never_share_its_connections(server, monkeypatch):
    together, used, request = threading.Barrier(4), [], httpx.Client.request

    def meet(http, *arguments, **options):
        used.append(http)
        together.wait(60)
        return request(http, *arguments, **options)

    monkeypatch.setattr(httpx.Client, "request", meet)
    with Client(server.url, key="key", timeout=60) as client, ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(lambda k: len(client.recommend(k=k).items), range(1, 9)))
    assert sizes == list(range(1, 9))
    assert len(set(used[:4])) == len(set(used)) == 4
    assert all(http.is_closed for http in used)
