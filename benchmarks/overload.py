"""Three times one worker's capacity, several runs in a row, and the recovery from it.

Each run measures capacity with up to 32 callers, and then sends at a fixed rate whether or not
replies come. A last run has callers who retry at once when they are refused.
"""

import uvloop

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.load import Callers, message
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import become_the_load, segue_server

DEADLINE_MS = 250


async def measure(url, requests, runs, seconds):
    with Callers(url) as callers:
        # Few enough callers that none is refused.
        alone = await callers.in_turn(requests, 0.5)
        crowd = max(1, min(32, int(DEADLINE_MS / 3 / alone.milliseconds(50))))
        print_header("load", "capacity", "served ÷ capacity", "p99 ÷ deadline", "statuses")
        for run in range(runs + 1):
            capacity = (await callers.in_turn(requests, seconds / 2, crowd)).rate
            if run < runs:
                name, flood = "3 × capacity", await callers.at_rate(requests, 3 * capacity, seconds)
            else:
                retrying = max(64, int(capacity * DEADLINE_MS / 500))
                name = f"{retrying} retry at once"
                flood = await callers.in_turn(requests, seconds, retrying)
            ratios = flood.rate / capacity, flood.milliseconds(99) / DEADLINE_MS
            print_row(name, f"{capacity:,.0f}", *(f"{own:.2f}" for own in ratios), flood.statuses)
        after = await callers.at_rate(requests, capacity / 2, 1)
        print(f"Then at half of capacity: {after.statuses}, p99 {after.milliseconds(99):.1f} ms")


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--model", default="blend")
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log).values()
    requests = [message("/recommend", {"history": h, "model": options.model}) for h in histories]
    with segue_server(options.bundle, "--deadline-ms", DEADLINE_MS) as server:
        become_the_load()
        uvloop.run(measure(server.url, requests, options.runs, options.seconds))
