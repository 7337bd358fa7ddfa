"""Edits of items: the median latency with 50,000 put items, and under a stream of new prices.

Each is set against a worker of the same bundle that has had no edit. BUNDLE gets the put items, and
should carry its encoder. The prices are changed in a made-up shop of a million items, which is
briefly trained into WORK, unless the table `million` has left its own there.
"""

import time
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.large_shop import write_shop
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import resident_mb, segue_server
from benchmarks.harness.streams import Stream, median_ms_during
from benchmarks.harness.wrk import Target, one_caller_ms, ratio, wrk
from segue.bundle.opening import Bundle
from segue_service.http.item_schemas import MAX_ITEMS

PRICE_RULES = {
    "no rule": {},
    "a filter on the price, which is included": {
        "filter": {"price": {"lte": 20}},
        "include": ["price"],
    },
    "a boost by the price": {"boost": [{"column": "price", "power": 0.2}]},
}
BRIEFLY = "--models", "isdsrec", "--encoder", "none", "--holdout", "sample", "--max-minutes", 1


def print_medians(label, edited, unedited):
    figures = np.median(edited), np.median(unedited), ratio(edited, unedited)
    print_row(label, *(f"{figure:.2f}" for figure in figures))


def put_items(options):
    """Each new title is the start of one of the bundle's and the end of another."""
    catalog, rng = Bundle(options.bundle).peek().catalog(), np.random.default_rng(0)
    title = catalog.title_column or "title"
    titles = catalog.frame[catalog.title_column or "item_id"].drop_nulls().str.split(" ").to_list()
    items = [
        {"item_id": f"put-{n}", title: " ".join(titles[first][:4] + titles[second][-4:])}
        for n, (first, second) in enumerate(rng.integers(len(titles), size=(options.puts, 2)))
    ]
    bodies = [{"history": own} for own in read_histories(options.bundle, options.log).values()]
    with segue_server(options.bundle) as edited, segue_server(options.bundle) as unedited:
        targets = {server.url: Target(server.url, bodies) for server in (edited, unedited)}
        began = time.monotonic()
        for start in range(0, len(items), MAX_ITEMS):
            body = {"items": items[start : start + MAX_ITEMS]}
            edited.http.put("/items", json=body).raise_for_status()
        stored = time.monotonic() - began
        print_header(f"{len(items):,} put items", "median, ms", "with none", "ratio")
        # The embedding would take the core from the other worker, unless it is stopped meanwhile.
        [worker], rounds = edited.workers(), []
        for _ in range(options.rounds):
            busy = wrk(targets[edited.url], 1).median_ms
            worker.suspend()
            try:
                rounds.append((busy, wrk(targets[unedited.url], 1).median_ms))
            finally:
                worker.resume()
        print_medians("just after the last was put", *np.transpose(rounds))
        while edited.metric("segue_items_awaiting_vectors"):
            time.sleep(1)
        embedded = time.monotonic() - began
        print_medians("all embedded", *one_caller_ms(targets, options.rounds).values())
        source = edited.http.post("/similar", json={"item_id": "put-0"}).json()["source"]
        print(f"Stored in {stored:.1f} s, and embedded in {embedded:.0f} s. /similar: {source}.")
        print(f"Memory: {resident_mb(edited):,.0f} MB against {resident_mb(unedited):,.0f} MB.")


def new_prices(ids, per_call):
    rng = np.random.default_rng(0)
    while True:
        prices = rng.lognormal(3, 1, per_call).round(2).tolist()
        yield {"items": [{"item_id": ids[rng.integers(len(ids))], "price": own} for own in prices]}


def change_prices(options):
    bundle, log = options.work / "bundle", options.work / "events.parquet"
    if Bundle(bundle).current() is None:
        options.work.mkdir(parents=True, exist_ok=True)
        write_shop(options.work, options.items, options.items // 5)
        segue("train", log, "--items", options.work / "items.parquet", "--out", bundle, *BRIEFLY)
    ids, histories = Bundle(bundle).peek().catalog().ids, read_histories(bundle, log).values()
    patient = bundle, "--deadline-ms", 60_000
    with segue_server(*patient) as edited, segue_server(*patient) as unedited:
        calls, rate = new_prices(ids, options.per_call), options.rate / options.per_call
        stream = Stream(edited.url, "PUT", "/items", calls, rate)
        print_header(f"{len(ids):,} items", "median, ms", "with no changes", "ratio")
        for label, rules in PRICE_RULES.items():
            bodies = [{"history": own} | rules for own in histories]
            busy, calm = (Target(server.url, bodies) for server in (edited, unedited))
            rounds = [
                (median_ms_during(stream, busy), wrk(calm, 1).median_ms)
                for _ in range(options.rounds)
            ]
            print_medians(label, *np.transpose(rounds))
        print(f"{stream.calls_per_second * options.per_call:,.0f} prices changed each second.")


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--puts", type=int, default=50_000, help="0 skips that table")
    parser.add_argument("--items", type=int, default=1_000_000, help="0 skips that table")
    parser.add_argument("--rate", type=int, default=1_000, help="price changes a second")
    parser.add_argument("--per-call", type=int, default=100, help="price changes in each call")
    parser.add_argument("--rounds", type=int, default=3, help="of a second for each side")
    options = parser.parse_args()
    if options.puts:
        put_items(options)
    if options.items:
        change_prices(options)
