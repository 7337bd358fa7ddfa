"""What a boost by price earns on Online Retail, and what it costs in accuracy.

WORK is the folder of the table `shop`, whose cases these are. A copy of its bundle is given each
item's median price before the cut. The later orders are replayed, and the hits in each top ten are
valued as the customer paid for them: one of each, and the whole line.
"""

import shutil
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.logs import read_as_trained
from benchmarks.shop import DISCOUNTS, questions
from segue.bundle.opening import Bundle
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import ModelKey
from segue_training.evaluation.bootstrap import Bootstrap, interval
from segue_training.evaluation.replay import Replay, for_replay

POWERS = (0, 0.5, 1)


def with_prices(bundle, rows, folder):
    """A copy of the bundle, with the column `price`."""
    copy = shutil.copytree(bundle, folder / "bundle")
    prices = rows.group_by(item_id="StockCode").agg(pl.median("price"))
    catalog = Bundle(copy).peek().catalog_frame()
    catalog.join(prices, "item_id", how="left").write_csv(folder / "items.csv")
    segue("refresh", copy, "--items", folder / "items.csv")
    return copy


def paid_by_order(rows):
    """By an order's time and items: each item's price, and what its lines came to."""
    lines = rows.group_by("InvoiceNo", "StockCode").agg(
        pl.mean("price"), total=(pl.col("price") * pl.col("quantity")).sum()
    )
    times = rows.group_by("InvoiceNo").agg(pl.min("time").dt.epoch("s"))
    orders = lines.group_by("InvoiceNo").agg(pl.all()).join(times, "InvoiceNo").drop("InvoiceNo")
    return {
        (time, frozenset(items)): dict(zip(items, zip(prices, totals, strict=True), strict=True))
        for items, prices, totals, time in orders.iter_rows()
    }


def figures_of(case, paid, answer):
    """NDCG@10, the hits' prices, and their lines' totals."""
    lines = paid[case.request["at"], frozenset([*case.answers, *case.request.get("cart", ())])]
    hits = {n: item.item_id for n, item in enumerate(answer.items) if item.item_id in case.answers}
    ndcg = DISCOUNTS[[*hits]].sum() / DISCOUNTS[: len(case.answers)].sum()
    return ndcg, *np.sum([(0, 0), *map(lines.get, hits.values())], axis=0)


def ratio(ours, base):
    resampled = Bootstrap(np.arange(len(base))).means(np.array([ours, base]))
    low, high = interval(resampled[0] / resampled[1])
    return f"{ours.mean() / base.mean():.2f} ({low:.2f} to {high:.2f})"


def main():
    parser = parser_for(__doc__)
    parser.add_argument("orders", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cut", type=datetime.fromisoformat, default=datetime(2011, 11, 10))
    parser.add_argument("--fees", action="store_true", help="let postage and fees be recommended")
    parser.add_argument("--model", type=ModelKey.parse, help="such as blend:counts")
    options = parser.parse_args()
    model = options.model._asdict() if options.model else {}
    rows = pl.read_csv(options.orders, infer_schema=False).with_columns(
        time=pl.col("InvoiceDate").str.to_datetime(),
        price=pl.col("UnitPrice").cast(float),
        quantity=pl.col("Quantity").cast(int),
    )
    rows = rows.filter(pl.col("quantity") > 0)
    before, after = rows.filter(pl.col("time") < options.cut), pl.col("time") >= options.cut
    asked, paid = questions(rows, options.cut), paid_by_order(rows.filter(after))
    with tempfile.TemporaryDirectory() as folder:
        bundle = with_prices(options.work / "bundle", before, Path(folder))
        version, log = Bundle(bundle).open(), read_as_trained(bundle, options.orders)
        recommender = for_replay(version, open_runtime(version), log)
        replay = Replay.after_log_of(version.manifest, recommender.live, log)
        if not options.fees:  # They are dear and often "bought", and would flatter the boost.
            recommender.set_unavailable(log.item_ids.filter(log.item_ids.str.contains(r"^\D")))
        print_header("question", "power", "NDCG@10", "hits' prices ÷", "hits' lines ÷")
        for question in ("next visit", "rest of the basket"):
            cases = asked[question]
            found = np.empty((len(POWERS), 3, len(cases)))
            for batch in replay.batches(np.array([case.request["at"] for case in cases], float)):
                for at, (row, power) in ((at, own) for at in batch for own in enumerate(POWERS)):
                    boost = [{"column": "price", "power": power}]
                    answer = recommender.recommend(**cases[at].request, **model, boost=boost)
                    found[row, :, at] = figures_of(cases[at], paid, answer)
            for power, own in zip(POWERS, found, strict=True):
                print_row(
                    question, power, f"{own[0].mean():.4f}", *map(ratio, own[1:], found[0, 1:])
                )
