"""The whole loop, through HTTP and the commands."""

import json
import os
import subprocess
import sysconfig

import polars as pl
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from data_servers import running_s3
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.client import Client
from segue.errors import InputError
from segue.readers.events import read_log
from segue_cli import app
from segue_cli.demo import SLOT, SLOTS
from segue_cli.shoppers import simulate
from segue_service import create_app
from servers import serving

EXTERNAL = """
[slots.home.experiment]
name = "spring"
arms.theirs = { share = 0.5, external = true }
arms.ours = { share = 0.5, k = 3 }
"""


def segue(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_lists_and_events_reach_the_results_by_arm(bundle, tmp_path, items):
    (slots := tmp_path / "slots.toml").write_text(EXTERNAL)
    with TestClient(create_app(bundle, state_dir=tmp_path, journal=True, slots=slots)) as http:
        requests = [{"user_id": f"u{n}", "slot": "home"} for n in range(19)]
        replies = http.post("/recommend/batch", json={"requests": requests}).json()["results"]
        replies.append(http.post("/recommend", json={"user_id": "u19", "slot": "home"}).json())
        http.post("/recommend", json={"slot": "home"})
        http.post("/similar", json={"item_id": items[0]})
        bought = {"item_id": "x", "event_type": "Purchase", "quantity": 2, "value": 5}
        events = [
            {"user_id": f"u{n}", "request_id": reply["request_id"], **bought}
            for n, reply in enumerate(replies)
        ]
        assert http.post("/events", json={"events": events}).json()["accepted"] == 20
        for bad in ({"value": "5"}, {"quantity": True}, {"value": 1e300}, {"request_id": ""}):
            assert http.post("/events", json={"events": [events[0] | bad]}).status_code == 422
    exported = segue("export", bundle, "--state-dir", tmp_path, "--out", tmp_path / "export")
    assert (exported["events"], exported["impressions"]) == (20, 22)

    found = segue("results", tmp_path / "export")
    assert {name: slot["lists"] for name, slot in found["slots"].items()} == {
        "home": 1 + sum(reply["arm"] == "ours" for reply in replies),
        "(no slot)": 1,
    }
    arms = found["experiments"]["spring"]["arms"]
    assert arms.keys() == {"ours", "theirs"}
    for name, arm in arms.items():
        users = sum(reply["arm"] == name for reply in replies)
        assert (arm["users"], arm["credited"]["value"]) == (users, 5 * users)


def test_the_bundles_own_event_types_reach_max_shown_and_results(own_bundle, tmp_path):
    [path] = own_bundle.rglob("manifest.json")
    manifest = json.loads(path.read_bytes())
    manifest["reading"] |= {"conversion_events": ["Kauf"], "ignore_events": ["gesehen"]}
    path.write_text(json.dumps(manifest))
    body = {"user_id": "u", "k": 1, "model": "popular", "max_shown": {"times": 1, "days": 1}}
    with TestClient(create_app(own_bundle, state_dir=tmp_path, journal=True)) as http:
        [first] = http.post("/recommend", json=body).json()["items"]
        events = [(first["item_id"], "gesehen"), ("x", "KAUF")]
        events = [{"user_id": "u", "item_id": item, "event_type": kind} for item, kind in events]
        http.post("/events", json={"events": events})
        [second] = http.post("/recommend", json=body).json()["items"]
    segue("export", own_bundle, "--state-dir", tmp_path, "--out", tmp_path / "export")
    counted = segue("results", tmp_path / "export")["event_types"]
    assert counted == {"gesehen": "nothing", "kauf": "conversion"}
    assert second["item_id"] != first["item_id"]


def test_an_export_to_s3_adds_what_is_new_and_removes_the_erased(bundle, tmp_path):
    command = ("export", bundle, "--state-dir", tmp_path, "--out", "s3://shop/journal")
    app = create_app(bundle, state_dir=tmp_path, journal=True, no_auth=True)
    with running_s3(), TestClient(app) as http:
        for user in ("gone", "kept"):
            http.post("/events", json={"events": [{"user_id": user, "item_id": "x"}]})
            assert segue(*command)["events"] == 1
        assert read_log("s3://shop/journal/events").user_ids.to_list() == ["gone", "kept"]
        http.delete("/users/gone/history")
        exported = segue(*command)
        assert (exported["events"], exported["erased"]) == (0, 1)
        assert read_log("s3://shop/journal/events").user_ids.to_list() == ["kept"]
        with pytest.raises(InputError, match="bucket"):
            segue(*command[:-1], "s3://missing/journal")


def test_max_shown_rotates_ignored_items_and_spares_one_that_was_clicked(bundle, tmp_path):
    def ask(user="u"):
        body = {"user_id": user, "k": 2, "model": "popular", "exclude_seen": False}
        reply = http.post("/recommend", json=body | {"max_shown": {"times": 2, "days": 1}})
        return [item["item_id"] for item in reply.json()["items"]]

    with TestClient(create_app(bundle, state_dir=tmp_path, journal=True)) as http:
        clicked, ignored = first = ask()
        assert ask() == first
        http.post("/events", json={"events": [{"user_id": "u", "item_id": clicked}]})
        third = ask()
        assert (len(third), clicked in third, ignored in third) == (2, True, False)
        assert ask("other") == first


@pytest.mark.slow
def test_the_nightly_job_learns_live_events_and_forgets_erased_users_and_retired_items(
    own_bundle, shop, tmp_path, pytestconfig
):
    old, catalog = pl.read_csv(shop.log), pl.read_csv(shop.items)
    gone, retired, live_items = old["user_id"][0], catalog["item_id"][0], catalog["item_id"][1:4]
    catalog[1:].write_csv(items_file := tmp_path / "items.csv")
    segue("refresh", own_bundle, "--items", items_file, "--replace")
    with TestClient(create_app(own_bundle, state_dir=tmp_path, journal=True, no_auth=True)) as http:
        events = [{"user_id": user, "item_id": item} for user in ("u", gone) for item in live_items]
        http.post("/events", json={"events": events})
        http.delete(f"/users/{gone}/history")

    picks = tmp_path / "picks.parquet"
    command = [
        pytestconfig.rootpath / "examples/nightly.sh",
        shop.log,
        items_file,
        own_bundle,
        picks,
    ]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"SEGUE_STATE_DIR": str(tmp_path), "PATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    users = {*old["user_id"], "u"} - {gone}
    assert Bundle(own_bundle).peek().manifest.data.users == len(users)
    assert set(pl.read_parquet(picks)["user_id"]) == users
    assert Recommender.load(own_bundle).recommend(candidates=[retired]).items == []


def test_a_state_dir_with_no_store_is_refused_and_not_made(bundle, tmp_path):
    with pytest.raises(InputError, match="holds no store"):
        segue("export", bundle, "--state-dir", tmp_path / "typo", "--out", tmp_path / "export")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_demos_shoppers_prefer_personal_lists_to_best_sellers(bundle, tmp_path):
    (slots := tmp_path / "slots.toml").write_text(SLOTS)
    flags = ["--journal", "--slots", slots, "--state-dir", tmp_path, "--deadline-ms", 60_000]
    with serving(bundle, *flags) as server, Client(server.url, timeout=60) as client:
        list(simulate(client, SLOT, shoppers=200, seed=0))
    segue("export", bundle, "--state-dir", tmp_path, "--out", tmp_path / "export")
    found = segue("results", tmp_path / "export", "--metric", "clicks")
    assert (found["simulated"], found["experiments"]["demo"]["winner"]) == (True, "personal")
