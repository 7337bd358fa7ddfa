"""Stores written by each released format must go on giving the answers kept beside them."""

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from segue.readers.events import read_log
from segue_service.settings import StoreSettings
from segue_service.stores import open_store, opened_store
from segue_service.stores.availability import Availability
from segue_service.stores.erasures import without_erased
from segue_service.stores.histories import Histories
from segue_service.stores.store import FORMAT_VERSION, StoreError

FIXTURES = Path(__file__).parents[2] / "fixtures" / "stores"


def run_sql(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "histories.sqlite3")) as database:
        database.executescript(script)


async def answers_of(settings, users, resent):
    store, unavailable = open_store(settings), []
    histories = Histories(store, settings)
    accepted, duplicates = await histories.add(resent)
    await Availability(store, unavailable.extend).reread()
    found = dict(zip(users, await histories.read(users), strict=True))
    await store.close()
    counts = {"accepted": accepted, "duplicates": duplicates}
    return {"histories": found, "unavailable": sorted(unavailable), "resent_counts": counts}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store_of_each_format_gives_its_answers(kind, version, tmp_path, request):
    fixture = FIXTURES / f"v{version}"
    if kind == "sqlite":
        run_sql(tmp_path, (fixture / "sqlite.sql").read_text("utf-8"))
        settings = StoreSettings(bundle=tmp_path, state_dir=tmp_path)
    else:
        redis = request.getfixturevalue("redis")
        redis.client.mset(json.loads((fixture / "redis.json").read_bytes()))
        settings = StoreSettings(bundle=tmp_path, redis_url=redis.url)
    expected = json.loads((fixture / "answers.json").read_bytes())
    # The fixture's resend has no type, as an ID alone then made a repeat.
    resent = [{**event, "event_type": "purchase"} for event in expected.pop("resent")]
    assert asyncio.run(answers_of(settings, list(expected["histories"]), resent)) == expected


def test_a_user_erased_by_the_first_release_is_skipped_in_a_log(tmp_path):
    async def kept_users():
        async with opened_store(StoreSettings(bundle=tmp_path, state_dir=tmp_path)) as store:
            return (await without_erased(store, read_log(log))).user_ids.to_list()

    run_sql(tmp_path, (FIXTURES / "v1" / "sqlite.sql").read_text("utf-8"))
    log = tmp_path / "log.csv"
    log.write_text("user_id,item_id,timestamp\nerased,a,1700000000\nundated,a,1700000000\n")
    assert asyncio.run(kept_users()) == ["undated"]


def test_a_newer_or_damaged_sqlite_store_is_refused_and_left_alone(tmp_path):
    settings, file = (
        StoreSettings(bundle=tmp_path, state_dir=tmp_path),
        tmp_path / "histories.sqlite3",
    )
    run_sql(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        open_store(settings)
    file.write_text("not a database" * 99)
    with pytest.raises(StoreError, match="--state-dir"):
        open_store(settings)
    assert file.read_text() == "not a database" * 99
