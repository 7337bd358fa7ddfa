"""Swaps of version under load on two workers: failures, time to go live, and memory."""

import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import uvloop
from load import (
    Callers,
    arguments,
    copy_live_version,
    eventually,
    message,
    publish_copy,
    read_histories,
    resident_mb,
    serving,
)

WORKERS = 2


def swap(server: Any, bundle: Path) -> float:
    """The seconds from `current` changing until no worker serves another version."""
    version = publish_copy(bundle).name
    started = time.perf_counter()
    eventually(
        lambda: [s.labels["version"] for s in server.samples("segue_model_info")] == [version]
    )
    return time.perf_counter() - started


async def measure(server: Any, bundle: Path, requests: list[bytes], swaps: int) -> None:
    callers = Callers(server.url)
    await callers.in_turn(requests, 3, callers=16)
    before = resident_mb(server)
    swapping = asyncio.get_running_loop().run_in_executor(
        None, lambda: [swap(server, bundle) for _ in range(swaps)]
    )
    statuses: Counter[int] = Counter()
    worst = 0.0
    while not swapping.done():
        run = await callers.in_turn(requests, 1, callers=16)
        statuses.update(run.statuses)
        worst = max(worst, run.milliseconds(99))
    await callers.in_turn(requests, 3, callers=16)
    after = resident_mb(server)
    print(f"{statuses.total():,} requests, {statuses.total() - statuses[200]} failed")
    print(f"p99 in the worst second: {worst:.0f} ms")
    print(f"slowest of {swaps} swaps to be live everywhere: {max(swapping.result()):.2f} s")
    print(f"memory after ÷ before: {after / before:.3f} ({before:.0f} MB to {after:.0f} MB)")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--swaps", type=int, default=20)
    args = parser.parse_args()
    histories = read_histories(args.bundle, args.log)
    requests = [message("/recommend", {"history": history}) for history in histories.values()]
    with tempfile.TemporaryDirectory() as folder:
        bundle = copy_live_version(args.bundle, folder)
        with serving(bundle, workers=WORKERS) as server:
            uvloop.run(measure(server, bundle, requests, args.swaps))


if __name__ == "__main__":
    main()
