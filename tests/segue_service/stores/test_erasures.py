"""Erasure on both stores: what it leaves, and what it keeps out."""

import asyncio
import hashlib
import shutil
import time

import orjson
import pytest

from segue.bundle.opening import MANIFEST, Bundle
from segue.readers.events import read_log
from segue.readers.options import ReadOptions
from segue_service.settings import ServeSettings
from segue_service.stores import open_store
from segue_service.stores.client import StoreClient, check_store
from segue_service.stores.erasures import last_erasure, read_erasures, without_erased
from segue_service.stores.errors import UnusableStoreError
from segue_service.stores.histories import Histories
from segue_service.stores.housekeeping import Housekeeping
from segue_service.stores.store import Log, Record, Writes
from segue_service.stores.stored_history import user_hash

pytestmark = pytest.mark.anyio
SECRET, NEW_SECRET = "a secret of some length", "another of some length"


def event(user, item="a", timestamp=5, **fields):
    return {"user_id": user, "item_id": item, "timestamp": timestamp, **fields}


def plain_hash(user_id):
    return hashlib.sha256(user_id.encode()).hexdigest()[:32]


async def items_of(histories, user):
    [history] = await histories.read([user])
    return "".join(entry["item_id"] for entry in history)


async def test_erasing_leaves_no_id_no_plain_hash_and_nothing_that_expires(place):
    histories = place.open(journal_days=1, history_days=1)
    for user in ("other", "private-user", "private-guest"):
        await histories.add([event(user, event_id=f"id-of-{user}")])
    await histories.merge("private-guest", "private-user")
    traces = ["private", plain_hash("private-user"), plain_hash("private-guest")]
    assert all(trace.encode() in place.raw_bytes() for trace in traces)
    assert await histories.erase("private-user") == 2
    assert not any(trace.encode() in place.raw_bytes() for trace in traces)
    assert [expires for key, _, expires in place.contents() if "user:" not in key] == [False] * 3
    erased = await read_erasures(place.opened[0])
    assert erased.get(user_hash("private-guest")) == pytest.approx(time.time(), abs=60)
    assert erased.get(user_hash("other")) is None


async def test_erased_users_are_skipped_in_a_log(place):
    histories = place.open()
    await histories.erase("gone")
    await histories.erase("Zoe\u0308 ")
    later = time.time() + 60
    lines = ["gone,a,1e9,view", f"gone,b,{later},view", "Zoë,a,1e9,dislike", "kept,c,1e9,dislike"]
    file = place.folder / "log.csv"
    file.write_text("\n".join(["user,item,time,event_type", *lines, "kept,a,1e9,view"]), "utf-8")
    settings = place.settings()
    client = StoreClient(".", settings.state_dir, place.redis and place.redis.url, place.prefix)
    timed = client.without_erased(read_log(file))
    assert timed.item_ids.gather(timed.items).to_list() == ["b", "a"]
    assert timed.dislikes["user_id"].to_list() == ["kept"]
    untimed = client.without_erased(read_log(file, ReadOptions(time_column="none")))
    assert untimed.user_ids.to_list() == ["kept"]
    assert later - 120 < client.last_erasure() < later - 60


async def test_after_erasure_through_any_worker_only_newer_and_undated_events_count(place):
    histories = place.open()
    await histories.add([event("guest")])
    await place.open().erase("u")
    fresh = [event("u", "o"), event("u", "n", None), event("u", "f", time.time() + 60)]
    assert await histories.add(fresh) == (2, 0)
    rows = [(None, "i", None, None), (5, "j", None, None)]
    assert await histories.add_missing({"u": rows}) == (0, 0)
    assert await histories.merge("guest", "u") == 0
    assert await items_of(histories, "u") == "nf"


@pytest.mark.parametrize("steps", ["merge erase", "erase merge", "merge resend erase"])
async def test_the_events_of_an_erased_users_guest_never_come_back(place, steps):
    histories = place.open()
    calls = {
        "resend": lambda: histories.add([event("guest")]),
        "merge": lambda: histories.merge("guest", "u"),
        "erase": lambda: histories.erase("u"),
    }
    for step in ["resend", *steps.split()]:
        await calls[step]()
    assert await histories.add([event("guest")]) == (0, 0)
    assert await histories.read(["guest", "u"]) == [[], []]


async def test_a_guest_id_can_be_used_again_after_its_user_is_erased(place):
    histories = place.open()
    await histories.add([event("till", "a", 1)])
    await histories.merge("till", "u")
    await histories.add([event("till", "b", 2)])
    await histories.erase("u")
    assert await histories.add([event("till", "c", None)]) == (1, 0)
    assert await items_of(histories, "till") == "bc"


async def test_first_erasures_that_race_agree_on_one_key(place):
    users = [f"u{n}" for n in range(6)]
    await asyncio.gather(*(place.open().erase(user) for user in users))
    assert await place.open().add(map(event, users)) == (0, 0)


async def test_a_secret_can_be_added_and_changed_and_the_markers_need_it(place):
    running = place.open()
    await running.erase("u")
    for given in (SECRET, f"{NEW_SECRET},{SECRET}"):
        await place.start_service(erasure_key=given)
    assert await place.open(erasure_key=NEW_SECRET).add([event("u")]) == (0, 0)
    assert await running.add([event("u")]) == (0, 0)
    for wrong in (None, SECRET):
        with pytest.raises(UnusableStoreError, match="SEGUE_ERASURE_KEY"):
            check_store(place.settings(erasure_key=wrong))
        with pytest.raises(UnusableStoreError):
            await place.open(erasure_key=wrong).add([event("u")])


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
async def test_sqlites_database_alone_does_not_tell_who_was_erased(place):
    await place.open().erase("u")
    file = place.folder / "erasure.key"
    assert file.stat().st_mode & 0o077 == 0
    secret = file.read_text()
    file.unlink()
    with pytest.raises(UnusableStoreError, match=r"copy its erasure\.key to"):
        check_store(place.settings())
    assert await place.open(erasure_key=secret).add([event("u")]) == (0, 0)


@pytest.mark.parametrize("place", ["redis"], indirect=True)
async def test_workers_agree_on_a_new_key_after_redis_is_emptied(place):
    first, second = place.open(), place.open()
    await first.erase("u")
    await first.add([event("u")])
    place.redis.client.delete(*place.redis.client.keys(f"{place.prefix}:*"))
    await second.erase("v")
    assert await first.add([event("u"), event("v")]) == (1, 0)


async def test_the_plain_hashes_and_expiries_of_earlier_releases_are_upgraded(place, monkeypatch):
    """As 0.2 left a user and one whose marks have expired, and as 0.1 left one who came back."""
    monkeypatch.setattr("segue_service.stores.erasures.PAGE", 1)
    recent, old, first, kept = map(plain_hash, users := ["recent", "old", "first", "kept"])
    values = {
        f"user:{recent}": b'{"events":[],"erased":1500000000.5}',
        f"erased:{recent}": b"1500000000.5",
        f"user:{first}": b'{"events":[[1500000000,"n",null,null]],"erased":1400000000.0}',
        f"user:{kept}": b'{"events":[[5,"k",null,null]],"erased":null}',
        f"guests:{kept}": b"[]",
    }
    logged = [{"user": old, "time": 1.3e9}, {"user": recent, "time": 1500000000.5}]
    records = [Record(Log("erasures"), "", orjson.dumps(record)) for record in logged]
    store, file = place.store(), place.folder / "log.csv"
    writes = Writes(values, dict.fromkeys(values, 999), records=records)
    await store.update([], lambda _: (writes, None))
    file.write_text("\n".join(["user,item,time", *(f"{user},a,1.2e9" for user in users)]))
    for _ in range(2):
        assert (await without_erased(store, read_log(file))).user_ids.to_list() == ["kept"]
        assert await last_erasure(store) == 1500000000.5
        await place.start_service()
    histories = place.open()
    assert await histories.add(event(user) for user in users[:3]) == (0, 0)
    assert [await items_of(histories, user) for user in users] == ["", "", "n", "k"]
    assert not any(expires for *_, expires in place.contents())
    assert not any(user.encode() in place.raw_bytes() for user in (recent, old))


@pytest.mark.parametrize("place", ["redis"], indirect=True)
async def test_redis_alone_does_not_tell_who_was_erased_but_any_user_of_the_service_can(
    place, own_bundle, tmp_path, monkeypatch
):
    def machine(name, bundle, **keys):
        monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path / name)
        where = {"redis_url": place.redis.url, "redis_prefix": place.prefix}
        place.opened.append(open_store(settings := ServeSettings(bundle=bundle, **where, **keys)))
        return place.opened[-1], settings

    async def knows(store, _):
        return (await read_erasures(store)).get(user_hash("u")) is not None

    store, settings = machine("first", own_bundle, api_key="the-key")
    await Histories(store, settings, None, dict).erase("u")
    assert await knows(*machine("first", tmp_path / "another bundle"))
    assert await knows(*machine("second", own_bundle))
    assert await knows(*machine("third", tmp_path / "another bundle", api_key="the-key"))
    with pytest.raises(UnusableStoreError, match="SEGUE_ERASURE_KEY"):
        await knows(*machine("fourth", tmp_path / "another bundle"))

    later = shutil.copytree(own_bundle, tmp_path / "later")
    manifest = Bundle(later).peek().path / MANIFEST
    fields = orjson.loads(manifest.read_bytes())
    manifest.write_bytes(orjson.dumps(fields | {"files": dict.fromkeys(fields["files"], "0" * 64)}))
    with pytest.raises(UnusableStoreError):
        await knows(*machine("fifth", later))
    shutil.copytree(manifest.parent, own_bundle / "versions" / "99")
    await Housekeeping(store, settings).step()
    assert await knows(*machine("fifth", later))
