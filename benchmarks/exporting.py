"""The time and memory of `segue export` and `segue results`, on journals of two sizes."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from segue_service.store_options import StoreOptions
from segue_service.stores.histories import Histories
from segue_service.stores.sqlite import SqliteStore
from segue_service.stores.store import Log, Record, Writes
from segue_service.stores.stored_history import user_hash

SEGUE = [sys.executable, "-c", "from segue_cli import main; main()"]
CHUNK, ITEMS, K = 100_000, 100_000, 10
LISTS_PER_USER, LISTS_PER_EVENT, DAYS = 10, 5, 14


def chunk(rng: np.random.Generator, start: int, total: int) -> dict[Log, pl.DataFrame]:
    """Lists for users drawn at random, with events on some, of which half name their list."""
    numbers = np.arange(start, min(start + CHUNK, total))
    users = rng.integers(total // LISTS_PER_USER, size=len(numbers))
    items = pl.Series(rng.integers(ITEMS, size=len(numbers) * K))
    lists = pl.DataFrame(
        {
            "request_id": pl.Series(numbers).hash().cast(pl.String).str.zfill(24),
            "timestamp": time.time() - DAYS * 86_400 * (1 - start / total) + numbers % CHUNK / 1e3,
            "user_id": "user-" + pl.Series(users).cast(pl.String),
            "arm": pl.Series(["a", "b"]).gather(users % 2),
            "items": ("item-" + items.cast(pl.String)).reshape((-1, K)).arr.to_list(),
        }
    )
    same = {"slot": "home", "experiment": "spring", "definition": "1", "model": "blend"}
    lists = lists.with_columns(share=0.5, **{name: pl.lit(text) for name, text in same.items()})
    number, later = pl.int_range(pl.len()), pl.col("timestamp") + 30
    events = lists.gather_every(LISTS_PER_EVENT).select(
        "user_id",
        item_id=pl.col("items").list.first(),
        timestamp=later,
        received_at=later,
        event_type=pl.when(number % 7 == 0).then(pl.lit("purchase")).otherwise(pl.lit("click")),
        value=pl.when(number % 7 == 0).then(25.0),
        event_id="request_id",
        request_id=pl.when(number % 2 == 0).then("request_id"),
    )
    return {Log.IMPRESSIONS: lists, Log.EVENTS: events}


async def fill(state_dir: Path, total: int) -> None:
    """Also erases a user, which makes the export check every row that it has."""
    store, rng = SqliteStore(state_dir), np.random.default_rng(0)
    await Histories(store, StoreOptions()).erase("user-0")
    for start in range(0, total, CHUNK):
        records = []
        for log, rows in chunk(rng, start, total).items():
            lines = rows.write_ndjson().encode().splitlines()
            owners = map(user_hash, rows["user_id"])
            records += [Record(log, *pair) for pair in zip(owners, lines, strict=True)]
        await store.update([], lambda _, records=records: (Writes(records=records), None))
    await store.close()


def measured(*arguments: object) -> tuple[dict, np.ndarray]:
    """A command's result, with its seconds, its CPU seconds and its peak megabytes."""
    began = time.perf_counter()
    with subprocess.Popen([*SEGUE, *map(str, arguments), "--json"], stdout=subprocess.PIPE) as run:
        printed = run.stdout.read()
        _, _, usage = os.wait4(run.pid, 0)
    seconds, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
    return json.loads(printed), np.array([seconds, cpu, usage.ru_maxrss / 1024])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=10_000_000, help="the larger journal's")
    parser.add_argument("--folder", help="for scratch files: about 600 bytes an impression")
    args = parser.parse_args()
    costs: dict[str, list[np.ndarray]] = {"export": [], "results": []}
    for total in (args.impressions // 10, args.impressions):
        with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
            state, out = Path(scratch, "state"), Path(scratch, "export")
            asyncio.run(fill(state, total))
            exported, cost = measured("export", scratch, "--state-dir", state, "--out", out)
            costs["export"].append(cost)
            found, cost = measured("results", out)
            costs["results"].append(cost)
        assert exported["impressions"] == total
        assert found["events"]["not_credited"] == 0
        print(f"{total:,} impressions and {exported['events']:,} events")
        for name, [*_, (seconds, cpu, megabytes)] in costs.items():
            print(f"  {name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:,.0f} MB", flush=True)
    for name, (small, large) in costs.items():
        wall, cpu, _ = large / small
        print(f"{name}, ten times the size: {wall:.1f} times the time, {cpu:.1f} times the CPU")


if __name__ == "__main__":
    main()
