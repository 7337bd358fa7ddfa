"""What the journal costs a request, and whether `kill -9` loses or doubles an event."""

import contextlib
import itertools
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import segue_server, send_events
from benchmarks.harness.wrk import Target, one_caller_ms, ratio
from servers import SEGUE, running_redis, serving


def compare_latency(options: Any, flags: list[Any]) -> None:
    histories = read_histories(options.bundle, options.log, users=200)
    bodies = [{"user_id": user} for user in histories]
    events = [{"user_id": user, **event} for user, own in histories.items() for event in own]
    with (
        segue_server(options.bundle, *flags, "--journal") as journaled,
        segue_server(options.bundle, *flags, "--redis-prefix", "without") as without,
    ):
        send_events(journaled, events)
        send_events(without, events)
        targets = {server.url: Target(server.url, bodies) for server in (journaled, without)}
        ours, plain = one_caller_ms(targets, options.rounds).values()
        dropped = journaled.metric("segue_impressions_dropped_total")
    print(f"  median with the journal ÷ without: {ratio(ours, plain):.2f}", end=", ")
    print(f"of {np.median(plain):.2f} ms; lists dropped: {dropped:.0f}")


def count_losses(options: Any, flags: list[Any], redis: Any, folder: Path) -> None:
    """Kill the service, or every other time Redis. Calls that were cut off are sent again."""
    flags = [*flags, "--state-dir", folder / "state"]
    export = [*SEGUE, "export", *map(str, [options.bundle, *flags, "--out", folder / "export"])]
    calls, acknowledged, cut_off = itertools.count(), [], []

    def send(server: Any, call: int) -> bool:
        ids = [f"{call}.{n}" for n in range(10)]
        events = [{"user_id": f"u{call % 50}", "item_id": i, "event_id": i} for i in ids]
        with contextlib.suppress(httpx.TransportError):
            server.http.post("/recommend", json={"user_id": f"u{call % 50}"})
            if server.http.post("/events", json={"events": events}).is_success:
                acknowledged.extend(ids)
                return True
        return False

    def write(server: Any) -> None:
        while send(server, call := next(calls)):
            pass
        cut_off.append(call)

    for kill in range(options.kills + 1):
        with serving(options.bundle, *flags, "--journal") as server, ThreadPoolExecutor(8) as pool:
            while cut_off:
                assert send(server, cut_off.pop())
            if kill == options.kills:
                break
            exporting = subprocess.Popen(
                export, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            writers = [pool.submit(write, server) for _ in range(8)]
            time.sleep(random.uniform(0.5, 1.5))
            kills_redis = redis and kill % 2
            redis.kill() if kills_redis else server.process.kill()
            exporting.kill()
            exporting.wait()
            [writer.result() for writer in writers]
            if kills_redis:
                redis.start()
    subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
    exported = pl.read_parquet(folder / "export/events/*.parquet")["event_id"]
    print(
        f"  {options.kills} kills, {len(acknowledged):,} events acknowledged: "
        f"{len(set(acknowledged) - set(exported))} missing, "
        f"{len(exported) - exported.n_unique()} twice"
    )


def main() -> None:
    parser = bundle_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="of a second for each side")
    parser.add_argument("--kills", type=int, default=3, help="on each store")
    options = parser.parse_args()
    for store in ("SQLite", "Redis"):
        print(store)
        with contextlib.ExitStack() as stack:
            redis = stack.enter_context(running_redis()) if store == "Redis" else None
            flags = ["--redis-url", redis.url] if redis else []
            if options.rounds:
                compare_latency(options, flags)
            if options.kills:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                count_losses(options, [*flags, "--redis-prefix", "kills"], redis, folder)
