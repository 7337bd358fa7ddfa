"""What keeping a bundle current costs and gives: refreshing items in, and a warm start.

`cold` keeps 5% of the items out of training, and then refreshes them in. `warm` trains without
the log's last month, and then on all of it, from that version and from the start. `days` trains on
an order log without its last three days, serves, and lives through those days as the manual tells.

    python benchmarks/upkeep.py days DATA/online-retail WORK --models isdsrec --max-minutes 1

Flags that this script doesn't know go to `segue train`.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import segue

from segue import Recommender
from segue.readers.events import read_log

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from shop_days import live_through

MONTH = 30 * 86_400
MOST_USERS = 3_000


def ranks(recommender, users, model):
    """The rank of each user's target, counted from 1, or infinity if it is not in the top 10."""
    answers = recommender.recommend_batch(users["history"].to_list(), 10, model=model)
    lists = ([item.item_id for item in answer.items] for answer in answers)
    pairs = zip(lists, users["target"], strict=True)
    return np.array([ids.index(target) + 1 if target in ids else np.inf for ids, target in pairs])


def cold(events, items, work, flags):
    catalog = pl.read_csv(items, infer_schema=False)
    new = catalog.sample(fraction=0.05, seed=0)
    # Each user's last event is the target, and is not trained on.
    events = events.sort(pl.col("timestamp").cast(pl.Int64), maintain_order=True)
    earlier = events.filter(~pl.col("user_id").is_last_distinct())
    earlier.join(new, "item_id", how="anti", maintain_order="left").write_csv(work / "log.csv")
    catalog.join(new, "item_id", how="anti").write_csv(work / "items.csv")
    bundle = work / "bundle"
    segue("train", work / "log.csv", "--items", work / "items.csv", "--out", bundle, *flags)
    before = Recommender.load(bundle)

    # The first hundred get a text that no cache has, so that their time includes encoding.
    fresh = new[:100].with_columns(pl.col("title") + f" ({time.time()})")
    fresh.write_csv(work / "hundred.csv")
    print("refreshing 100 items:", segue("refresh", bundle, "--items", work / "hundred.csv")[1])
    segue("refresh", bundle, "--items", items)
    after = Recommender.load(bundle)

    users = events.group_by("user_id", maintain_order=True).agg(
        history=pl.struct("item_id", "timestamp").head(pl.len() - 1), target=pl.last("item_id")
    )
    shuffled = users.sample(fraction=1, shuffle=True, seed=0)
    ends_on_new = pl.col("target").is_in(new["item_id"].implode())
    unseen, rest = (shuffled.filter(rule).head(MOST_USERS) for rule in (ends_on_new, ~ends_on_new))
    print(f"{len(unseen):,} users end on a new item. Chance is {10 / len(after.catalog):.5f}.")
    for model in after.manifest.models:
        was, now = (np.mean(1 / np.log2(1 + ranks(r, rest, model))) for r in (before, after))
        print(
            f"  {model:10} HR@10 on them {np.isfinite(ranks(after, unseen, model)).mean():.4f}; "
            f"NDCG@10 on the rest {was:.4f} before and {now:.4f} after"
        )


def warm(events, items, work, flags):
    flags = [*flags, "--holdout", "sample"]  # A cut by time would differ between the two runs.
    times = pl.col("timestamp").cast(pl.Int64)
    events.filter(times <= times.max() - MONTH).write_csv(work / "old.csv")
    events.write_csv(work / "all.csv")
    segue("train", work / "old.csv", "--items", items, "--out", work / "warm", *flags)
    everything = ("train", work / "all.csv", "--items", items, *flags)
    print("warm start:", segue(*everything, "--out", work / "warm", "--warm-start")[1])

    # The run from the start must keep back the same events, or the two can't be compared.
    after = Recommender.load(work / "warm").manifest.holdout.after
    (work / "same.toml").write_text(f"holdout_after = {after}")
    print(
        "from the start:",
        segue(*everything, "--out", work / "new", "--config", work / "same.toml")[1],
    )
    for name in ("warm", "new"):
        evaluation, _ = segue("evaluate", work / name, work / "all.csv")
        figures = {model: round(row["ndcg@10"], 4) for model, row in evaluation["results"].items()}
        print(f"{name}, NDCG@10 on {evaluation['events']:,} events: {figures}")


def days(orders, work, flags):
    log = read_log(orders).without_guests()
    users = np.arange(len(log.user_ids)).repeat(np.diff(log.offsets))
    columns = log.user_ids.gather(users), log.item_ids.gather(log.items), log.times
    events = pl.DataFrame(dict(zip(("user_id", "item_id", "timestamp"), columns, strict=True)))
    items = log.titles.frame.select("item_id", title=log.titles.title_column)
    report, checks = live_through(events, items, 3, work, flags)
    for number, day in enumerate(report, 1):
        print(f"day {number}: {day}")
    for name, holds in checks.items():
        print("yes" if holds else "NO ", name)
    return all(checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=["cold", "warm", "days"])
    parser.add_argument(
        "data",
        type=Path,
        help="a folder with interactions.csv.gz and items.csv.gz, or orders.csv.gz",
    )
    parser.add_argument("work", type=Path, help="a folder to make, for the bundles")
    options, flags = parser.parse_known_args()
    options.work.mkdir(parents=True)
    if options.what == "days":
        sys.exit(not days(options.data / "orders.csv.gz", options.work.resolve(), flags))
    events = pl.read_csv(options.data / "interactions.csv.gz", infer_schema=False)
    run = cold if options.what == "cold" else warm
    run(events, options.data / "items.csv.gz", options.work, flags)


if __name__ == "__main__":
    main()
