"""How well items are found that were kept out of training, and then refreshed in.

5% of the items are kept out. Other flags go to `segue train`.
"""

import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row
from segue import Recommender

MOST_USERS = 3_000


def ranks(recommender, users, model):
    """The rank of each user's target, counted from 1, or infinity if it is not in the top 10."""
    answers = recommender.recommend_batch(users["history"].to_list(), 10, model=model)
    lists = ([item.item_id for item in answer.items] for answer in answers)
    pairs = zip(lists, users["target"], strict=True)
    return np.array([ids.index(target) + 1 if target in ids else np.inf for ids, target in pairs])


def main():
    parser = parser_for(__doc__)
    parser.add_argument("log", type=Path, help="a CSV of user_id, item_id and a Unix timestamp")
    parser.add_argument("items", type=Path, help="a CSV with item_id and title")
    parser.add_argument("work", type=Path, help="a folder to make")
    options, flags = parser.parse_known_args()
    work, bundle = options.work, options.work / "bundle"
    work.mkdir(parents=True)
    events, catalog = (pl.read_csv(f, infer_schema=False) for f in (options.log, options.items))
    new = catalog.sample(fraction=0.05, seed=0)
    # Each user's last event is the target, and is not trained on.
    events = events.sort(pl.col("timestamp").cast(pl.Int64), maintain_order=True)
    earlier = events.filter(~pl.col("user_id").is_last_distinct())
    earlier.join(new, "item_id", how="anti", maintain_order="left").write_csv(work / "log.csv")
    catalog.join(new, "item_id", how="anti").write_csv(work / "items.csv")
    segue("train", work / "log.csv", "--items", work / "items.csv", "--out", bundle, *flags)
    before = Recommender.load(bundle)

    # The first hundred get a text that no cache has, so that their time includes encoding.
    fresh = new[:100].with_columns(pl.col("title") + f" ({time.time()})")
    fresh.write_csv(work / "fresh.csv")
    _, cost = segue("refresh", bundle, "--items", work / "fresh.csv")
    print(f"refreshing {len(fresh)} items: {cost}")
    segue("refresh", bundle, "--items", options.items)
    after = Recommender.load(bundle)

    users = events.group_by("user_id", maintain_order=True).agg(
        history=pl.struct("item_id", "timestamp").head(pl.len() - 1), target=pl.last("item_id")
    )
    shuffled = users.sample(fraction=1, shuffle=True, seed=0)
    ends_on_new = pl.col("target").is_in(new["item_id"].implode())
    unseen, rest = (shuffled.filter(rule).head(MOST_USERS) for rule in (ends_on_new, ~ends_on_new))
    print(f"{len(unseen):,} users end on a new item. Chance is {10 / len(after.catalog):.5f}.")
    print_header("", "HR@10 on the new items", "NDCG@10 on the rest, before", "after")
    for model in after.manifest.models:
        hits = np.isfinite(ranks(after, unseen, model))
        gains = (1 / np.log2(1 + ranks(side, rest, model)) for side in (before, after))
        print_row(model, *(f"{own.mean():.4f}" for own in (hits, *gains)))
