"""`segue import-history`."""

import csv
import json

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from segue_cli import app
from segue_service import create_app
from segue_service.stores.store import StoreError
from servers import free_port


def import_history(*arguments):
    arguments = ["import-history", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_running_service_sees_an_import_once_however_often_it_is_run(
    bundle, shop, tmp_path, request, store
):
    with shop.log.open() as file:
        rows = list(csv.DictReader(file))
    user = rows[0]["user_id"]
    own = sorted((row for row in rows if row["user_id"] == user), key=lambda row: row["timestamp"])
    where = {"state_dir": tmp_path}
    if store == "redis":
        where = {"redis_url": request.getfixturevalue("redis").url, "redis_prefix": "import"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in where.items()]
    with TestClient(create_app(bundle, no_auth=True, **where)) as http:
        first, second = (
            json.loads(import_history(bundle, shop.log, *flags, "--json")) for _ in range(2)
        )
        history = http.get(f"/users/{user}/history").json()["history"]
    assert first["users"] == len({row["user_id"] for row in rows})
    assert (first["accepted"], first["duplicates"]) == (len(rows), 0)
    assert (second["accepted"], second["duplicates"]) == (0, len(rows))
    assert [event["item_id"] for event in history] == [row["item_id"] for row in own]


def test_an_import_says_why_it_left_events_out_and_keeps_dislikes(bundle, tmp_path):
    rows = ["u,a,view", "u,b,view", "u,c,view", "u,d,dislike", "u,e,view", "gone,a,view"]
    lines = [f"{row},{1_700_000_000 + n}" for n, row in enumerate(rows)]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["user_id,item_id,event_type,timestamp", *lines]))
    with TestClient(create_app(bundle, no_auth=True, state_dir=tmp_path)) as http:
        http.delete("/users/gone/history")
        printed = import_history(bundle, log, "--state-dir", tmp_path, "--history-length", 2)
        history = http.get("/users/u/history").json()["history"]
    assert "3 found no room, as a history keeps only 2 events" in printed
    assert "1 were from before their user was erased" in printed
    stored = [(event["item_id"], event["event_type"]) for event in history]
    assert stored == [("d", "dislike"), ("e", "view")]


def test_an_import_into_a_redis_that_is_down_says_so(bundle, shop):
    with pytest.raises(StoreError, match="Check Redis and --redis-url"):
        import_history(bundle, shop.log, "--redis-url", f"redis://127.0.0.1:{free_port()}")
