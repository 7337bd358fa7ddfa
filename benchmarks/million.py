"""A made-up shop of a million items beside a small catalog: latency, memory and training.

It writes the shop into WORK and trains on it, unless WORK has a bundle. Other flags go to
`segue train`.
"""

import time
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.large_shop import write_shop
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import segue_server
from benchmarks.harness.wrk import Target, one_caller_ms, ratio
from segue.bundle.opening import Bundle
from segue.ranking.entries import MAX_HISTORY
from segue.ranking.request import MAX_ID_LIST, MAX_K

MODELS = ("isdsrec", "blend", "epic")


def milliseconds(call, *arguments, **fields):
    began = time.perf_counter()
    call(*arguments, **fields).raise_for_status()
    return f"{1000 * (time.perf_counter() - began):.0f}"


def memory(server):
    held = server.workers()[0].memory_info()
    return f"{held.rss / 2**20:,.0f} MB, of which {held.shared / 2**20:,.0f} shared"


def describe_training(bundle):
    for name, model in Bundle(bundle).peek().manifest.models.items():
        for stage, epochs in model.curves.items():
            each = sum(e.seconds for e in epochs) / max(1, sum(e.examples for e in epochs))
            print(f"{bundle}, {stage}: {1000 * each:.2f} ms an example")
        if name == "isdsrec":
            print(f"{bundle}, {name}: {model.facts}")


def hardest_requests(server, ids, history, models):
    ids = np.random.default_rng(0).permutation(ids[:50_000]).tolist()
    largest = {"history": ids[:MAX_HISTORY], "exclude": ids[-MAX_ID_LIST:], "k": MAX_K}
    print_header("ms", *models)
    for label, body in {
        "half of the items allowed": {"history": history, "filter": {"price": {"lte": 20}}},
        "one aisle allowed": {"history": history, "filter": {"aisle": 7}},
        "the largest request": largest | {"max_per": {"aisle": 1}, "filter": {"price": {"gt": 5}}},
    }.items():
        server.http.post("/recommend", json=body)  # Builds the filter.
        bodies = (body | {"model": model} for model in models)
        print_row(label, *(milliseconds(server.http.post, "/recommend", json=b) for b in bodies))
    for words in ("", "e", "alpine tent", "no such words"):
        print(
            f"search {words!r}: {milliseconds(server.http.get, '/items', params={'q': words})} ms"
        )


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5, help="of a second for each side")
    options, flags = parser.parse_known_args()
    bundle, log = options.work / "bundle", options.work / "events.parquet"
    if not (bundle / "current").exists():
        options.work.mkdir(parents=True, exist_ok=True)
        write_shop(options.work, options.items, options.events)
        flags = ["--items", options.work / "items.parquet", "--holdout", "sample", *flags]
        print(f"training: {segue('train', log, '--out', bundle, *flags)[1]}")
    describe_training(options.bundle)
    describe_training(bundle)

    version = Bundle(bundle).peek()
    models = [model for model in MODELS if model in version.manifest.models]
    histories = {
        "large": list(read_histories(bundle, log).values()),
        "small": list(read_histories(options.bundle, options.log).values()),
    }
    began = time.monotonic()
    with segue_server(bundle) as large:
        print(f"The large worker was ready in {time.monotonic() - began:.1f} s: {memory(large)}")
        with segue_server(options.bundle) as small:
            print_header("median, ms", "large", "small", "ratio", "the large worker")
            for model in models:
                targets = {
                    side: Target(
                        server.url, [{"history": h, "model": model} for h in histories[side]]
                    )
                    for side, server in {"large": large, "small": small}.items()
                }
                medians = one_caller_ms(targets, options.rounds).values()
                cells = (f"{own:.2f}" for own in (*map(np.median, medians), ratio(*medians)))
                print_row(model, *cells, memory(large))
        hardest_requests(large, version.catalog().ids, histories["large"][0], models)
        print("At the end:", memory(large))
