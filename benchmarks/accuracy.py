"""Train on one data set as a user would, and report test figures with what training cost.

    python benchmarks/accuracy.py DATA/amazon2014-beauty bundles/beauty --holdout leave-one-out

Flags that this script doesn't know go to `segue train`. `--keep-seen` also ranks with seen items
kept, which is the protocol of the EPIC paper. `--shuffle-rows` leaves a CSV log's events that share
a time in no order.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

SEGUE = [sys.executable, "-c", "from segue_cli import main; main()"]
LAYOUTS = [
    ("interactions.csv.gz", "items.csv.gz"),
    ("ratings.csv", "movies.csv"),
    ("events.parquet", "items.parquet"),
]


def segue(*arguments):
    """A command's JSON, with its time and peak memory."""
    began = time.monotonic()
    with subprocess.Popen([*SEGUE, *map(str, arguments), "--json"], stdout=subprocess.PIPE) as run:
        output = run.stdout.read()
        _, status, usage = os.wait4(run.pid, 0)
        if status:
            sys.exit(f"segue {arguments[0]} failed")
    cost = (
        f"{(time.monotonic() - began) / 60:.1f} min, {(usage.ru_utime + usage.ru_stime) / 60:.1f} "
        f"min of CPU time, {usage.ru_maxrss / 1e6:.2f} GB at its peak"
    )
    return json.loads(output), cost


def show(evaluation):
    seen = "removed" if evaluation["exclude_seen"] else "kept"
    print(f"\n{evaluation['events']:,} {evaluation['split']} events, seen items {seen}")
    for name, figures in evaluation["results"].items():
        low, high = evaluation["intervals"][name]["ndcg@10"]
        print(
            f"  {name:18} HR@10 {figures['hr@10']:.4f}  NDCG@10 {figures['ndcg@10']:.4f} "
            f"({low:.4f} to {high:.4f})"
        )
    for pair in evaluation["comparisons"]:
        if pair["model"] == "epic:inline" and pair["against"].startswith("epic"):
            print(
                f"  inline less {pair['against']}: {pair['difference']:+.5f} "
                f"({pair['low']:+.5f} to {pair['high']:+.5f})"
            )
    print(f"  {evaluation['verdict']}  Same basket: {evaluation['same_basket']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--keep-seen", action="store_true")
    parser.add_argument("--shuffle-rows", action="store_true")
    parser.add_argument("--rank", default="isdsrec,blend", help="What to rank without seen items.")
    parser.add_argument("--split", default="test")
    options, flags = parser.parse_known_args()
    log, items = next(
        (options.data / log, options.data / items)
        for log, items in LAYOUTS
        if (options.data / log).exists()
    )
    if options.shuffle_rows:
        rows = pl.read_csv(log, infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
        rows.write_csv(log := options.bundle.with_suffix(".csv"))
    trained, cost = segue("train", log, "--items", items, "--out", options.bundle, *flags)
    print(f"{options.data.name} {' '.join(flags)}\ntraining: {cost}\n{trained['models']}")
    evaluate = ("evaluate", options.bundle, log, "--split", options.split, "--models")
    if options.rank:
        show(segue(*evaluate, options.rank, "--exclude-seen")[0])
    if options.keep_seen:
        show(segue(*evaluate, "epic", "--keep-seen")[0])


if __name__ == "__main__":
    main()
