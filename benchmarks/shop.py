"""A shop's two questions on Online Retail, and what live counts and the country add.

It trains on the raw rows before `--cut`, unless WORK has a bundle. Other flags go to `segue train`.
Each customer who ordered before that day and in the 28 days after gives one case: their first such
order, without returns. Its cart is a random half of it, at most 5 items. Each guest's order, and
each new customer's first, is the case of a visitor with no history. For live counts, the 28 days
are replayed, and a case sees only what came before its order.
"""

from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import interval, print_header, print_row
from benchmarks.harness.logs import read_as_trained
from segue import Recommender
from segue.bundle.opening import Bundle
from segue.ranking.entries import MAX_HISTORY
from segue.ranking.loading import open_runtime
from segue_training.evaluation.replay import Replay, for_replay

RULES = ("popular", "followers", "repeats", "together")
MODELS = {
    **{model: {"model": model} for model in (*RULES, "isdsrec", "blend")},
    "blend without ISDSRec": {"model": "blend", "mode": "counts"},
    "the default": {},
}
VISITORS = "a visitor with no history"
DISCOUNTS = 1 / np.log2(np.arange(10) + 2)


class Case(NamedTuple):
    request: dict
    country: str
    answers: set[str]

    def ndcg(self, recommender, **fields):
        items = recommender.recommend(**self.request, **fields).items
        found = sum(DISCOUNTS[n] for n, item in enumerate(items) if item.item_id in self.answers)
        return found / DISCOUNTS[: len(self.answers)].sum()


def questions(rows, cut):
    """Each question's cases."""
    rows = rows.filter(pl.col("Quantity").cast(int) > 0).sort("time", maintain_order=True)
    rows = rows.with_columns(timestamp=pl.col("time").dt.epoch("s"), item_id="StockCode")
    before = rows.filter(pl.col("time") < cut).drop_nulls("CustomerID").group_by("CustomerID")
    orders = (
        rows.filter(pl.col("time").is_between(cut, cut + timedelta(28), "left"))
        .with_columns(buyer=pl.coalesce("CustomerID", "guest " + pl.col("InvoiceNo")))
        .filter(pl.col("InvoiceNo") == pl.first("InvoiceNo").over("buyer"))
        .group_by("buyer")
        .agg(pl.first("CustomerID", "timestamp", "Country"), "item_id")
        .join(
            before.agg(history=pl.struct("item_id", "timestamp").tail(MAX_HISTORY)),
            "CustomerID",
            how="left",
        )
        .sort("buyer")
    )
    rng = np.random.default_rng(0)
    found = {"next visit": [], "its new items only": [], "rest of the basket": [], VISITORS: []}
    for order in orders.iter_rows(named=True):
        items, country = set(order["item_id"]), order["Country"]
        request = {"history": order["history"] or [], "at": order["timestamp"]}
        if not request["history"]:
            found[VISITORS].append(Case(request, country, items))
            continue
        found["next visit"].append(Case(request, country, items))
        if new := items - {event["item_id"] for event in request["history"]}:
            found["its new items only"].append(Case(request | {"exclude_seen": True}, country, new))
        if cart := rng.permutation(sorted(items))[: min(len(items) // 2, 5)].tolist():
            found["rest of the basket"].append(
                Case(request | {"cart": cart}, country, items - set(cart))
            )
    return found


def models_table(bundle, asked):
    recommender = Recommender.load(bundle)
    asked = {question: cases for question, cases in asked.items() if question != VISITORS}
    print_header("NDCG@10", *asked)
    print_row("cases", *(f"{len(cases):,}" for cases in asked.values()))
    gains = {}
    for name, fields in MODELS.items():
        gains[name] = [
            np.array([case.ndcg(recommender, **fields) for case in cases])
            for cases in asked.values()
        ]
        print_row(name, *(f"{own.mean():.4f}" for own in gains[name]))
    best_rule = [max(own, key=np.mean) for own in zip(*map(gains.get, RULES), strict=True)]
    for name, ours, base in (
        ("the default's gain over the best rule", gains["the default"], best_rule),
        ("what ISDSRec adds to blend", gains["blend"], gains["blend without ISDSRec"]),
    ):
        print_row(name, *map(interval, map(np.subtract, ours, base)))


def live_table(bundle, orders, asked):
    version, log = Bundle(bundle).open(), read_as_trained(bundle, orders)
    recommender = for_replay(version, open_runtime(version), log)
    replay = Replay.after_log_of(version.manifest, recommender.live, log)
    cases = [case for own in asked.values() for case in own]
    ends = np.cumsum([len(own) for own in asked.values()])[:-1]

    def gains(batches):
        """[2, cases]: without the country, and with it."""
        found = np.empty((2, len(cases)))
        for batch in batches:
            for at in batch:
                contexts = {}, {"Country": cases[at].country}
                found[:, at] = [cases[at].ndcg(recommender, context=own) for own in contexts]
        return found

    frozen, with_country = gains([range(len(cases))])
    live, both = gains(replay.batches(np.array([case.request["at"] for case in cases], float)))
    print_header("NDCG@10 of the default", *asked)
    print_row("cases", *(f"{len(own):,}" for own in asked.values()))
    print_row("the bundle alone", *(f"{own.mean():.4f}" for own in np.split(frozen, ends)))
    for name, own in {"Country": with_country, "live counts": live, "both": both}.items():
        print_row(f"change with {name}", *map(interval, np.split(own - frozen, ends)))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("orders", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cut", type=datetime.fromisoformat, default=datetime(2011, 11, 10))
    parser.add_argument("--tables", nargs="+", choices=["models", "live"])
    parser.add_argument("--every", type=int, default=1, metavar="N", help="ask every Nth case")
    options, flags = parser.parse_known_args()
    rows = pl.read_csv(options.orders, infer_schema=False)
    rows = rows.with_columns(time=pl.col("InvoiceDate").str.to_datetime())
    log, bundle = options.work / "orders.csv", options.work / "bundle"
    if not (bundle / "current").exists():
        options.work.mkdir(parents=True, exist_ok=True)
        rows.filter(pl.col("time") < options.cut).drop("time").write_csv(log)
        _, cost = segue("train", log, "--out", bundle, "--context-columns", "Country", *flags)
        print(f"training: {cost}")
    asked = {name: cases[:: options.every] for name, cases in questions(rows, options.cut).items()}
    if "models" in (tables := options.tables or ["models", "live"]):
        models_table(bundle, asked)
    if "live" in tables:
        live_table(bundle, options.orders, asked)
