"""The fold with ten times the events, items or context values: its time and its memory.

Each row is a new process, which parses and folds made-up lines of the feed. The last row is the
worst case: the longest IDs and values, enough of them to fill every table.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import orjson
import polars as pl
import psutil

from benchmarks.harness.arguments import parser_for
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.large_shop import long_tail
from segue.data.context import MOST_CONTEXT_CHARACTERS
from segue.live.catalog import LiveCatalog
from segue.live.counts import VALUES, LiveCounts
from segue.live.records import BEFORE, Records
from segue.ranking.entries import MAX_ID_LENGTH

PAGE_EVENTS, BUNDLE_ITEMS = 2_000, 1_000
COLUMNS = ("region", "referrer")


def pages(events, items, values, is_worst):
    rng = np.random.default_rng(0)
    id_length, value_length = (MAX_ID_LENGTH, MOST_CONTEXT_CHARACTERS) if is_worst else (0, 0)

    def draw(size, count, length):
        numbers = rng.integers(size, size=count) if is_worst else long_tail(rng, size, count)
        return [str(number).ljust(length, "ж") for number in numbers.tolist()]

    for start in range(0, events, PAGE_EVENTS):
        ids = draw(items, PAGE_EVENTS + BEFORE, id_length)
        contexts = zip(*(draw(values, PAGE_EVENTS, value_length) for _ in COLUMNS), strict=True)
        rows = (
            {"item": ids[at], "time": 1.7e9 + (start + at) / 100, "in_visit": at % BEFORE}
            | {"before": ids[at + 1 : at + 1 + BEFORE]}
            | {"context": dict(zip(COLUMNS, own, strict=True))}
            for at, own in enumerate(contexts)
        )
        yield b"\n".join(map(orjson.dumps, rows))


def fold(events, items, values, is_worst=False):
    """The CPU seconds, and the most memory that was added, in MB."""

    def empty():
        frame = pl.DataFrame({"item_id": map(str, range(BUNDLE_ITEMS))})
        return LiveCounts(LiveCatalog(frame), COLUMNS, [600, 3_600, 21_600, 172_800])

    empty().fold(Records.parse(next(pages(1, items, values, is_worst)), COLUMNS))  # Loads the code.
    process, seconds = psutil.Process(), 0
    before = most = process.memory_info().rss
    live = empty()
    for page in pages(events, items, values, is_worst):
        began = time.process_time()
        live.fold(Records.parse(page, COLUMNS))
        seconds += time.process_time() - began
        most = max(most, process.memory_info().rss)
    return seconds, (most - before) / 2**20


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    events = parser.parse_args().events
    rows = [(events, 10_000, 100), (10 * events, 10_000, 100)]
    rows += [(events, 10**power, 100) for power in (5, 6)]
    rows += [(events, 10_000, 10**power) for power in (3, 4, 5, 6)]
    rows.append((5 * events, 80_000, 3 * VALUES // 4 // len(COLUMNS), True))
    print_header("events", "items", "values a column", "seconds", "÷ the first row", "memory, MB")
    first = None
    (context := multiprocessing.get_context("forkserver")).set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as own:
        for row in rows:
            seconds, mb = own.submit(fold, *row).result()
            first = first or seconds
            cells = f"{seconds:.2f}", f"{seconds / first:.1f}", f"{mb:.0f}"
            print_row(*(f"{size:,}" for size in row[:3]), *cells)
