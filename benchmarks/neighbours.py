"""A small request's p99, alone and beside each of the heaviest legal requests, on one worker.

The small requests arrive at a fixed rate. Another process sends the heavy one again and again.
"""

import multiprocessing

import polars as pl
import uvloop

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.arrivals import Arrivals
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.load import Callers, message
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import become_the_load, segue_server, send_events
from segue.bundle.opening import Bundle

SMALL_RATE = 200
USERS = 50
"""With full stored histories. A batch call may read this many."""


def last_cursor(server, body):
    """That of the last page of an endless list, which holds the most items."""
    cursor = True
    while after := server.http.post("/recommend", json=body | {"cursor": cursor}).json()["cursor"]:
        cursor = after
    return cursor


def heavy_requests(server, catalog, models):
    ids, columns = catalog.ids, catalog.frame.columns
    some = [ids[n % len(ids)] for n in range(10_000)]
    dated = [{"item_id": item, "timestamp": "2014-01-01T00:00:00Z"} for item in some]
    slowest = {"history": some[:50], "model": "epic" if "epic" in models else None}
    wide = {"history": some[:50], "k": 100, "include": columns}
    stored = [{"user_id": f"u{user}"} for user in range(USERS)]
    boosts = [{"items": some[n::16], "factor": 1_000.0 + n} for n in range(16)]
    steered = {"boost": boosts, "max_per": dict.fromkeys(columns[:4], 1), "diversity": 0.5}
    scroll = {"history": some[:50], "k": 100, "diversity": 0.5}
    bodies = {
        "diversity, k=500": {**wide, "k": 500, "diversity": 1},
        "`popular`, diversity, k=400": {"model": "popular", "k": 400, "diversity": 1},
        "boosts, max_per and diversity, k=500": {**wide, "k": 500, **steered},
        "the last page of an endless list": scroll | {"cursor": last_cursor(server, scroll)},
        "1,000 candidates in order": {
            **slowest,
            "candidates": some[:1_000],
            "candidate_weight": 0.5,
        },
        "max_per on every column": {**wide, "k": 500, "max_per": dict.fromkeys(columns, 1)},
        "the slowest model, k=500": {**slowest, "k": 500},
        "16 boosts, k=500": {**wide, "k": 500, "boost": boosts},
        "the longest lists": {"history": dated[:5_000], "candidates": some, "exclude": some[::2]},
        "the longest filters": {
            "filter": {name: {"in": [1] * 10_000, "not_in": [2] * 10_000} for name in columns[:20]}
        },
        "16 boosts, each filtering every column": {
            "boost": [
                {"factor": 2, "filter": {name: {"not_in": [n]} for name in columns[:32]}}
                for n in range(16)
            ]
        },
    }
    pages = {
        "page: 20 rows of the slowest model": [{"model": slowest["model"], "k": 50}] * 20,
        "page: 20 rows, each steered": [{"k": 50, **steered, "boost": boosts[:2]}] * 20,
        "page: 20 varied rows of `popular`": [{"model": "popular", "k": 50, "diversity": 1}] * 20,
        "page: 20 rows of similar items": [{"item_id": own, "k": 50} for own in some[:20]],
    }
    batches = {
        "batch: slowest model": [slowest] * 256,
        "batch: largest reply": [wide] * 256,
        "batch: 50,000 entries": [{"history": some[:195]}] * 256,
        "batch: 50 full stored histories": stored,
        "batch: 256 of them, refused": (stored * 6)[:256],
    }
    events = [{"user_id": f"u{n % USERS}", **dated[n]} for n in range(1_000)]
    unavailable = {"unavailable": [f"{n:x}" for n in range(100_000)], "replace": True}
    texts = [name for name in columns[1:] if catalog.frame.schema[name] == pl.String][:3]
    items = [
        {"item_id": f"new-{n}"} | dict.fromkeys(texts, f"soft {n} " * 25) for n in range(1_000)
    ]
    return {
        **{name: message("/recommend", body) for name, body in bodies.items()},
        **{
            name: message("/recommend/page", {"history": some[:50], "rows": rows})
            for name, rows in pages.items()
        },
        **{name: message("/recommend/batch", {"requests": b}) for name, b in batches.items()},
        "1,000 events for full histories": message("/events", {"events": events}),
        "100,000 unavailable items": message("/items/availability", unavailable, "PUT"),
        "1,000 new items": message("/items", {"items": items}, "PUT"),
        "search": message("/items?q=a&limit=100", method="GET"),
        "metrics": message("/metrics", method="GET"),
    }


def keep_sending(url, request, seconds):
    async def send():
        with Callers(url) as callers:
            return await callers.in_turn([request], seconds)

    run = uvloop.run(send())
    return run.statuses, (run.ended - run.started) / len(run.samples) * 1000


def small_p99(url, requests, seconds):
    with Arrivals(url) as arrivals:
        run = arrivals.at_rate(requests, SMALL_RATE, seconds, is_exact=False)
    assert set(run.statuses) == {200}, run.statuses
    return run.milliseconds(99)


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each heavy request")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="words in the names of those to run"
    )
    options = parser.parse_args()
    version, seconds = Bundle(options.bundle).peek(), options.seconds
    catalog = version.catalog()
    histories = read_histories(options.bundle, options.log, users=200).values()
    small = [message("/recommend", {"history": history[-20:]}) for history in histories]
    with (
        multiprocessing.get_context("spawn").Pool(1, become_the_load) as pool,
        segue_server(options.bundle) as server,
    ):
        for user in range(USERS):
            items = (catalog.ids[(user + n) % len(catalog)] for n in range(1_000))
            send_events(server, [{"user_id": f"u{user}", "item_id": item} for item in items])
        become_the_load()
        pool.apply(keep_sending, (server.url, small[0], 0.1))  # Waits for the process to start.
        alone = small_p99(server.url, small, seconds)
        print(f"Alone, the small request's p99 is {alone:.1f} ms.")
        print_header("beside", "its own ms", "its statuses", "the small p99, less that alone")
        for name, request in heavy_requests(server, catalog, version.manifest.models).items():
            if any(words in name for words in options.only):
                heavy = pool.apply_async(keep_sending, (server.url, request, seconds))
                p99 = small_p99(server.url, small, seconds)
                statuses, ms = heavy.get()
                print_row(name, f"{ms:,.0f}", statuses, f"{p99 - alone:.1f}")
