"""Reading a large log, against polars' own read and sort of it, or against another release.

    python benchmarks/reading.py [--events 10000000] [--times unix|iso] [--log events|orders]
                                 [--against PYTHON] [--rounds 2]

`--against` is the Python of an environment that has another release of Segue. Each read runs in a
fresh process, so that its peak memory is its own, and the readers take turns.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

SEGUE = "from segue.readers.events import read_log as read"
POLARS = """
import polars
def read(path):
    polars.read_csv(path, try_parse_dates=True).sort("user_id", "timestamp", maintain_order=True)
"""
MEASURE = """
import resource, sys, time
start, cpu_start = time.perf_counter(), time.process_time()
read(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(time.perf_counter() - start, time.process_time() - cpu_start, peak)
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
    log.write_csv(path)


def measure(python: str, reader: str, path: Path) -> list[float]:
    """Seconds, CPU seconds, and peak gigabytes (Linux counts in KiB)."""
    environment = dict(os.environ)
    if python != sys.executable:
        environment.pop("PYTHONPATH", None)
    command = [python, "-c", reader + MEASURE, str(path)]
    return list(map(float, subprocess.check_output(command, env=environment).split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--times", choices=["unix", "iso"], default="unix")
    parser.add_argument("--log", choices=["events", "orders"], default="events")
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    readers = {"segue": (sys.executable, SEGUE)}
    if flags.against:
        readers["other release"] = (flags.against, SEGUE)
    else:
        readers["polars"] = (sys.executable, POLARS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        # A child inherits its parent's peak memory, so this process must never hold the log.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_log, (path, flags.events, flags.times, flags.log))
        print(f"{flags.events:,} {flags.log}, {path.stat().st_size / 1e6:.0f} MB")
        runs = [
            [measure(*reader, path) for reader in readers.values()] for _ in range(flags.rounds)
        ]
    best = np.min(runs, axis=0)
    for name, (seconds, cpu_seconds, gigabytes) in zip(readers, best, strict=True):
        print(f"{name}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {gigabytes:.2f} GB")
    print("ratio: {:.2f} in time, {:.2f} in CPU time, {:.2f} in memory".format(*best[0] / best[1]))


if __name__ == "__main__":
    main()
