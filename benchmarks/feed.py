"""On both stores: the CPU that catching up with the feed takes, beside that of parsing it."""

import argparse
import asyncio
import tempfile
import time

import orjson
from load import running_redis

from segue.live.records import Records
from segue_service.settings import StoreSettings
from segue_service.stores import opened_store
from segue_service.stores.feed import FeedReader
from segue_service.stores.store import Log, Record, Store, Writes

CHUNK = 5_000
PAGE_BYTES = 8 << 20


def line(number: int) -> bytes:
    items = [f"item-{(number * 7 + back) % 50_000}" for back in range(6)]
    record = {"item": items[0], "time": 1.7e9 + number / 7, "before": items[1:], "in_visit": 2}
    return orjson.dumps(record) + b"\n"


async def fill(store: Store, events: int) -> None:
    """Each event is an entry of its own, which is the hardest case for a reader."""
    for start in range(0, events, CHUNK):
        numbers = range(start, min(start + CHUNK, events))
        writes = Writes(records=[Record(Log.FEED, "", line(number)) for number in numbers])
        await store.update([], lambda _, writes=writes: (writes, None))


async def measure(name: str, settings: StoreSettings, events: int) -> None:
    async with opened_store(settings) as store:
        await fill(store, events)
        reader, pages, started = FeedReader(store), [], time.process_time()
        while not reader.is_caught_up:
            page = await reader.read(PAGE_BYTES)
            pages.append(b"".join(page.events.data))
        reading, used = time.process_time() - started, (await store.size()).used
    started = time.process_time()
    assert len(Records.parse(b"".join(pages), [])) == events
    parsing = time.process_time() - started
    print(
        f"{name}: {reading:.2f} s of CPU to read {events:,} entries, {reading / parsing:.1f} times "
        f"that of parsing them; {used / events:.0f} bytes each"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure("SQLite", StoreSettings(bundle=folder, state_dir=folder), events))
    with running_redis() as redis:
        asyncio.run(measure("Redis", StoreSettings(bundle=".", redis_url=redis.url), events))
        seconds = redis.client.info("commandstats")["cmdstat_xrange"]["usec"] / 1e6
        print(f"  Redis itself spent {seconds:.2f} s on those reads")


if __name__ == "__main__":
    main()
