"""A journal and an export that a release wrote must go on being read whole.

Never regenerate one. `tests/fixtures/write_journals.py` tells what happened in them.
"""

import contextlib
import hashlib
import json
import shutil
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from segue.readers.events import read_log
from segue_cli import app
from segue_service.journal import folder as layout
from segue_service.stores.store import Log

FIXTURES = Path(__file__).parents[2] / "fixtures"
# A user is in `ours`, the first arm by name, if their hash is in the lower half.
OURS = [n for n in range(80) if hashlib.sha256(f"spring\0u{n}".encode()).digest()[0] < 128]
THEIR_BUYERS = [n for n in range(0, 80, 10) if n not in OURS]


def segue(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def rows(folder, log):
    return pl.concat(map(pl.read_parquet, layout.parts(folder, log)), how="diagonal")


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_the_first_journal_continues_its_export_and_gives_its_results(kind, tmp_path, request):
    fixture = FIXTURES / "journals" / "v1"
    if kind == "sqlite":
        with contextlib.closing(sqlite3.connect(tmp_path / "histories.sqlite3")) as database:
            database.executescript((fixture / "sqlite.sql").read_text("utf-8"))
        store = ("--state-dir", tmp_path)
    else:
        redis = request.getfixturevalue("redis")
        for line in (fixture / "redis.jsonl").read_text("utf-8").splitlines():
            redis.client.execute_command(*json.loads(line))
        store = ("--redis-url", redis.url)
    bundle = shutil.copytree(FIXTURES / "bundles" / "format-2", tmp_path / "bundle")
    continued = shutil.copytree(fixture / f"{kind}-export", tmp_path / "continued")
    assert segue("results", continued)["lists"] == 40

    added = segue("export", bundle, *store, "--out", continued)
    assert (added["impressions"], added["merged"], added["erased"]) == (40, 1, 1)
    assert added["warnings"] == []
    segue("export", bundle, *store, "--out", tmp_path / "fresh")
    for log in (Log.EVENTS, Log.IMPRESSIONS):
        assert rows(continued, log).equals(rows(tmp_path / "fresh", log))

    events = rows(continued, Log.EVENTS)
    users = {"member", *(f"u{n}" for n in OURS + THEIR_BUYERS)}
    assert set(events["user_id"]) == set(read_log(continued).user_ids) == users
    assert events.filter(user_id="member")["timestamp"].item().timestamp() == 1_700_000_000.25
    orders = events.drop_nulls("event_id")["event_id", "quantity", "value"]
    assert orders.rows() == [(f"order-{n}", 2, 20) for n in OURS]

    spring = segue("results", continued)["experiments"]["spring"]
    ours, theirs = spring["arms"]["ours"], spring["arms"]["theirs"]
    assert (spring["winner"], ours["users"], theirs["users"]) == ("ours", len(OURS), 80 - len(OURS))
    assert ours["credited"] == {
        "clicks": len(OURS),
        "conversions": len(OURS),
        "value": 20 * len(OURS),
    }
    assert theirs["per_user"]["value"]["mean"] == 5 * len(THEIR_BUYERS) / theirs["users"]
