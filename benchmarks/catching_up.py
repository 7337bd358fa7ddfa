"""A worker's start, with 5 million events in the feed that its bundle has not counted.

The events are the log's own, over and over, as if they had come in the last day. The time to catch
up is the time until the worker is ready, less that with an empty feed.
"""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_as_trained
from benchmarks.harness.services import resident_mb
from segue.bundle.opening import Bundle
from segue.data.visits import DAY
from segue.live.catalog import FEWEST_USERS
from segue.live.records import Records, Taken, feed_lines
from segue_service.stores.client import StoreClient
from segue_service.stores.store import Log, Record, Writes
from servers import running_redis, serving

EVENTS_PER_WRITE = 20_000
LAST_ITEM = "the last of the feed"
"""A worker offers it only once it has caught up."""


def line_ends(bundle, source):
    """Each of the log's events as a line of the feed, from after its time."""
    log, columns = read_as_trained(bundle, source), Bundle(bundle).peek().manifest.context_columns
    records = Records.of_log(log, np.ones(len(log.items), np.bool_), columns)[-300_000:]
    pairs = [value.split("\0") for value in records.values]
    rows = zip(records.items.tolist(), records.in_visit.tolist(), records.contexts, strict=True)
    for items, in_visit, codes in rows:
        item, *before = (records.ids[own] for own in items if own >= 0)
        context = {"context": dict(pairs[own] for own in codes if own >= 0)} if columns else {}
        yield orjson.dumps({"item": item, "before": before, "in_visit": in_visit} | context)[1:]


async def fill(store, ends, events, per_call):
    endless, began = itertools.cycle(ends), time.time() - DAY
    for start in range(0, events, EVENTS_PER_WRITE):
        numbers = range(start, min(start + EVENTS_PER_WRITE, events))
        lines = [b'{"time":%.6f,%b\n' % (began + DAY * n / events, next(endless)) for n in numbers]
        calls = (b"".join(lines[at : at + per_call]) for at in range(0, len(lines), per_call))
        writes = Writes(records=[Record(Log.FEED, "", call) for call in calls])
        await store.update([], lambda _, writes=writes: (writes, None))
    last = [feed_lines([], [Taken(began + DAY, LAST_ITEM)], time.time())[0]] * FEWEST_USERS
    await store.update([], lambda _: (Writes(feed=last), None))
    return (await store.logs())[Log.FEED].size


def start(bundle, flags, is_filled):
    """The seconds until a worker is ready, and its memory."""
    began = time.perf_counter()
    with serving(bundle, *flags, "--deadline-ms", 60_000) as server:
        seconds, body = (
            time.perf_counter() - began,
            {"model": "trending", "candidates": [LAST_ITEM]},
        )
        assert bool(server.http.post("/recommend", json=body).json()["items"]) == is_filled
        assert not server.logs("passed over") + server.logs("has a gap")
        return seconds, resident_mb(server)


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--per-call", type=int, default=10, help="events in each entry of the feed")
    options = parser.parse_args()
    bundle, ends = options.bundle, list(line_ends(options.bundle, options.log))
    print_header("store", "the feed, MB", "start, s", "catching up, s", "more memory, MB")
    with tempfile.TemporaryDirectory() as folder, running_redis() as redis:
        for label, store in {
            "SQLite": {"state_dir": Path(folder)},
            "Redis": {"redis_url": redis.url},
        }.items():
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in store.items()]
            empty = start(bundle, flags, is_filled=False)
            client = StoreClient(bundle, **store)
            size = client.run(lambda own: fill(own, ends, options.events, options.per_call))
            full = start(bundle, flags, is_filled=True)
            cells = size / 2**20, full[0], *np.subtract(full, empty)
            print_row(label, *(f"{cell:,.1f}" for cell in cells))
