"""A large catalog beside a small one: latency, memory, search, the largest request, and recall.

python benchmarks/large_shop.py SHOP
python benchmarks/accuracy.py SHOP LARGE --max-minutes 40
python benchmarks/large.py DIR LOG LARGE SHOP/events.parquet
"""

import os
import time
from pathlib import Path

import numpy as np
from load import arguments, read_histories, serving
from wrk import LOAD_CORE, SERVER_CORE, wrk

from segue import Recommender
from segue.bundle.opening import Bundle
from segue.ranking.entries import MAX_HISTORY
from segue.ranking.request import MAX_ID_LIST, MAX_K, Request
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.scorer import TABLE
from segue_training.trainers.indexes import build_ivf

MODELS = {"one_pass": {"mode": "one_pass"}, "blend": {"model": "blend"}, "epic": {"mode": "inline"}}


def milliseconds(call, *arguments, **fields):
    began = time.perf_counter()
    call(*arguments, **fields).raise_for_status()
    return f"{1000 * (time.perf_counter() - began):.0f} ms"


def memory(server):
    held = server.workers()[0].memory_info()
    return f"{held.rss / 2**20:,.0f} MB, of which {held.shared / 2**20:,.0f} shared"


def describe_training(bundle):
    models = Bundle(bundle).peek().manifest.models
    for stage, epochs in (models["isdsrec"].curves | models["epic"].curves).items():
        each = sum(e.seconds for e in epochs) / sum(e.examples for e in epochs)
        print(f"  {stage}: {1000 * each:.2f} ms an example")
    print(f"  {models['isdsrec'].facts}")


def recall_on_a_real_table(bundle, histories):
    recommender = Recommender.load(bundle)
    queries = [recommender.prepare(Request(history=history)).query for history in histories]
    batch = QueryBatch(queries, len(recommender.catalog))
    users, _ = recommender.registry.of_bundle["isdsrec:one_pass"].encode(batch)
    _, facts = build_ivf(Bundle(bundle).peek().table(TABLE), users)
    print(f"An index on {bundle}: {facts}")


def hardest_requests(server, bundle, history):
    ids = (
        np.random.default_rng(0).permutation(Bundle(bundle).peek().catalog().ids[:50_000]).tolist()
    )
    largest = {"history": ids[:MAX_HISTORY], "exclude": ids[-MAX_ID_LIST:], "k": MAX_K}
    for label, body in {
        "half of the items allowed": {"history": history, "filter": {"price": {"lte": 20}}},
        "one aisle allowed": {"history": history, "filter": {"aisle": 7}},
        "the largest request": largest | {"max_per": {"aisle": 1}, "filter": {"price": {"gt": 5}}},
    }.items():
        server.http.post("/recommend", json=body)  # Builds the filter.
        times = {
            name: milliseconds(server.http.post, "/recommend", json=body | fields)
            for name, fields in MODELS.items()
        }
        print(f"{label}: {times}")
    for words in ("", "e", "alpine tent", "no such words"):
        print(f"search {words!r}:", milliseconds(server.http.get, "/items", params={"q": words}))


def main():
    parser = arguments(__doc__)
    parser.add_argument("large_bundle", type=Path)
    parser.add_argument("large_log")
    options = parser.parse_args()
    sides = {options.bundle: options.log, options.large_bundle: options.large_log}
    histories = [list(read_histories(*side).values()) for side in sides.items()]
    recall_on_a_real_table(options.bundle, histories[0])
    for bundle in sides:
        print(bundle)
        describe_training(bundle)

    os.sched_setaffinity(0, {SERVER_CORE})
    began = time.monotonic()
    with serving(options.large_bundle) as large:
        print(f"The large worker was ready in {time.monotonic() - began:.1f} s: {memory(large)}")
        with serving(options.bundle) as small:
            os.sched_setaffinity(0, {LOAD_CORE})
            for name, fields in MODELS.items():
                bodies = [[{"history": h} | fields for h in side] for side in histories]
                turns = list(zip((small.url, large.url), bodies, strict=True))
                rounds = [[wrk(*turn, 1, 2).median for turn in turns] for _ in range(3)]
                one, other = np.median(rounds, axis=0)
                print(f"{name}: {one:.2f} and {other:.2f} ms, {other / one:.1f}×. {memory(large)}")
        hardest_requests(large, options.large_bundle, histories[1][0])
        print("At the end:", memory(large))


if __name__ == "__main__":
    main()
