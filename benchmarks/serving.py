"""Each model over HTTP, beside an empty FastAPI route, mosec and another release.

In each round, every row gets a second of one caller, a second of 64 callers, and a second of
requests that arrive at half of the rate that those reached. Ratios are taken within a round, and
figures are medians of the rounds. Segue's metrics and access log are on. The row `live` is `blend`
on a server that has been sent events. The rows `h11` and `routed` are `popular` without each of
Segue's two departures from uvicorn and FastAPI, and are left out unless named.
It needs wrk, and the extra `bench`.
"""

import contextlib
import platform
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_other_release, bundle_parser
from benchmarks.harness.arrivals import Arrivals
from benchmarks.harness.figures import print_header, print_row
from benchmarks.harness.load import message
from benchmarks.harness.logs import read_histories
from benchmarks.harness.services import (
    ON_SERVER_CORE,
    become_the_load,
    peer_server,
    resident_mb,
    segue_server,
    send_events,
)
from benchmarks.harness.wrk import Target, ratio, wrk
from segue.bundle.opening import Bundle
from servers import serving

DEADLINE_MS = "30000"
"""So long that no server refuses a request."""
PEERS = {
    "empty": ["uvicorn", "benchmarks.harness.empty_route:app", "--no-access-log"],
    "mosec": [
        *("benchmarks.harness.mosec_peer", "--address", "127.0.0.1"),
        *("--timeout", DEADLINE_MS, "--capacity", "100000"),
    ],
}
MODELS = {
    "popular": {"model": "popular"},
    "one_pass": {"model": "isdsrec", "mode": "one_pass"},
    "blend": {"model": "blend"},
    "live": {"model": "blend"},
    "inline": {"model": "epic", "mode": "inline"},
}
VARIANTS = ("h11", "routed")
OTHER = "the other release's "
LIVE_EVENTS = 1_000
CHART_SHARES = (0.25, 0.5, 0.75, 0.9)


def start_all(stack, options, histories):
    """Each row's target, and the server of those that are this checkout's and frozen."""

    def segue(bundle, checkout=None):
        flags = "--deadline-ms", DEADLINE_MS
        return stack.enter_context(segue_server(bundle, *flags, checkout=checkout))

    def target(url, fields):
        return Target(url, [{"history": history} | fields for history in histories.values()])

    targets = {}
    for name in filter(options.rows.__contains__, PEERS):
        command = [sys.executable, "-m", *PEERS[name], "--log-level", "error"]
        url = stack.enter_context(peer_server(command, {"BUNDLE": str(options.bundle)}))
        targets[name] = target(url, {})
    frozen = segue(options.bundle)
    other = options.against and segue(options.against[1], options.against[0])
    for name in filter(options.rows.__contains__, MODELS):
        if name != "live":
            targets[name] = target(frozen.url, MODELS[name])
            if other:
                targets[OTHER + name] = target(other.url, MODELS[name])
            continue
        live = segue(options.bundle)
        send_events(live, newer_events(options.bundle, histories))
        time.sleep(1)  # A worker follows its events within a second.
        both = [target(server.url, MODELS[name]) for server in (live, frozen)]
        if any(items_of(both[0], body) != items_of(both[1], body) for body in both[0].bodies[:50]):
            targets[name] = both[0]
        else:
            print("The row `live` is left out, as events changed none of this bundle's lists.")
    for name in filter(options.rows.__contains__, VARIANTS):
        command = [*ON_SERVER_CORE, sys.executable, "-m", "benchmarks.harness.variants", name]
        server = stack.enter_context(serving(options.bundle, segue=command))
        targets[name] = target(server.url, MODELS["popular"])
    return targets, frozen


def newer_events(bundle, histories):
    """New users take what the log's users took last, a second apart, just after the log's end."""
    log_end = Bundle(bundle).peek().manifest.data.counted_until or time.time() - LIVE_EVENTS
    taken = [(user, event["item_id"]) for user, own in histories.items() for event in own[-5:]]
    return [
        {"user_id": f"new-{user}", "item_id": item_id, "timestamp": log_end + second}
        for second, (user, item_id) in enumerate(taken[:LIVE_EVENTS], 1)
    ]


def items_of(target, body):
    return [item["item_id"] for item in target.ask(body)["items"]]


def p99_ms(target, rate):
    """Infinite if any request fails."""
    requests = [message("/recommend", body) for body in target.bodies]
    with Arrivals(target.url) as arrivals:
        arrivals.at_rate(requests, rate, seconds=0.1)  # Opens the connections.
        run = arrivals.at_rate(requests, rate, seconds=1)
    return run.milliseconds(99) if run.statuses.keys() == {200} else np.inf


def measure(targets, rounds):
    """By row, in each round: one caller's median, the rate of 64, and the p99 at half of that."""
    medians, rates, tails, busiest = defaultdict(list), defaultdict(list), defaultdict(list), 0
    for target in targets.values():
        target.ask(target.bodies[0])  # mosec takes connections before its worker has loaded.
    for _ in range(rounds):
        for name, target in targets.items():
            medians[name].append(wrk(target, 1).median_ms)
        for name, target in targets.items():
            rates[name].append((load := wrk(target, 64)).rate)
            busiest = max(busiest, load.busy)
        for name, target in targets.items():
            tails[name].append(p99_ms(target, rates[name][-1] / 2))
    print(f"wrk used at most {busiest:.0%} of its core.")
    return dict(medians), dict(rates), dict(tails)


def print_figures(medians, rates, tails):
    def over(figures, name, base):
        return f"{ratio(figures[name], figures[base]):.2f}" if base in figures else ""

    print_header(
        *("", "one caller: median, ms", "÷ empty", "÷ the other release"),
        *("64 callers: requests/s", "÷ empty", "÷ mosec", "÷ the other release"),
        *("p99 at half that rate, ms", "÷ the median"),
    )
    for name in medians:
        other = OTHER + name.replace("live", "blend")
        print_row(
            name,
            f"{np.median(medians[name]):.3f}",
            *(over(medians, name, base) for base in ("empty", other)),
            f"{np.median(rates[name]):,.0f}",
            *(over(rates, name, base) for base in ("empty", "mosec", other)),
            f"{np.median(tails[name]):.2f}",
            f"{ratio(tails[name], medians[name]):.1f}",
        )


def draw(targets, rates, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in filter(targets.__contains__, [*MODELS, *PEERS]):
        arriving = np.multiply(CHART_SHARES, np.median(rates[name]))
        tails = [p99_ms(targets[name], rate) for rate in arriving]
        axes.loglog(arriving, tails, "x--" if name in PEERS else "o-", label=name)
    axes.set(xlabel="requests a second, on one core", ylabel="p99, ms")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def cpu_name():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def main():
    parser = bundle_parser(__doc__)
    add_other_release(parser)
    rows = [*PEERS, *MODELS]
    parser.add_argument("--rows", nargs="+", choices=[*rows, *VARIANTS], default=rows)
    parser.add_argument("--rounds", type=int, default=5, help="of three seconds for each row")
    parser.add_argument("--chart", type=Path, help="a PNG of p99 against load: 4 s for each row")
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log)
    with contextlib.ExitStack() as stack:
        targets, frozen = start_all(stack, options, histories)
        become_the_load()
        print(f"On one core of: {cpu_name()}")
        medians, rates, tails = measure(targets, options.rounds)
        print_figures(medians, rates, tails)
        print(f"\nThe worker held {resident_mb(frozen):,.0f} MB.")
        if options.chart:
            draw(targets, rates, options.chart)
