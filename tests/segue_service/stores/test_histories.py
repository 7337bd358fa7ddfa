"""One suite for both stores."""

import asyncio
import random
import string
from concurrent import futures

import orjson
import pytest

from segue.data.event_types import EventMeanings
from segue.errors import RequestError
from segue_service.stores.availability import Availability, read_unavailable
from segue_service.stores.store import Log, Writes
from segue_service.stores.stored_history import StoredHistory, history_key, user_hash

pytestmark = pytest.mark.anyio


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


async def test_a_history_keeps_its_newest_events_and_only_those_are_accepted(place):
    histories = place.open(history_length=3)
    assert await histories.add([event(item, at) for at, item in enumerate("abcd", 5)]) == (3, 0)
    assert await histories.add([event("z", 1)]) == (0, 0)
    assert await items_of(place.open()) == "bcd"
    await histories.add([event("y", 2, "guest"), event("e", 9, "guest")])
    assert await histories.merge("guest", "u") == 1


async def test_reading_many_histories_lets_others_run_and_stops_at_the_limit(place, monkeypatch):
    monkeypatch.setattr("segue_service.stores.histories.SLICE_SECONDS", 0)
    histories, users = place.open(), [f"u{n}" for n in range(40)]
    await histories.add([event(item, user=user) for user in users for item in "ab"])
    reading, turns = asyncio.create_task(histories.read(users, most_events=80)), 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    assert ([len(history) for history in reading.result()], turns >= 39) == ([2] * 40, True)
    with pytest.raises(RequestError, match="over 79 entries"):
        await histories.read(users, most_events=79)


async def test_an_id_makes_a_repeat_only_with_the_same_item_and_type(place):
    histories = place.open()
    order = [event(item, 1, event_id="order", event_type="purchase") for item in "abc"]
    assert await histories.add(order) == (3, 0)
    assert await histories.add([*order, {**order[0], "event_type": "refund"}]) == (1, 3)
    await histories.add([event("d", 2, "guest", event_id="order", event_type="purchase")])
    assert await histories.merge("guest", "u") == 1
    assert await items_of(histories) == "abcad"


@pytest.mark.parametrize("flood", ["impression", "view"])
async def test_a_flood_pushes_out_no_purchase_like_or_dislike(place, flood):
    histories, kinds = place.open(reading={"conversion_events": ["won"]}), "won like dislike"
    await histories.add([event("pld"[n], n, event_type=t) for n, t in enumerate(kinds.split())])
    await histories.add([event("v", 5)])
    await histories.add([event("x", 10 + n, event_type=flood) for n in range(1_000)])
    assert await items_of(histories) == "pld" + ("v" if flood == "impression" else "x") + "x" * 996
    assert await items_of(place.open(history_length=4, reading={"like_events": ["won"]})) == (
        "pldv" if flood == "impression" else "pldx"
    )


async def test_purchases_and_dislikes_leave_room_for_the_newest_views(place):
    histories = place.open(history_length=8)
    for start, (items, kind) in enumerate(
        [("abcd", "dislike"), ("efghij", "buy"), ("klm", "view")]
    ):
        await histories.add([event(item, start, event_type=kind) for item in items])
    assert await items_of(histories) == "cdghijlm"


@pytest.mark.parametrize("seed", range(5))
def test_cutting_a_history_never_revives_a_dislike_or_drops_the_newest_interest(seed):
    def standing(rows):
        last = {item: kind for _, item, kind, _ in rows if kind in ("dislike", "purchase")}
        return {item for item, kind in last.items() if kind == "dislike"}

    rng, history, everything = random.Random(seed), StoredHistory(), []
    for at in range(400):
        kind = rng.choice(["view", "view", "impression", "purchase", "dislike"])
        everything.append((at, rng.choice("abcdefghijkl"), kind, None))
        history.add(everything[-1:], 12, EventMeanings())
        assert len(history.events) == min(at + 1, 12)
        assert standing(history.events) <= standing(everything)
        assert kind == "impression" or history.events[-1] == everything[-1]


async def test_a_rating_is_read_on_the_bundles_scale_and_journaled_as_sent(place):
    histories = place.open(journal_days=1, reading={"rating_scale": [0, 10], "min_rating": 7})
    sent = [
        event(item, 1, rating=n, event_id="e")
        for item, n in {"a": 0, "b": 4, "c": 5, "d": 7.5}.items()
    ]
    sent.append(event("e", 1, rating=1, event_type="impression"))
    assert await histories.add(sent) == (4, 0)
    [history] = await histories.read(["u"])
    types = {entry["item_id"]: entry.get("event_type") for entry in history}
    assert types == {"a": "dislike", "b": "dislike", "d": None, "e": "impression"}
    journal = [orjson.loads(e.data) for e in await place.opened[0].read_log(Log.EVENTS, 0, 9)]
    by_item = {record["item_id"]: record for record in journal}
    assert all(one.items() <= by_item[one["item_id"]].items() for one in sent)
    assert "event_type" not in by_item["a"]
    assert await histories.add(sent[:2]) == (0, 2)


async def test_a_high_rating_undoes_only_an_earlier_dislike_whenever_they_arrive(place):
    async def disliked():
        [history] = await histories.read(["u"])
        return "".join(entry["item_id"] for entry in history if "event_type" in entry)

    histories = place.open()
    await histories.add([event(item, 2, rating=1) for item in "abc"])
    await histories.add([event("a", 3, rating=5), event("b", 1, rating=5), event("d", 3, rating=5)])
    await histories.add([event("d", 2, event_type="dislike"), event("c", 3, "guest", rating=4)])
    assert await disliked() == "bc"
    await histories.merge("guest", "u")
    await histories.add([event("e", rating=1), event("e", rating=5)])
    await histories.add([event("f", rating=5), event("f", rating=1)])
    assert await disliked() == "bf"


async def test_histories_expire_only_while_a_service_is_told_that_they_should(place):
    def expiring():
        return {key.split(":")[-2] for key, _, expires in place.contents() if expires}

    histories = place.open()
    await histories.add([event("a", user="guest")])
    await histories.merge("guest", "u")
    await histories.erase("gone")
    assert expiring() == set()
    await place.start_service(history_days=30)
    assert expiring() == {"user"}
    housekeeping = await place.start_service()
    assert (expiring(), await items_of(histories)) == (set(), "a")
    assert housekeeping.store_bytes > len(place.raw_bytes()) / 2


async def test_an_expired_history_is_gone_and_its_space_is_freed(place):
    histories = place.open(history_days=0.02 / 86_400)
    await histories.add([event("a")])
    await asyncio.sleep(0.05)
    assert await items_of(histories) == ""
    await place.opened[0].sweep(0.02)
    assert place.contents() == []


async def test_merging_interleaves_by_time_and_is_safe_to_repeat(place):
    histories = place.open()
    await histories.add([event("a", 1), event("c", 3, event_id="both")])
    await histories.add([event("b", 2, "guest"), event("c", 3, "guest", event_id="both")])
    moved = [await histories.merge(guest, "u") for guest in ("guest", "guest", "u", "nobody")]
    assert moved == [1, 0, 0, 0]
    assert await items_of(histories) == "abc"
    assert sum("user:" in key for key, *_ in place.contents()) == 1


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
    await second.reread()
    await second.reread()
    assert seen == [["a", "c"]]
    assert not any(expires for *_, expires in place.contents())


async def test_any_id_can_be_unavailable_up_to_the_limit(place, monkeypatch):
    monkeypatch.setattr("segue_service.stores.availability.MAX_UNAVAILABLE", 5)
    place.open()
    seen, odd = [], ['a"],["b', "back\\slash\n", "🛒", "007", "null"]
    availability = Availability(place.opened[0], lambda items: seen.append(sorted(items)))
    assert await availability.set(odd + odd, [], replace=False) == 5
    with pytest.raises(RequestError, match="at most 5"):
        await availability.set(["one more"], [], replace=False)
    assert await availability.set([], [], replace=True) == 0
    assert seen == [sorted(odd), []]


async def test_a_bulk_write_beside_a_busy_user_loses_and_doubles_nothing(place):
    bulk, *busy_workers = (place.open() for _ in range(4))
    events = [event("b", user=f"u{n}") for n in range(999)] + [event("b")]
    writing = asyncio.create_task(bulk.add(events))

    async def keep_busy(histories):
        sent = 0
        while not writing.done():
            sent += (await histories.add([event("a")]))[0]
        return sent

    sent = sum(await asyncio.gather(*map(keep_busy, busy_workers)))
    assert writing.result() == (1_000, 0)
    assert sorted(await items_of(bulk)) == ["a"] * sent + ["b"]


async def test_a_list_in_many_pieces_equals_a_set_after_any_changes(place, monkeypatch):
    monkeypatch.setattr("segue_service.stores.availability.PIECE_ITEMS", 3)
    place.open(), place.open()
    workers = [Availability(store, lambda items: None) for store in place.opened]
    rng, expected = random.Random(0), set()
    for _ in range(25):
        ids = rng.sample(string.ascii_lowercase, 14)
        added, removed, replace = ids[: rng.randrange(9)], ids[8:], rng.random() < 0.15
        expected = {*(() if replace else expected), *added}.difference(removed)
        assert await rng.choice(workers).set(added, removed, replace) == len(expected)
        assert sorted(await read_unavailable(place.opened[0])) == sorted(expected)
    await workers[0].set([*string.ascii_lowercase], [], replace=True)
    before = set(place.contents())
    await workers[1].set([], ["a"], replace=False)
    assert (len(before), len(set(place.contents()) - before)) == (1 + 9, 1 + 1)
    await workers[0].set([], [], replace=True)
    assert place.contents() == []


@pytest.mark.parametrize("place", ["redis"], indirect=True)
async def test_a_write_that_lost_a_race_wins_the_next_however_slow_it_is(place, monkeypatch):
    monkeypatch.setattr("segue_service.stores.redis.THREAD_FROM_BYTES", 0)
    rival, _ = place.open(), place.open()
    loop, key, rivals = asyncio.get_running_loop(), history_key(user_hash("u")), []

    def slow_change(values):
        """Each attempt gives another worker the time to write the same history."""
        rivals.append(asyncio.run_coroutine_threadsafe(rival.add([event("a")]), loop))
        futures.wait(rivals, timeout=10 if len(rivals) == 1 else 0.1)
        return Writes({"other": b"1"}), len(rivals)

    assert await place.opened[1].update([key], slow_change) == 2
    await asyncio.gather(*map(asyncio.wrap_future, rivals))
    assert await items_of(rival) == "aa"
