"""Swaps of version under load on two workers: failures, time to go live, and memory."""

import asyncio
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import uvloop

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.load import Callers, message
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import resident_mb
from segue.bundle.opening import Bundle
from servers import eventually, publish_copy, serving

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
    parser = bundle_parser(__doc__)
    parser.add_argument("--swaps", type=int, default=20)
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log)
    requests = [message("/recommend", {"history": history}) for history in histories.values()]
    with tempfile.TemporaryDirectory() as folder:
        version, bundle = Bundle(options.bundle).peek().path, Path(folder, "bundle")
        shutil.copytree(version, bundle / "versions" / version.name)
        (bundle / "current").write_text(version.name)
        with serving(bundle, workers=WORKERS) as server:
            uvloop.run(measure(server, bundle, requests, options.swaps))
