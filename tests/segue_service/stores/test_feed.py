"""The feed, its readers and its trimming, on both stores."""

import asyncio
import contextlib
import random
import sqlite3
import time

import orjson
import pytest

from segue.live.records import Records
from segue_service.journal.retention import enforce_retention
from segue_service.stores import sqlite
from segue_service.stores.availability import EDIT, Availability
from segue_service.stores.feed import FeedReader, Follower, Gap, trim_feed
from segue_service.stores.store import Log, StoreError, Writes
from segue_service.stores.stored_history import user_hash

pytestmark = pytest.mark.anyio


def event(item, user="private-user", timestamp=1e9, **fields):
    return {"user_id": user, "item_id": item, "timestamp": timestamp, **fields}


async def append(store, *items):
    for item in items:
        writes = Writes(feed=[orjson.dumps({"item": item})])
        await store.update([], lambda _, writes=writes: (writes, None))


def items_in(entries):
    return [orjson.loads(line)["item"] for line in b"".join(entries.data).splitlines()]


async def drain(reader):
    """The items and the gaps up to the feed's end."""
    found = []
    while True:
        page = await reader.read()
        found += [page.gap] if page.gap else items_in(page.events)
        if reader.is_caught_up:
            return found


def back_up(place):
    """Gives a function that puts the store back as it is now, as a failover or a restore does."""
    if place.redis:
        client, pattern = place.redis.client, f"{place.prefix}:*"
        dumps = {key: client.dump(key) for key in client.keys(pattern)}

        def restore():
            client.delete(*client.keys(pattern))
            for key, dump in dumps.items():
                client.restore(key, 0, dump)

        return restore

    def copy(source, target):
        with (
            contextlib.closing(sqlite3.connect(place.folder / source)) as database,
            contextlib.closing(sqlite3.connect(place.folder / target)) as other,
        ):
            database.backup(other)

    copy(sqlite.FILE, "backup")
    return lambda: copy("backup", sqlite.FILE)


async def test_only_new_events_of_interest_get_a_line_and_a_call_is_one_entry(place):
    histories, reader = place.open(journal_days=1), FeedReader(place.store())
    await histories.erase("gone")
    await histories.add_missing({"private-user": [(1e9 - 9, "imported", None, None)]})
    sent = [
        event("shown", event_type="impression"),
        event("a", event_id="1", context={"country": "DE"}),
        event("hated", rating=1),
        event("a"),
        event("x", "gone"),
        event("b", "guest"),
    ]
    await histories.add(sent)
    await histories.add(sent[:2])
    await histories.merge("guest", "private-user")
    await histories.add([event("c", timestamp=1e9 + 1)])
    assert await drain(reader) == ["a", "b", "c"]
    positions, (first, second) = await place.opened[0].read_feed(0, 9)
    assert positions[0] / 1e6 == pytest.approx(time.time(), abs=60)
    assert orjson.loads(second)["before"] == ["b", "a", "a", "imported"]
    joined = first + second
    assert Records.parse(joined, ["country"]).contexts.tolist() == [[0], [-1], [-1]]
    assert not any(text.encode() in joined for text in ("private", user_hash("private-user")))
    journal = await place.opened[0].read_log(Log.EVENTS, 0, 9)
    assert orjson.loads(journal[1].data)["context"] == {"country": "DE"}


async def test_neither_an_erasure_nor_the_journals_limits_touch_the_feed(place):
    histories, store = place.open(journal_days=1), place.store()
    await histories.add([event("a"), event("b", "other")])
    await histories.erase("private-user")
    await enforce_retention(store, days=1, max_bytes=(await store.logs())[Log.EVENTS].size)
    assert len(await store.read_log(Log.EVENTS, 0, 9)) == 1
    await enforce_retention(store, days=0, max_bytes=0)
    assert await drain(FeedReader(store)) == ["a", "b"]


async def test_readers_see_racing_writers_in_one_order_whatever_their_pages(place):
    async def write(histories, name):
        for n in range(15):
            await histories.add([event(f"{name}{n}"), event(f"{name}+{n}", name)])

    async def follow(reader, rng, found):
        while not writing.done() or not reader.is_caught_up or len(found) < 90:
            found += items_in((await reader.read(rng.choice([1, 500, 1e6]))).events)
            await asyncio.sleep(0.001)
        return found

    writing = asyncio.gather(*(write(place.open(), name) for name in "abc"))
    readers = [follow(FeedReader(place.store()), random.Random(seed), []) for seed in range(2)]
    first, second = await asyncio.wait_for(asyncio.gather(*readers), 60)
    assert first == second
    assert sorted(first) == sorted(
        f"{a}{b}{n}" for a in "abc" for b in ("", "+") for n in range(15)
    )


async def test_a_reader_starts_after_any_time_and_knows_how_far_behind_it_is(place):
    store = place.store()
    await append(store, "a", "b", "c", "d")
    positions = (await store.read_feed(0, 9)).positions
    for after in (positions[0], positions[1] - 1):
        reader = FeedReader(store, after)
        first = (await reader.read(page_bytes=1)).events
        assert reader.seconds_behind == (positions[3] - first.positions[-1]) / 1e6 > 0
        assert (items_in(first) + await drain(reader), reader.seconds_behind) == ([*"bcd"], 0)


async def test_a_reader_is_told_of_a_trim_only_if_it_missed_something(place):
    store = place.store()
    level, behind = FeedReader(store), FeedReader(store)
    await append(store, "a")
    await drain(behind)
    await append(store, "b")
    await drain(level)
    await trim_feed(store, seconds=3_600)
    assert await drain(FeedReader(store)) == ["a", "b"]
    await trim_feed(store, seconds=0)
    await append(store, "c")
    assert (await drain(level), await drain(behind)) == (["c"], [Gap.TRIMMED, "c"])


@pytest.mark.parametrize("written_since", ["", "xy"])
@pytest.mark.parametrize(("kept", "gap"), [("", Gap.EMPTIED), ("a", Gap.REWOUND)])
async def test_a_reader_is_told_of_a_store_that_went_back(place, kept, gap, written_since):
    store = place.store()
    reader = FeedReader(store)
    await append(store, *kept)
    restore = back_up(place)
    await append(store, "b", "c")
    assert await drain(reader) == [*kept, "b", "c"]
    restore()
    await append(store, *written_since)
    assert await drain(reader) == [gap, *written_since]
    await append(store, "z")
    assert await drain(reader) == ["z"]


async def test_the_feed_keeps_to_its_share_of_the_store_however_many_trim_it(place):
    store = place.store()
    await append(store, *(f"{n:02}" for n in range(40)))
    capacity = 4 * 10 * len(b'{"item":"00"}\n')
    await asyncio.gather(*(trim_feed(place.store(), 3_600, capacity) for _ in range(3)))
    assert await drain(FeedReader(store)) == [Gap.TRIMMED, *map(str, range(30, 40))]
    assert (await store.logs())[Log.FEED].size == capacity / 4


async def test_a_follower_rereads_state_after_an_edit_a_failed_read_and_a_gap(place):
    async def reread():
        if failures:
            raise failures.pop()
        await availability.reread()

    async def on_events(entries):
        seen.extend(items_in(entries))

    store, seen, failures = place.store(), [], []
    other = Availability(place.store(), lambda items: None)
    availability = Availability(store, lambda items: seen.append(sorted(items)))
    follower = Follower(store, {EDIT: reread}, on_events)
    await append(store, "before the start")
    await other.set(["x"], [], replace=False)
    await follower.poll()
    restore = back_up(place)
    await append(store, "a")
    await other.set(["y"], [], replace=False)
    failures.append(StoreError("down"))
    await follower.poll()
    assert (follower.store_is_up, seen) == (False, [["x"], "a"])
    await follower.poll()
    restore()
    await follower.poll()
    assert (follower.store_is_up, seen) == (True, [["x"], "a", ["x", "y"], ["x"]])
