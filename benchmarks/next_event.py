"""The next event: train on one data set as a user would, and rank its test events.

Other flags go to `segue train`.
"""

from pathlib import Path

import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import segue
from benchmarks.harness.figures import print_header, print_row


def show(evaluation):
    seen = "removed" if evaluation["exclude_seen"] else "kept"
    title = f"{evaluation['events']:,} {evaluation['split']} events, seen items {seen}"
    print_header(title, "HR@10", "NDCG@10", "from", "to")
    for name, figures in evaluation["results"].items():
        cells = figures["hr@10"], figures["ndcg@10"], *evaluation["intervals"][name]["ndcg@10"]
        print_row(name, *(f"{cell:.4f}" for cell in cells))
    print(f"{evaluation['verdict']} Same basket: {evaluation['same_basket']}")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("items", type=Path)
    parser.add_argument("bundle", type=Path, help="the folder to train into")
    parser.add_argument(
        "--keep-seen", action="store_true", help="also rank with EPIC, by its paper's protocol"
    )
    parser.add_argument(
        "--shuffle-rows", action="store_true", help="put a CSV's events of one time in no order"
    )
    parser.add_argument("--split", default="test")
    options, flags = parser.parse_known_args()
    log = options.log
    if options.shuffle_rows:
        rows = pl.read_csv(log, infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
        rows.write_csv(log := options.bundle.with_suffix(".csv"))
    trained, cost = segue("train", log, "--items", options.items, "--out", options.bundle, *flags)
    print(f"training: {cost}\n{trained['models']}")
    evaluate = ("evaluate", options.bundle, log, "--split", options.split, "--models")
    show(segue(*evaluate, "isdsrec,blend", "--exclude-seen")[0])
    if options.keep_seen:
        show(segue(*evaluate, "epic", "--keep-seen")[0])
