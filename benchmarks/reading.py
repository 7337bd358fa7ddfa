"""Reading a large log, against polars' own read and sort of it, or against another release.

Each read runs in a fresh process, so that its peak memory is its own, and the readers take turns.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.commands import run
from benchmarks.harness.figures import print_header, print_row

SEGUE = "from segue.readers.events import read_log as read"
POLARS = """
import polars
def read(path):
    is_json = path.endswith(".jsonl")
    log = polars.read_ndjson(path) if is_json else polars.read_csv(path, try_parse_dates=True)
    log.sort("user_id", "timestamp", maintain_order=True)
"""
MEASURE = """
import sys, time
start, cpu_start = time.perf_counter(), time.process_time()
read(sys.argv[1])
print([time.perf_counter() - start, time.process_time() - cpu_start])
"""


def write_log(path: Path, events: int, times: str, kind: str) -> None:
    """Text IDs, ten events for each user, a long tail of items, and rows in no order.

    Orders have five lines on average, with a quantity, and a quarter of them are by guests.
    """
    random = np.random.default_rng(0)
    count = events // 5 if kind == "orders" else events
    order = random.integers(0, count, events) if kind == "orders" else np.arange(events)
    seconds = pl.Series(random.integers(1_700_000_000, 1_730_000_000, count)[order])
    log = pl.select(
        user_id="U" + pl.Series(random.integers(0, events // 10, count)[order]).cast(pl.String),
        item_id="SKU-" + pl.Series((random.random(events) ** 3 * 1e5).astype(int)).cast(pl.String),
        timestamp=seconds if times == "unix" else pl.from_epoch(seconds).dt.to_string("%F %T"),
    )
    if kind == "orders":
        user = pl.when(pl.Series(order % 4 > 0)).then("user_id")
        log = log.with_columns(user, order_id=order, quantity=random.integers(1, 5, events))
    (log.write_ndjson if path.suffix == ".jsonl" else log.write_csv)(path)


def measure(reader, checkout, path):
    seconds, cost = run(sys.executable, "-c", reader + MEASURE, path, checkout=checkout)
    return *seconds, cost.peak_mb / 1024


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--times", choices=["unix", "iso"], default="unix")
    parser.add_argument("--log", choices=["events", "orders"], default="events")
    parser.add_argument("--format", choices=["csv", "jsonl"], default="csv")
    parser.add_argument("--file", type=Path, help="a log to read instead, with --against")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another release's source")
    parser.add_argument("--rounds", type=int, default=2, help="of which the best counts")
    options = parser.parse_args()
    if options.file and not options.against:
        parser.error("--file needs --against")
    base = {"the other release": (SEGUE, options.against)}
    readers = {"Segue": (SEGUE, None)} | (base if options.against else {"polars": (POLARS, None)})
    with tempfile.TemporaryDirectory() as folder:
        path = options.file or Path(folder, f"{options.events:,} {options.log}.{options.format}")
        if not options.file:
            write_log(path, options.events, options.times, options.log)
        title = f"{path.name}, {path.stat().st_size / 1e6:.0f} MB"
        runs = [[measure(*own, path) for own in readers.values()] for _ in range(options.rounds)]
    ours, theirs = np.min(runs, axis=0)
    print_header(title, "seconds", "of CPU time", "GB")
    for name, row in zip([*readers, "ratio"], [ours, theirs, ours / theirs], strict=True):
        print_row(name, *(f"{cell:.2f}" for cell in row))
