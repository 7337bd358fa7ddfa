"""Slots, experiments and the journal, over HTTP."""

import json

import polars as pl
import pytest

from segue.bundle.opening import MANIFEST, Bundle, sha256
from segue.errors import InputError
from segue_service import create_app
from segue_service.inference.slots_file import SlotsFile
from segue_service.settings import ServeSettings
from servers import eventually, in_process, publish_copy

SLOTS = """
[slots.cheap]
k = 4
filter = { price = { lte = 30 } }
include = ["price"]

[slots.home]
k = 3
[slots.home.experiment]
name = "spring"
arms.a = { share = 0.5, model = "popular" }
arms.b = { share = 0.5, external = true }

[slots.fresh]
k = 2
model = "popular"
max_shown = { times = 2, days = 1 }
"""
BROKEN = {
    "[slots.home]\nk = ": "line 2",
    "[slots.home]\nkay = 3": "slots.home.kay",
    "[slots.home]\nfilter = { weight = 1 }": "slots.home: filter",
    "[slots.home]\nmodel = 'nonesuch'": "slots.home: model",
    "[slots.home]\nmax_shown = { times = 1, days = 1 }": "--journal",
}


@pytest.fixture(scope="module")
def shop_app(bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("slots") / "slots.toml"
    path.write_text(SLOTS)
    with in_process(bundle, state_dir=path.parent, slots=path, journal=True) as app:
        yield app


def ask(app, path="/recommend", **body):
    return app.http.post(path, json=body).json()


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def test_model_lists_the_slots_and_their_series_start_at_zero(shop_app):
    slots = shop_app.http.get("/model").json()["slots"]
    cheap = {"k": 4, "filter": {"price": {"lte": 30}}, "include": ["price"]}
    assert slots["cheap"] == {"defaults": cheap, "experiment": None}
    assert slots["home"]["experiment"]["arms"]["b"] == {"share": 0.5, "external": True}
    assert shop_app.metric("segue_fallbacks_total", slot="home", reason="history_store") == 0
    assert shop_app.metric("segue_request_seconds_count", slot="fresh", model="popular") == 0


def test_a_slot_gives_defaults_and_is_counted_by_name(shop_app, items):
    series = ["segue_request_seconds_count", "segue_fallbacks_total"]
    before = [shop_app.metric(name, slot="cheap") for name in series]
    replies = [
        ask(shop_app, slot="cheap"),
        ask(shop_app, slot="cheap", history=items[:2], k=6),
        ask(shop_app, "/similar", slot="cheap", item_id=items[0]),
    ]
    assert [(reply["slot"], len(ids(reply))) for reply in replies] == [
        ("cheap", size) for size in (4, 6, 4)
    ]
    assert all(item["price"] <= 30 for reply in replies for item in reply["items"])
    after = [shop_app.metric(name, slot="cheap") for name in series]
    assert after == [before[0] + 3, before[1] + 1]
    assert "cheap, home" in ask(shop_app, slot="hmoe")["error"]["message"]


def test_a_user_keeps_their_arm_and_an_external_arm_has_no_items(shop_app, items):
    bodies = [{"slot": "home", "user_id": f"u{n}", "history": items[:1]} for n in range(20)]
    alone = [ask(shop_app, **body) for body in bodies]
    together = ask(shop_app, "/recommend/batch", requests=bodies)["results"]
    assert [(r["arm"], ids(r)) for r in alone] == [(r["arm"], ids(r)) for r in together]
    assert {(reply["arm"], len(ids(reply))) for reply in alone} == {("a", 3), ("b", 0)}
    assert "arm" not in ask(shop_app, slot="home")
    external = sum(reply["arm"] == "b" for reply in alone)
    assert shop_app.metric("segue_impressions_total", slot="home", arm="b") == 2 * external


def test_max_shown_drops_what_a_user_ignored_and_nothing_for_others(shop_app, user):
    best = ids(ask(shop_app, model="popular", k=4))
    body = {"slot": "fresh", "user_id": user}
    assert [ids(ask(shop_app, **body)) for _ in range(3)] == [best[:2], best[:2], best[2:]]
    batch = ask(shop_app, "/recommend/batch", requests=[body, {"slot": "fresh"}])
    assert [ids(reply) for reply in batch["results"]] == [best[2:], best[:2]]


@pytest.mark.parametrize(("text", "place"), BROKEN.items())
def test_a_bad_file_at_the_start_is_an_error_that_names_the_place(bundle, tmp_path, text, place):
    (path := tmp_path / "slots.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=f"slots.toml.*{place}"):
        create_app(bundle, state_dir=tmp_path, slots=path)


def test_a_bad_file_while_serving_is_logged_and_counted_and_the_old_slots_stay(
    bundle, tmp_path, caplog
):
    (path := tmp_path / "slots.toml").write_text("slots.home.k = 3")
    with in_process(bundle, state_dir=tmp_path, slots=path) as app:
        for count, (text, place) in enumerate([*[*BROKEN.items()][::2], (None, "No such")], 1):
            path.write_text(text + "\n") if text else path.unlink()
            eventually(lambda place=place: place in caplog.text)
            assert app.metric("segue_slot_reloads_total", result="failed") == count
            assert len(ids(ask(app, slot="home"))) == 3
        path.write_text("slots.home.k = 5")
        eventually(lambda: len(ids(ask(app, slot="home"))) == 5)


def test_a_file_that_is_still_being_written_is_not_taken_up(bundle, tmp_path):
    (path := tmp_path / "slots.toml").write_text("slots.a.k = 1")
    followed, changes = SlotsFile(ServeSettings(bundle=bundle, slots=path)), []
    for k in (2, 25, 25, 25):
        path.write_text(f"slots.a.k = {k}")
        changes.append(followed.has_changed())
    assert changes == [False, False, True, False]


def test_a_version_that_would_break_a_slot_waits_for_slots_that_suit_it(
    own_bundle, tmp_path, caplog
):
    old = Bundle(own_bundle).current()
    (path := tmp_path / "slots.toml").write_text("slots.home.include = ['price']")
    new = publish_copy(own_bundle, promote=False)
    catalog, manifest = new / "catalog.parquet", json.loads((new / MANIFEST).read_text())
    pl.read_parquet(catalog.read_bytes()).rename({"price": "cost"}).write_parquet(catalog)
    manifest["files"][catalog.name] = sha256(catalog)
    (new / MANIFEST).write_text(json.dumps(manifest))
    with in_process(own_bundle, state_dir=tmp_path, slots=path) as app:
        (own_bundle / "current").write_text(new.name)
        eventually(lambda: "slots.home: include" in caplog.text)
        assert app.metric("segue_reloads_total", result="failed") >= 1
        assert ask(app, slot="home")["version"] == old
        path.write_text("slots.home.include = ['cost']")
        eventually(lambda: ask(app, slot="home")["version"] == new.name)
        assert "cost" in ask(app, slot="home")["items"][0]
