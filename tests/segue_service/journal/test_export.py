"""From recording to the folder, on both stores."""

import asyncio
import time
from functools import partial

import polars as pl
import pytest

from segue.data.event_types import EventMeanings
from segue.errors import InputError
from segue.ranking.recommendation import Recommendation, ScoredItem
from segue.readers.events import read_log
from segue.readers.options import ReadOptions
from segue_service.journal import export as exporting
from segue_service.journal import recording
from segue_service.journal.export import export
from segue_service.journal.recording import Journal
from segue_service.journal.retention import EXPIRING, enforce_retention
from segue_service.stores.store import Log, Record, StoreError, Writes

pytestmark = pytest.mark.anyio


class Worker:
    def __init__(self, place, **options):
        self.histories, self.dropped = place.open(journal_days=30, **options), []
        self.store, self.folder = place.opened[-1], place.folder / "an [export]"
        self.journal = Journal(self.store, 30, 100, self.dropped.append)

    async def send(self, user, items, **fields):
        events = [{"user_id": user, "item_id": item, **fields} for item in items]
        return await self.histories.add(events)

    def show(self, user, items):
        scored = [ScoredItem(item, 0) for item in items]
        answer = Recommendation(scored, "popular", None, "v1", "popular", [])
        self.journal.record("r1", user, answer)

    async def export(self):
        await self.journal.flush()
        return await export(self.store, self.folder)

    def rows(self, log):
        parts = sorted((self.folder / log).glob("*.parquet"))
        return pl.concat([pl.read_parquet(part, glob=False) for part in parts])

    def events(self):
        return [f"{user}:{item}" for user, item in self.rows("events")["user_id", "item_id"].rows()]


@pytest.fixture
def worker(place):
    return Worker(place)


async def test_an_export_has_every_field_and_adds_only_what_is_new(worker, monkeypatch):
    monkeypatch.setattr(exporting, "PAGE", 2)
    monkeypatch.setattr(exporting, "PART_BYTES", 1)
    sent = {"event_type": "purchase", "quantity": 2.0, "value": 9.5, "request_id": "r1"}
    await worker.send('"u"\n🛒', ["007"], timestamp=1_700_000_000.25, event_id="e1", **sent)
    await worker.send("v", "bbc")
    worker.show("v", "ab")
    worker.show(None, "")
    first, again = await worker.export(), await worker.export()
    await worker.send("v", "d")
    later = await worker.export()

    assert [(each.events, each.impressions) for each in (first, again, later)] == [
        (4, 2),
        (0, 0),
        (1, 0),
    ]
    assert worker.events() == ['"u"\n🛒:007', "v:b", "v:b", "v:c", "v:d"]
    event = worker.rows("events").row(0, named=True)
    assert event["timestamp"].timestamp() == 1_700_000_000.25
    assert sent.items() <= event.items()
    lists = worker.rows("impressions")["request_id", "user_id", "model", "version", "items"]
    assert lists.rows() == [
        ("r1", "v", "popular", "v1", ["a", "b"]),
        ("r1", None, "popular", "v1", []),
    ]


async def test_an_export_reads_as_a_log_alone_or_after_the_shops_own(worker):
    await worker.send("7", "ab")
    await worker.send("gone", "c")
    await worker.export()
    await worker.send("gone", "d", event_type="view")
    await worker.export()
    await worker.histories.erase("gone")
    await worker.export()
    old = worker.folder.with_name("old.csv")
    old.write_text("Customer;SKU;Order date\n7;z;2024-03-01\n8;a;2024-03-02\n")
    for sources, items in ([worker.folder], "ab"), ([old, worker.folder], "zaba"):
        log = read_log(sources)
        assert "".join(log.item_ids.gather(log.items)) == items


async def test_context_and_ratings_are_read_back_from_parts_with_and_without_them(worker):
    await worker.send("u", "a", timestamp=1_700_000_001)
    await worker.export()
    await worker.send("u", "b", timestamp=1_700_000_002, context={"country": "DE", "value": "x"})
    await worker.send("u", "c", timestamp=1_700_000_003, context={"device": "phone"}, rating=5)
    await worker.send("u", "d", timestamp=1_700_000_004, rating=1)
    await worker.export()
    log = read_log(worker.folder, ReadOptions(context_columns="country,device", min_rating=4))
    assert "".join(log.item_ids.gather(log.items)) == "abc"
    assert log.context.rows() == [(None, None), ("DE", None), (None, "phone")]


async def test_lines_that_share_an_event_id_are_all_exported(worker):
    for kind in ("purchase", "refund"):
        await worker.send("u", "ab", event_id="order-1", event_type=kind)
    assert (await worker.export()).events == 4


async def test_a_resent_event_is_exported_once_even_when_its_history_has_forgotten_it(place):
    worker = Worker(place, history_length=1)
    for _ in range(2):
        await worker.send("u", "aa", event_id="1", timestamp=1)
        await worker.send("u", "b", event_id="2", timestamp=2)
        assert await worker.send("u", "a", event_id="1", timestamp=1) == (0, 0)
        await worker.export()
    assert worker.events() == ["u:a", "u:b"]


async def test_a_guests_rows_move_to_their_user_up_to_the_merge(worker):
    await worker.send("guest", "a")
    worker.show("guest", "a")
    worker.show("onlooker", "a")
    await worker.export()
    await worker.send("guest", "b")
    await worker.histories.merge("guest", "first")
    await worker.histories.merge("onlooker", "first")
    await worker.send("guest", "c")
    await worker.histories.merge("guest", "second")
    await worker.histories.merge("first", "third")
    await worker.send("guest", "d")
    for moved in (5, 0):
        assert (await worker.export()).merged == moved
        assert worker.events() == ["third:a", "third:b", "second:c", "guest:d"]
    assert worker.rows("impressions")["user_id"].to_list() == ["third", "third"]


async def test_an_erasure_reaches_the_queue_the_journal_the_folder_and_merged_guests(place, worker):
    other_worker = Worker(place)
    for user in ("private-user", "private-guest", "kept"):
        await worker.send(user, "a")
        worker.show(user, "a")
    await worker.export()
    await worker.send("private-guest", "b")
    await worker.histories.merge("private-guest", "private-user")
    worker.show("private-user", "b")
    await worker.journal.flush()
    worker.show("private-user", "c")
    await other_worker.histories.erase("private-user")

    assert (await worker.export()).erased == 4
    assert b"private" not in place.raw_bytes()
    assert worker.events() == ["kept:a"]
    assert worker.rows("impressions")["user_id"].to_list() == ["kept"]
    await worker.send("private-user", "z")
    await worker.export()
    assert worker.events() == ["kept:a", "private-user:z"]
    for log in (Log.EVENTS, Log.IMPRESSIONS):
        held = sum(len(entry.data) for entry in await worker.store.read_log(log, 0, 99))
        assert (await worker.store.logs())[log].size == held


async def test_a_record_that_is_cut_off_is_skipped_with_a_warning(worker):
    await worker.send("u", "ab")
    cut = Writes(records=[Record(Log.EVENTS, "", b'{"timestamp":1,"user_id":"u","item_')])
    await worker.store.update([], lambda _: (cut, None))
    await worker.send("u", "c")
    assert (await worker.export()).warnings == ["Skipped damaged records in events: 1."]
    assert worker.events() == ["u:a", "u:b", "u:c"]


async def test_an_export_that_fails_midway_loses_and_doubles_nothing(worker, monkeypatch):
    def fill_the_disk(descriptor):
        if list((worker.folder / "events").glob("*.parquet")):
            raise OSError(28, "No space left on device")

    await worker.send("u", "abc")
    monkeypatch.setattr(exporting, "PAGE", 1)
    monkeypatch.setattr(exporting, "PART_BYTES", 1)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fill_the_disk)
        with pytest.raises(InputError, match="No space left on device"):
            await worker.export()
    assert (await worker.export()).events == 2
    assert worker.events() == ["u:a", "u:b", "u:c"]


async def test_two_stores_can_be_exported_to_one_folder(place, worker):
    place.prefix, place.folder = place.prefix + "2", place.folder / "second"
    second = Worker(place)
    second.folder = worker.folder
    await second.send("early", "a")
    await worker.send("late", "b")
    await worker.export()
    await second.export()
    assert worker.events() == ["early:a", "late:b"]


async def test_a_flood_of_lists_is_trimmed_to_the_limit_and_pushes_out_no_event(worker):
    await worker.send("u", "abc")
    for n in range(300):
        worker.show("u" if n % 2 else None, [str(n)])
    await worker.journal.flush()
    await asyncio.gather(*(enforce_retention(worker.store, 30, 2_000) for _ in range(3)))
    assert (
        1_800
        < sum(state.size for log, state in (await worker.store.logs()).items() if log in EXPIRING)
        <= 2_000
    )
    [warning] = (await worker.export()).warnings
    assert "removed impressions" in warning
    assert worker.events() == ["u:a", "u:b", "u:c"]
    kept = [int(item) for [item] in worker.rows("impressions")["items"]]
    assert kept == list(range(300 - len(kept), 300))


async def test_old_records_expire_and_erasures_never_do(worker):
    await worker.send("u", "a")
    await worker.histories.erase("gone")
    await worker.export()
    await enforce_retention(worker.store, 1e-12, 10**9)
    assert await worker.store.read_log(Log.EVENTS, 0, 9) == []
    assert len(await worker.store.read_log(Log.ERASURES, 0, 9)) == 1
    await worker.send("u", "b")
    assert (await worker.export()).warnings == []
    assert worker.events() == ["u:a", "u:b"]


async def test_lists_that_cannot_be_queued_or_written_are_counted(worker, monkeypatch):
    async def fail(*_):
        raise StoreError("full")

    monkeypatch.setattr(recording, "MAX_QUEUED_BYTES", 1)
    worker.show("u", "a")
    worker.show("u", "b")
    with monkeypatch.context() as patch:
        patch.setattr(worker.store, "update", fail)
        await worker.journal.flush()
    async with worker.journal.running():
        worker.show("u", "c")
    assert worker.dropped == [1, 1]
    assert len(await worker.store.read_log(Log.IMPRESSIONS, 0, 9)) == 1


async def test_an_item_is_ignored_once_shown_often_enough_since_the_users_last_event(worker):
    ignored = partial(worker.journal.ignored, meanings=EventMeanings())
    worker.show("u", "abc")
    await worker.journal.flush()
    await asyncio.sleep(0.001)
    history = [{"item_id": "b", "timestamp": time.time()}]
    history.append({"item_id": "a", "timestamp": time.time(), "event_type": "impression"})
    worker.show("u", "abd")
    worker.show("other", "c")
    assert await ignored("u", history, times=2, days=1) == ["a"]
    await worker.journal.flush()
    assert sorted(await ignored("u", [], times=2, days=1)) == ["a", "b"]
    assert await ignored("u", [], times=1, days=1e-12) == []
