"""The routes about items, as the clients call them, with two workers on one store."""

import pytest

from segue.client import Client, ServiceError
from segue.live import catalog
from servers import eventually, in_process


def client_of(app):
    client = Client()
    client._idle[0].close()
    client._idle[0], app.http.headers["content-type"] = app.http, "application/json"
    return client


@pytest.fixture
def shop_client(bundle, tmp_path):
    with in_process(bundle, state_dir=tmp_path, deadline_ms=60_000) as app:
        yield client_of(app)


@pytest.fixture(scope="module")
def refusing(bundle, tmp_path_factory):
    with in_process(bundle, state_dir=tmp_path_factory.mktemp("state")) as app:
        yield client_of(app)


def ids(reply):
    return [item.item_id for item in reply.items]


def test_filters_boosts_quotas_and_replies_follow_an_edit_on_every_worker(bundle, tmp_path):
    def answers(client):
        quota = {"candidates": ["cups-pro", "tent-plus", "tarp"], "max_per": {"category": 1}}
        boost = [{"column": "price", "power": 5}]
        return (
            ids(client.recommend(["stove-plus"], filter={"price": {"gt": 1e8}})),
            client.recommend(["stove-plus"], boost=boost).items[0].item_id == "cups-pro",
            len(client.recommend(["stove-plus"], **quota).items),
            client.recommend(candidates=["cups-pro"], include=["category"]).items[0].attributes,
        )

    with (
        in_process(bundle, state_dir=tmp_path, deadline_ms=60_000) as first,
        in_process(bundle, state_dir=tmp_path, deadline_ms=60_000) as second,
    ):
        writer, reader = client_of(first), client_of(second)
        before, [tent] = answers(reader), reader.get_items(["tent-plus"])
        assert before[:3] == ([], False, 2)
        assert answers(writer) == before
        same = {"category": tent["category"]}
        edits = [{"item_id": "cups-pro", "price": 1e9} | same, {"item_id": "tarp", "hue": 3} | same]
        assert writer.put_items(edits) == (2, ["tarp"], ["hue"])
        assert answers(writer) == (["cups-pro"], True, 1, same)
        assert reader.put_items([{"item_id": "tarp", "hue": None}]) == (1, [], [])
        assert answers(reader) == (["cups-pro"], True, 1, same)
        eventually(lambda: writer.get_items(["tarp"])[0]["hue"] is None)
        assert writer.drop_edits(["cups-pro", "tarp", "typo"]) == 2
        eventually(lambda: answers(reader) == before)


def test_an_item_is_shown_and_found_by_its_text_which_stays_as_it_was_sent(shop_client):
    title = '<script>=Rain "tarp"</script>'
    shop_client.put_items([{"item_id": 7, "title": title, "sizes": ["S", "M"]}])
    shop_client.put_items([{"item_id": "7", "price": 9.5}, {"item_id": "cups-pro", "title": None}])
    tarp, cups = shop_client.get_items([7, "typo", "cups-pro"])
    sent = {"item_id": "7", "title": title, "price": 9.5, "sizes": ["S", "M"]}
    assert {name: value for name, value in tarp.items() if value is not None} == sent
    assert (cups["title"], cups["price"] > 0) == (None, True)
    assert shop_client.search("rain TARP") == [tarp]


def test_availability_names_a_mistyped_id_and_covers_items_that_come_later(shop_client):
    count = shop_client.set_availability(unavailable=["cups-pro", "tarp"], available=["typo"])
    assert (count, count.new_items) == (2, ["tarp", "typo"])
    assert shop_client.unavailable() == ["cups-pro", "tarp"]
    shop_client.put_items([{"item_id": "tarp", "price": 0}])
    assert ids(shop_client.recommend(filter={"price": 0})) == []
    assert shop_client.set_availability(available=["tarp"]).new_items == []
    assert ids(shop_client.recommend(filter={"price": 0})) == ["tarp"]


def test_similar_says_what_it_went_by(shop_client):
    def source(item_id):
        reply = shop_client.similar(item_id, k=3)
        assert len(reply.items) == 3
        return reply.source, reply.model, reply.unknown_items

    shop_client.put_items([{"item_id": "tarp", "title": "This bundle has no encoder"}])
    assert source("cups-pro") == ("model", "similar", [])
    assert source("typo") == ("popular", "popular", ["typo"])
    assert source("tarp") == ("popular", "popular", [])
    shop_client.send_events([{"user_id": 1, "item_id": own} for own in ("tarp", "cups-pro")])
    assert source("tarp") == ("model", "followers", [])
    assert ids(shop_client.similar("tarp", k=1)) == ["cups-pro"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ([{"price": "9.50"}], "items.1.price: the column holds numbers"),
        ([{"price": True}], "items.1.price: the column holds numbers"),
        ([{"title": 5}], "items.1.title: the column holds text"),
        ([{"from": "2030-01-02"}, {"from": "soon"}], "items.2.from: the column holds ISO 8601"),
        ([{"title": "x" * 10_001}], "items.1.title: is over 10,000"),
        ([{"tags": ["x"] * 101}], "items.1.tags: a list must"),
        ([{"size": {"a": 1}}], "items.1.size: must be text"),
        ([{"price": 1e300}], "items.1.price: is not a finite"),
        ([{"": 1}], "a column's name"),
        ([{"item_id": " "}], "items.1.item_id"),
        ([{f"c{n}": 1} for n in range(65)], "items.65.c64: would be a new column"),
        ([{}] * 1_000, "items"),
        ([{"item_id": n} for n in range(5)], "Run `segue refresh`"),
    ],
)
def test_a_wrong_item_is_refused_by_name_and_nothing_is_stored(
    refusing, wrong, message, monkeypatch
):
    monkeypatch.setattr(catalog, "MOST_PUT", 5)
    with pytest.raises(ServiceError, match=message) as refusal:
        refusing.put_items([{"item_id": "tarp"}, *({"item_id": "cups-pro"} | own for own in wrong)])
    assert refusal.value.status == 422
    assert refusing.get_items(["tarp"]) == []
