"""What other programs, and a full disk, can do to the SQLite file."""

import asyncio
import contextlib
import resource
import sqlite3

import filelock
import pytest

from places import Place
from segue_service.stores import sqlite
from segue_service.stores.store import Log, StoreError

pytestmark = pytest.mark.anyio
EVENT = {"user_id": "u", "item_id": "tent", "event_id": "private-id"}


@pytest.fixture
async def place(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "WRITE_SECONDS", 0.5)
    yield (place := Place(tmp_path, None))
    for store in place.opened:
        await store.close()


def other_program(place):
    return contextlib.closing(sqlite3.connect(place.folder / sqlite.FILE, isolation_level=None))


@pytest.mark.parametrize("restart", [False, True])
async def test_an_erasure_fails_while_a_reader_keeps_old_pages_and_finishes_after(place, restart):
    histories = place.open()
    await histories.add([EVENT])
    with other_program(place) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        with pytest.raises(StoreError, match="Another program is reading"):
            await histories.erase("u")
        assert await histories.read(["u"]) == [[]]
        assert await histories.add([{"user_id": "other", "item_id": "a"}]) == (1, 0)
        reader.execute("COMMIT")
        assert b"private" in place.raw_bytes()
        if restart:
            place.open()
        await place.opened[-1].sweep(None)
        assert b"private" not in place.raw_bytes()


async def test_a_write_that_queued_waits_for_the_lock_only_for_the_time_it_has_left(place):
    histories = place.open()
    with other_program(place) as writer:
        writer.execute("BEGIN IMMEDIATE")
        first = asyncio.create_task(histories.add([EVENT]))
        await asyncio.sleep(0.2)
        failures = await asyncio.gather(first, histories.add([EVENT]), return_exceptions=True)
    assert all(isinstance(failure, StoreError) for failure in failures)
    # The second write spent 0.3 s of its 0.5 s behind the first.
    [(waited_ms,)] = place.opened[0]._writer.execute("PRAGMA busy_timeout")
    assert waited_ms < 500
    assert await histories.add([EVENT]) == (1, 0)


async def test_no_write_or_checkpoint_runs_beside_another_workers(place):
    """SQLite before 3.51.3 can corrupt a database whose checkpoint overlaps another's write."""
    histories, statements = place.open(), []
    [store], other = place.opened, filelock.FileLock(place.folder / ".lock", blocking=False)

    def trace(statement):
        with contextlib.suppress(filelock.Timeout), other:
            statement = None
        statements.append(statement)

    store._writer.set_trace_callback(trace)
    await histories.add([EVENT])
    await histories.erase("u")
    await store.trim(Log.FEED, 1)
    await store.sweep(1)
    assert {"COMMIT", "PRAGMA wal_checkpoint(TRUNCATE)"} <= set(statements)
    assert None not in statements
    with other:
        with pytest.raises(StoreError):
            await store.purge()
        assert await histories.read(["u"]) == [[]]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_a_store_that_opens_on_a_full_disk_fails_each_call_until_there_is_room(place):
    await place.open().add([EVENT])
    await place.opened.pop().close()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        histories = place.open()
        calls = histories.read(["u"]), histories.add([EVENT])
        failures = await asyncio.gather(*calls, return_exceptions=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(isinstance(failure, StoreError) for failure in failures)
    [[stored]] = await histories.read(["u"])
    assert stored["item_id"] == "tent"
    assert await histories.add([{**EVENT, "item_id": "stove"}]) == (1, 0)
