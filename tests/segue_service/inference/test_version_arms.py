"""An experiment's arm that is answered by another version of the bundle."""

import json
import shutil
import uuid

import polars as pl
import pytest
from typer.testing import CliRunner

from segue import Recommender
from segue.bundle.lineage import IN_EXPERIMENTS
from segue.bundle.opening import MANIFEST, Bundle, sha256
from segue.bundle.publishing import publishing
from segue.errors import InputError
from segue_cli import app as cli
from segue_service import create_app
from segue_service.inference import reload
from segue_service.stores.client import StoreClient
from servers import eventually, in_process, publish_copy

OLD_USER, NEW_USER = "u0", "u2"


def experiment(version, **fields):
    arms = {"old": {"share": 0.5}, "new": {"share": 0.5, "version": version, **fields}}
    return {"experiment": {"name": "tonight", "arms": arms}}


def slots_file(folder, version, more=""):
    (path := folder / "slots.toml").write_text(
        "[slots.home.experiment]\nname = 'tonight'\narms.old.share = 0.5\n"
        f"arms.new = {{ share = 0.5, version = '{version}'{more} }}"
    )
    return path


def ask(app, user, path="/recommend", **fields):
    reply = app.http.post(path, json={"slot": "home", "user_id": user, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def loaded(app):
    return app.http.app.state.segue.service.versions.engines.by_version


def prune(bundle):
    with publishing(bundle) as publisher:
        return publisher.prune(1)


@pytest.fixture
def tonight(own_bundle):
    """A version that is not live, whose items have other IDs in the same rows, and a new column."""
    folder = publish_copy(own_bundle, promote=False)
    file, manifest = folder / "catalog.parquet", json.loads((folder / MANIFEST).read_text())
    frame = pl.read_parquet(file.read_bytes())
    frame.with_columns(pl.col("item_id").reverse(), is_tonights=True).write_parquet(file)
    manifest["files"][file.name] = sha256(file)
    (folder / MANIFEST).write_text(json.dumps(manifest))
    return folder.name


def test_an_arm_is_answered_by_its_version_with_live_counts_edits_cursors_and_pages(
    own_bundle, tonight, tmp_path, items
):
    live, history = Bundle(own_bundle).current(), items[:2]
    expected = Recommender.load(own_bundle, version=tonight).recommend(history, model="popular")
    with in_process(own_bundle, state_dir=tmp_path) as app:
        http = app.http
        events = [{"user_id": uuid.uuid4().hex, "item_id": "launch"} for _ in range(7)]
        assert http.put("/slots/home", json=experiment(tonight, include=["is_tonights"])).is_success
        old, new = (
            ask(app, user, history=history, model="popular") for user in (OLD_USER, NEW_USER)
        )
        assert [(r["arm"], r["version"]) for r in (old, new)] == [("old", live), ("new", tonight)]
        assert ids(new) == [item.item_id for item in expected.items] != ids(old)
        assert ask(app, NEW_USER, "/similar", item_id=items[0])["version"] == tonight
        both = [{"slot": "home", "user_id": user} for user in (OLD_USER, NEW_USER)]
        batch = http.post("/recommend/batch", json={"requests": both}).json()["results"]
        assert [reply["version"] for reply in batch] == [live, tonight]

        http.post("/events", json={"events": events})
        [launch] = ask(app, NEW_USER, model="trending", candidates=["launch"])["items"]
        assert round(launch["score"]) == 7
        http.put("/items", json={"items": [{"item_id": items[5], "price": 12345}]})
        assert ids(ask(app, NEW_USER, filter={"price": 12345})) == [items[5]]
        http.put("/items/availability", json={"unavailable": [items[5]]})
        assert ids(ask(app, NEW_USER, filter={"price": 12345})) == []

        rows = [{"k": 20, "cursor": True}, {"slot": "home", "k": 20}, {"k": 20}]
        page = http.post("/recommend/page", json={"user_id": NEW_USER, "rows": rows}).json()["rows"]
        assert [row["version"] for row in page] == [live, tonight, live]
        assert len({item for row in page for item in ids(row)}) == 60

        first = ask(app, NEW_USER, model="trending", cursor=True)
        second = ask(app, NEW_USER, model="trending", cursor=first["cursor"])
        assert ids(first) + ids(second) == ids(ask(app, NEW_USER, model="trending", k=20))


def test_a_promotion_and_a_rollback_load_nothing_twice_and_an_ended_arm_frees_its_version(
    own_bundle, tonight, tmp_path, monkeypatch
):
    monkeypatch.setattr(reload, "TRIAL_SECONDS", 0)
    old = Bundle(own_bundle).current()
    with in_process(own_bundle, state_dir=tmp_path, slots=slots_file(tmp_path, tonight)) as app:
        assert ask(app, NEW_USER)["version"] == tonight
        engine = loaded(app)[tonight]
        with publishing(own_bundle) as publisher:
            publisher.promote(tonight)
        eventually(lambda: loaded(app) == {tonight: engine})
        assert ask(app, OLD_USER)["version"] == tonight
        with publishing(own_bundle, override=True) as publisher:
            publisher.rollback()
        eventually(lambda: ask(app, OLD_USER)["version"] == old)
        assert (ask(app, NEW_USER)["version"], loaded(app)[tonight]) == (tonight, engine)
        app.http.put("/slots/home", json={})
        eventually(lambda: list(loaded(app)) == [old])


def test_a_version_is_not_pruned_while_an_arm_names_it(own_bundle, tmp_path):
    named = publish_copy(own_bundle, promote=False).name
    with in_process(own_bundle, state_dir=tmp_path) as app:
        app.http.put("/slots/home", json=experiment(named))
        eventually((own_bundle / IN_EXPERIMENTS).exists)
    for _ in range(2):
        publish_copy(own_bundle)
    assert named not in prune(own_bundle)
    assert StoreClient(own_bundle, tmp_path).arm_versions() == {named}
    with in_process(own_bundle, state_dir=tmp_path) as app:
        assert ask(app, NEW_USER)["version"] == named
        app.http.delete("/slots/home")
        eventually(lambda: named in prune(own_bundle))


def test_the_store_knows_the_versions_of_the_slots_file_too(own_bundle, tonight, tmp_path):
    with in_process(own_bundle, state_dir=tmp_path, slots=slots_file(tmp_path, tonight)):
        eventually(lambda: StoreClient(own_bundle, tmp_path).arm_versions() == {tonight})


def test_an_experiment_waits_for_a_version_that_cannot_load(own_bundle, tonight, tmp_path):
    folder, away = own_bundle / "versions" / tonight, tmp_path / "away"
    with in_process(own_bundle, state_dir=tmp_path) as app:
        app.http.put("/slots/home", json={"k": 3, **experiment(tonight)})
    shutil.move(folder, away)
    with in_process(own_bundle, state_dir=tmp_path) as app:
        replies = [ask(app, user) for user in (OLD_USER, NEW_USER)]
        assert [(len(ids(reply)), reply.get("arm")) for reply in replies] == [(3, None)] * 2
        assert tonight in app.http.get("/slots").json()["slots"][0]["fault"]
        assert app.metric("segue_slot_faults") == 1
        shutil.move(away, folder)
        eventually(lambda: ask(app, NEW_USER)["version"] == tonight)


def test_arms_that_name_a_missing_version_or_too_many_are_refused(own_bundle, tmp_path):
    with pytest.raises(InputError, match=r"arms\.new: version: the bundle has no 'nonesuch'"):
        create_app(own_bundle, state_dir=tmp_path, slots=slots_file(tmp_path, "nonesuch"))
    with pytest.raises(InputError, match="takes no `version`"):
        Recommender.load(own_bundle, slots=slots_file(tmp_path, "a", ", external = true"))
    arms = {name: {"share": 1 / 3, "version": name} for name in "abc"}
    with in_process(own_bundle, state_dir=tmp_path) as app:
        reply = app.http.put("/slots/home", json={"experiment": {"name": "x", "arms": arms}})
    assert "may name 2 versions" in reply.json()["error"]["message"]


def test_score_gives_each_user_the_services_list_from_a_stored_slot(
    own_bundle, tonight, tmp_path, items
):
    (log := tmp_path / "log.csv").write_text(
        f"user_id,item_id\n{OLD_USER},{items[0]}\n{NEW_USER},{items[0]}"
    )
    slot = {"k": 3, "model": "popular", **experiment(tonight, include=["is_tonights"])}
    with in_process(own_bundle, state_dir=tmp_path) as app:
        app.http.put("/slots/home", json=slot)
        served = [ids(ask(app, user, history=items[:1])) for user in (OLD_USER, NEW_USER)]
    out = tmp_path / "out.parquet"
    flags = ["--slot", "home", "--state-dir", tmp_path, "--out", out, "--json"]
    run = CliRunner().invoke(cli, list(map(str, ["score", own_bundle, log, *flags])))
    assert run.exit_code == 0, run.output
    assert json.loads(run.stdout)["external_users"] == 0
    rows = pl.read_parquet(out).group_by("arm", "is_tonights", maintain_order=True).agg("item_id")
    assert rows.rows() == [("old", None, served[0]), ("new", True, served[1])]
