"""One suite for both stores."""

import asyncio
import hashlib
import sqlite3
import time
import uuid

import pytest

from segue_service.settings import StoreSettings
from segue_service.stores import open_store
from segue_service.stores.availability import Availability
from segue_service.stores.histories import Histories

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Place:
    """An empty store, which can be opened many times, as by many workers."""

    def __init__(self, folder, redis):
        self.folder, self.redis, self.opened = folder, redis, []
        self.prefix = uuid.uuid4().hex

    def open(self, **options):
        where = {"redis_url": self.redis.url} if self.redis else {"state_dir": self.folder}
        settings = StoreSettings(bundle=self.folder, redis_prefix=self.prefix, **where, **options)
        self.opened.append(open_store(settings))
        return Histories(self.opened[-1], settings)

    def contents(self):
        """Each key, with its value and whether it expires."""
        if self.redis:
            client = self.redis.client
            keys = client.keys(f"{self.prefix}:v1:*")
            return [(key.decode(), client.get(key), client.pttl(key) > 0) for key in keys]
        database = sqlite3.connect(self.folder / "histories.sqlite3")
        return database.execute("SELECT key, value, expires IS NOT NULL FROM records").fetchall()


@pytest.fixture(params=["sqlite", "redis"])
async def place(request, tmp_path):
    place = Place(tmp_path, request.getfixturevalue("redis") if request.param == "redis" else None)
    yield place
    for store in place.opened:
        await store.close()


def event(item, timestamp=None, user="u", **fields):
    return {"user_id": user, "item_id": item, "timestamp": timestamp, **fields}


async def items_of(histories, user="u"):
    [history] = await histories.read([user])
    return "".join(entry["item_id"] for entry in history)


def rows(items, times):
    return {"u": [(at, item, None, None) for item, at in zip(items, times, strict=True)]}


async def test_late_events_take_their_place_and_equal_times_keep_arrival_order(place):
    histories = place.open()
    await histories.add([event("z", 20), event("b", 20), event("n"), event("c")])
    await histories.add([event("a", 20), event("y", 10), event("x", 10, user="other")])
    assert await items_of(histories) == "yzbanc"


async def test_a_resent_event_counts_once_and_a_real_repeat_stays(place):
    histories = place.open()
    once = event("a", event_id="1")
    assert await histories.add([once, once, event("b", 5), event("b", 5)]) == (3, 1)
    others = [event("a", event_id="2"), event("a", user="other", event_id="1")]
    assert await histories.add([once, *others]) == (2, 1)
    assert await items_of(histories) == "bbaa"


async def test_a_history_keeps_its_newest_events(place):
    histories = place.open(history_length=3)
    await histories.add([event(item, at) for at, item in enumerate("abcd", 5)])
    await histories.add([event("z", 1)])
    assert await items_of(place.open()) == "bcd"


async def test_an_expired_history_is_gone_and_its_space_is_freed(place):
    histories = place.open(history_days=0.02 / 86_400)
    await histories.add([event("a")])
    await asyncio.sleep(0.05)
    assert await items_of(histories) == ""
    await place.opened[0].sweep()
    assert place.contents() == []


async def test_erasing_leaves_an_expiring_hash_and_a_time(place):
    histories = place.open()
    await histories.add([event("private-item", user="private-user", event_id="private-id")])
    assert await histories.erase("private-user") == 1
    assert not any(b"private" in path.read_bytes() for path in place.folder.iterdir())
    [(key, value, expires)] = place.contents()
    assert key.endswith(hashlib.sha256(b"private-user").hexdigest()[:32])
    assert (b"private" in value, expires) == (False, True)


async def test_after_erasure_only_newer_and_undated_events_count(place):
    histories = place.open()
    await histories.add([event("g", 5, user="guest")])
    await histories.erase("u")
    fresh = [event("o", 5), event("n"), event("f", time.time() + 60)]
    assert await histories.add(fresh) == (2, 0)
    assert await histories.add_missing(rows("i", [5])) == (0, 0)
    assert await histories.merge("guest", "u") == 0
    assert await items_of(histories) == "nf"


async def test_merging_interleaves_by_time_and_is_safe_to_repeat(place):
    histories = place.open()
    await histories.add([event("a", 1), event("c", 3, event_id="both")])
    await histories.add([event("b", 2, "guest"), event("c", 3, "guest", event_id="both")])
    moved = [await histories.merge(guest, "u") for guest in ("guest", "guest", "u", "nobody")]
    assert moved == [1, 0, 0, 0]
    assert (await items_of(histories), len(place.contents())) == ("abc", 1)


async def test_racing_writers_and_merges_lose_and_double_nothing(place):
    workers = [place.open() for _ in range(3)]

    async def write(histories, name):
        for n in range(10):
            await histories.add([event(f"{name}{n} ", user="guest"), event(f"{name}+{n} ")])
            await histories.merge("guest", "u")

    await asyncio.gather(*(write(workers[n % 3], name) for n, name in enumerate("abcdef")))
    expected = [f"{name}{mark}{n}" for name in "abcdef" for mark in ("", "+") for n in range(10)]
    assert sorted((await items_of(workers[0])).split()) == sorted(expected)


@pytest.mark.parametrize("times", [[1, 1, 2, 2], [None] * 4], ids=["timed", "untimed"])
async def test_an_import_keeps_real_repeats_and_is_safe_to_repeat(place, times):
    histories = place.open()
    await histories.add([event("z")])
    assert await histories.add_missing(rows("aab", times[:3])) == (3, 0)
    assert await histories.add_missing(rows("aabc", times)) == (1, 3)
    assert await items_of(histories) == "aabcz"


async def test_an_import_does_not_double_events_that_came_live(place):
    histories = place.open()
    await histories.add([event("b", 2, event_id="live")])
    assert await histories.add_missing(rows("ab", [1, 2])) == (1, 1)


async def test_repeating_an_import_leaves_a_full_history_as_it_was(place):
    histories = place.open(history_length=3)
    await histories.add([event("z", 9)])
    for _ in range(2):
        await histories.add_missing(rows("abcd", [1] * 4))
        assert await items_of(histories) == "cdz"


async def test_availability_reaches_another_worker_and_never_expires(place):
    place.open(), place.open()
    seen = []
    first = Availability(place.opened[0], lambda items: None)
    second = Availability(place.opened[1], lambda items: seen.append(sorted(items)))
    await asyncio.gather(*(first.set([item], [], replace=False) for item in "abc"))
    await first.set([], ["b"], replace=False)
    await second.refresh()
    await second.refresh()
    assert seen == [["a", "c"]]
    assert not any(expires for *_, expires in place.contents())
