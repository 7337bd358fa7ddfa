"""Pages, cursors and similar items for a stored user, through the service."""

import runpy
import shutil
from pathlib import Path

import orjson
import pytest

from segue.client import Client
from servers import eventually, publish_copy, serving

KEY = "api-key".ljust(32, "x")
SLOTS = """
[slots.sale]
k = 4
pin = [{ item_id = "gone", position = 1 }, { item_id = "cups-pro", position = 2 }]

[slots.fresh]
k = 3
max_shown = { times = 1, days = 1 }

[slots.endless]
k = 30
[slots.endless.experiment]
name = "variety"
arms.a = { share = 0.5, cursor = true, diversity = 0.3 }
arms.b = { share = 0.5, cursor = true, model = "trending" }
"""


@pytest.fixture(scope="module")
def folder(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    shutil.copytree(bundle, folder / "bundle")
    (folder / "slots.toml").write_text(SLOTS)
    return folder


@pytest.fixture(scope="module")
def keyed(folder):
    flags = ["--api-key", KEY, "--slots", folder / "slots.toml", "--journal"]
    with serving(folder / "bundle", *flags, "--deadline-ms", 60_000) as running:
        yield running


@pytest.fixture
def own(keyed, user):
    """A client that has only the user's token."""
    with Client(key=KEY) as signer, Client(keyed.url, key=signer.token(user), timeout=60) as client:
        yield client


def ids(*replies):
    return [item.item_id for reply in replies for item in reply.items]


def test_a_page_reads_the_history_once_and_each_row_is_a_list_of_its_own(keyed, own, user):
    own.send_events([{"user_id": user, "item_id": "tent-plus"}])
    reads = keyed.metric("segue_stage_seconds_count", stage="history")
    rows = [{"slot": "sale"}, {"slot": "endless"}, {"item_id": "lead-pro"}, {"k": 5}]
    replies = own.recommend_page(rows, user_id=user)
    assert keyed.metric("segue_stage_seconds_count", stage="history") == reads + 1
    assert len(set(ids(*replies))) == 4 + 30 + 10 + 5
    assert ids(replies[0]) == ids(own.recommend(user_id=user, slot="sale"))
    assert [reply.source for reply in replies] == ["model"] * 4
    assert len({reply.request_id for reply in replies}) == 4
    assert [reply.arm in ("a", "b") for reply in replies] == [False, True, False, False]
    # The journal has every row, so `max_shown` leaves them all out.
    [fresh] = own.recommend_page([{"slot": "fresh", "k": 200}], user_id=user)
    assert len(fresh.items) > 100
    assert set(ids(fresh)).isdisjoint(ids(*replies))


def test_an_endless_list_outlives_new_events_and_a_new_version(keyed, own, user, folder, items):
    pages = [own.recommend(user_id=user, slot="endless")]
    while pages[-1].cursor:
        own.send_events([{"user_id": user, "item_id": ids(pages[-1])[-1]}])
        if len(pages) == 2:
            version = publish_copy(folder / "bundle").name
            eventually(lambda version=version: own.recommend().version == version)
        pages.append(own.recommend(user_id=user, slot="endless", cursor=pages[-1].cursor))
    assert len(ids(*pages)) == len(set(ids(*pages)))
    assert set(ids(*pages)) >= set(items)
    assert pages[0].version != pages[-1].version


def test_a_service_with_another_key_or_none_takes_the_cursor(server, own, user):
    first = own.recommend(user_id=user, cursor=True)
    body = {"user_id": user, "cursor": first.cursor}
    second = server.http.post("/recommend", json=body).json()["items"]
    assert len({*ids(first), *(item["item_id"] for item in second)}) == 20
    refused = server.http.post("/recommend", json=body | {"user_id": "someone-else"})
    assert (refused.status_code, refused.json()["error"]["message"][:7]) == (422, "cursor:")


def test_similar_items_lack_what_the_stored_user_dislikes(own, user):
    first, *rest = ids(own.similar("tent-plus", 6))
    own.send_events([{"user_id": user, "item_id": first, "event_type": "dislike"}])
    assert ids(own.similar("tent-plus", 5, user_id=user)) == rest


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/recommend/page", {"rows": [{}]}),
        ("/similar", {"item_id": "tent-plus"}),
        ("/recommend", {"cursor": True}),
    ],
)
def test_a_token_is_for_its_own_user_only(keyed, path, body):
    with Client(key=KEY) as signer:
        headers = {"authorization": f"Bearer {signer.token('me')}"}
    asked = [body | {"user_id": name} for name in ("me", None, "you")]
    replies = [keyed.http.post(path, json=own, headers=headers) for own in asked]
    assert [reply.status_code for reply in replies] == [200, 200, 403]


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([{}, {"user_id": "you"}], "rows.1.user_id: unknown field"),
        ([{}, {"slot": "nowhere"}], "rows.1.slot: "),
        ([{"cursor": "abc"}], "rows.0.cursor: is damaged"),
        ([{}] * 50_000, "rows: "),
    ],
    ids=range(4),
)
def test_a_bad_row_is_named(server, rows, named):
    reply = server.http.post("/recommend/page", content=orjson.dumps({"rows": rows}))
    assert (reply.status_code, reply.json()["error"]["message"][: len(named)]) == (422, named)


def test_a_mistake_is_logged_at_the_start_and_counted_each_time(keyed, own):
    assert 'slots.sale: pin: "gone" at position 1' in keyed.logs("has a mistake")[0]["cause"]
    before = keyed.metric("segue_mistakes_total", slot="sale", rule="pin")
    own.recommend(slot="sale", cart=["cups-pro"])
    assert keyed.metric("segue_mistakes_total", slot="sale", rule="pin") == before + 2
    assert keyed.metric("segue_mistakes_total", slot="sale", rule="boost") == 0


def test_the_example_shop_repeats_no_item_and_drops_what_is_sold_out(server, capsys, monkeypatch):
    monkeypatch.setenv("SEGUE_URL", server.url)
    runpy.run_path(Path(__file__).parents[3] / "examples" / "shop.py", run_name="__main__")
    guest, search, product, home, more, sold_out = (
        [item for line in page.splitlines()[1:] for item in line.split(": ")[1].split()]
        for page in capsys.readouterr().out.strip().split("\n\n")
    )
    assert len(set(guest)) == len(set(sold_out)) == len(set(home + more)) - 4 == 13
    assert {item.split("-")[0] for item in search} == {"tent"}
    assert len(set(product) - {"tent-plus"}) == 6
    assert guest[:3] != home[:3]
    assert home[0] not in sold_out
