"""Three times one worker's capacity, several runs in a row, and the recovery from it.

Each run measures capacity with up to 64 callers, and then sends at a fixed rate whether or not
replies come, on as many connections as that takes. Times count from when a request was due, so they
include any wait to connect. One more run has only the connections that the proxy allows, and a last
one has callers who retry at once when they are refused. Status 0 is a request that found no
connection, or had no reply 3 s after the run. It needs wrk.
"""

import httpx
import uvloop

from benchmarks.harness.arguments import bundle_parser
from benchmarks.harness.arrivals import MOST_CONNECTIONS, Arrivals
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.load import Callers, message
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import become_the_load, segue_server
from benchmarks.harness.wrk import Target, wrk
from segue.ranking.model_choice import ModelKey
from servers import eventually

DEADLINE_MS = 250
PROXY_CONNECTIONS = 512
"""`max_conns` in deploy/nginx/nginx.conf."""


async def retrying(url, requests, seconds, callers):
    with Callers(url) as crowd:
        return await crowd.in_turn(requests, seconds, callers)


def measure(server, model, histories, runs, seconds):
    bodies = [{"history": history} | model._asdict() for history in histories]
    url, requests = server.url, [message("/recommend", body) for body in bodies]
    target = Target(url, bodies)
    # Few enough callers that none is refused.
    crowd = max(1, min(64, int(DEADLINE_MS / 4 / wrk(target, 1).median_ms)))

    def report(load, run):
        """Capacity is the mean of that before and after, as a shared machine's speed drifts."""
        # A new connection is taken after all that were left waiting.
        httpx.get(f"{url}/healthz", timeout=60, trust_env=False)
        eventually(lambda: server.metric("segue_queue_depth") == 0)
        capacities.append(wrk(target, crowd).rate)
        capacity = (capacities[-2] + capacities[-1]) / 2
        ratios = run.rate / capacity, *(run.milliseconds(own) / DEADLINE_MS for own in (50, 99))
        print_row(model, load, f"{capacity:,.0f}", *(f"{own:.2f}" for own in ratios), run.statuses)

    capacities = [wrk(target, crowd).rate]
    for connections in [MOST_CONNECTIONS] * runs + [PROXY_CONNECTIONS]:
        with Arrivals(url, connections) as arrivals:
            flood = arrivals.at_rate(requests, 3 * capacities[-1], seconds, is_exact=False)
        report(f"3 × capacity, on up to {connections:,} connections", flood)
    callers = max(64, int(capacities[-1] * DEADLINE_MS / 1000))
    flood = uvloop.run(retrying(url, requests, seconds, callers))
    report(f"{callers:,} callers retry at once", flood)
    with Arrivals(url) as arrivals:
        report("then half of capacity", arrivals.at_rate(requests, capacities[-1] / 2, 1))


def main():
    parser = bundle_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--models", nargs="+", default=["isdsrec:one_pass", "blend", "epic:inline"])
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log).values()
    with segue_server(options.bundle, "--deadline-ms", DEADLINE_MS) as server:
        become_the_load()
        print_header(
            *("model", "load", "capacity", "served ÷ capacity"),
            *("median ÷ deadline", "p99 ÷ deadline", "statuses"),
        )
        for model in map(ModelKey.parse, options.models):
            measure(server, model, histories, options.runs, options.seconds)
