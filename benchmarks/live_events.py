"""2,000 events a second: the delay to another worker's answer, and the median latency.

All workers share one core. For the latency, one worker both takes the events and answers. It is set
against itself in the seconds between, and against a worker that has never had an event, and so
skips the blend's live half.
"""

import itertools
import tempfile
import time
import uuid

import numpy as np

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import events_of, read_as_trained, read_histories
from benchmarks.harness.services import become_the_load, segue_server, send_events
from benchmarks.harness.streams import Stream, median_ms_during
from benchmarks.harness.wrk import Target, ratio, wrk
from segue.live.catalog import FEWEST_USERS
from servers import running_redis


def calls_of(events, size):
    """The log's events as if they happened now, and then again by other users."""
    while True:
        turn = uuid.uuid4().hex[:8]
        for rows in events.select("user_id", "item_id").iter_slices(size):
            own = [{"user_id": f"{turn}-{user}", "item_id": item} for user, item in rows.rows()]
            yield {"events": own}


def delay_seconds(writer, reader):
    """From the reply to a new item's third event, until the other worker offers that item."""
    item = uuid.uuid4().hex
    send_events(writer, [{"user_id": item + str(n), "item_id": item} for n in range(FEWEST_USERS)])
    acknowledged, body = time.perf_counter(), {"model": "trending", "candidates": [item]}
    while not reader.http.post("/recommend", json=body).json()["items"]:
        assert time.perf_counter() < acknowledged + 60, "the event never arrived"
        time.sleep(0.005)
    return time.perf_counter() - acknowledged


def measure(label, store, options, untouched, calls, per_call):
    rng, delays, rounds = np.random.default_rng(0), [], []
    with segue_server(options.bundle, *store) as writer:
        stream = Stream(writer.url, "POST", "/events", calls, options.rate / per_call)
        target = Target(writer.url, untouched.bodies)
        for _ in range(options.rounds):
            busy = median_ms_during(stream, target)
            rounds.append((busy, wrk(target, 1).median_ms, wrk(untouched, 1).median_ms))
        with segue_server(options.bundle, *store) as reader, stream:
            for _ in range(5 * options.rounds):
                time.sleep(rng.uniform(0, 0.25))  # So as not to fall in step with the polls.
                delays.append(delay_seconds(writer, reader))
    busy, between, never = np.transpose(rounds)
    figures = *np.percentile(delays, [50, 100]), np.median(busy)
    figures += ratio(busy, between), ratio(busy, never)
    rate = stream.calls_per_second * per_call
    print_row(
        f"{label}, {per_call} a call", f"{rate:,.0f}", *(f"{figure:.2f}" for figure in figures)
    )


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--rate", type=int, default=2_000, help="events a second")
    parser.add_argument("--per-call", type=int, nargs="+", default=[100, 20], help="events")
    parser.add_argument("--rounds", type=int, default=3, help="of a second for each side")
    options = parser.parse_args()
    bodies = [{"history": own} for own in read_histories(options.bundle, options.log).values()]
    events = events_of(read_as_trained(options.bundle, options.log))
    if "timestamp" in events.columns:
        events = events.sort("timestamp")
    with (
        tempfile.TemporaryDirectory() as folder,
        running_redis() as redis,
        segue_server(options.bundle) as untouched,
    ):
        become_the_load()
        delays = "median delay, s", "longest"
        print_header("store", "events/s", *delays, "median, ms", "÷ between", "÷ never any")
        stores = {"SQLite": ("--state-dir", folder), "Redis": ("--redis-url", redis.url)}
        for (label, store), size in itertools.product(stores.items(), options.per_call):
            calls = calls_of(events, size)
            measure(label, store, options, Target(untouched.url, bodies), calls, size)
