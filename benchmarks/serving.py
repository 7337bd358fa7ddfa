"""Segue over HTTP in each model and mode, beside an empty FastAPI route and three peers.

All take turns within one run, on the same histories. The servers share one core, and the load has
another to itself. Segue's metrics and access log are on. Its deadline is as long as mosec's, so
that neither sheds load. A shared machine's speed drifts, so each ratio is taken within a round of a
few seconds, and the median of the rounds is given.
"""

import contextlib
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
import uvloop
from load import (
    LOAD_CORE,
    SERVER_CORE,
    Callers,
    arguments,
    eventually,
    free_port,
    message,
    read_histories,
    serving,
)
from matplotlib.figure import Figure
from wrk import wrk

from segue.ranking.model_choice import ModelKey

HERE = Path(__file__).parent
SHARES = (0.25, 0.5, 0.75, 0.9)
"""Of each server's own throughput, as fixed arrival rates."""
DEADLINE_MS = 30_000
"""So long that no server refuses a request."""
ONE_PASS = "isdsrec:one_pass"
MODELS = ("popular", ONE_PASS, "blend", "epic:inline", "epic:post_hoc")
DRAWN = (ONE_PASS, "blend", "epic:inline", "empty", "eager", "mosec", "sasrec")
ROW = "| {} | {:.2f} | {:.1f} | {:.1f} | {:,.0f} | {:.0%} | {:.1f} | {:.1f} | {:.0f} |"


def uvicorn(python, factory):
    quiet = ["--no-access-log", "--log-level", "error"]
    return [python, "-m", "uvicorn", "--factory", factory, "--app-dir", HERE, *quiet]


@contextlib.contextmanager
def peer(command, environment, body):
    url = f"http://127.0.0.1:{(port := free_port())}"

    def answers():
        assert process.poll() is None, f"{command} ended"
        with contextlib.suppress(httpx.TransportError):
            return httpx.post(f"{url}/recommend", json=body, timeout=60).raise_for_status()

    with subprocess.Popen([*command, "--port", str(port)], env=os.environ | environment) as process:
        try:
            eventually(answers, 180)
            yield url, process.pid
        finally:
            process.terminate()


def start_all(stack, options, bodies):
    """Each name's URL, process and request bodies."""
    began = time.monotonic()
    segue = stack.enter_context(serving(options.bundle, "--deadline-ms", DEADLINE_MS))
    print(f"A worker was ready in {time.monotonic() - began:.1f} s.")
    mosec = [sys.executable, HERE / "peers.py", "--address", "127.0.0.1", "--log-level", "error"]
    commands = {
        "eager": uvicorn(sys.executable, "peers:eager"),
        "mosec": [*mosec, "--timeout", str(DEADLINE_MS)],
        "empty": uvicorn(sys.executable, "peers:empty"),
    }
    if options.sasrec:
        commands["sasrec"] = uvicorn(options.sasrec / "env/bin/python", "sasrec_peer:app")
    environment = {"BUNDLE": str(options.bundle), "SASREC": str(options.sasrec)}
    targets = {
        name: (*stack.enter_context(peer(command, environment, bodies[0])), bodies)
        for name, command in commands.items()
    }
    for name in MODELS:
        own = [body | ModelKey.parse(name)._asdict() for body in bodies]
        targets[name] = segue.url, segue.process.pid, own
    return targets


async def at_fixed_rates(url, bodies, capacity, seconds):
    requests = [message("/recommend", body) for body in bodies]
    with Callers(url) as callers:
        runs = [(await callers.at_rates(requests, [(s * capacity, seconds)]))[0] for s in SHARES]
    return [(run.rate, run.milliseconds(50), run.milliseconds(99)) for run in runs]


def resident_mb(pid):
    top = psutil.Process(pid)
    return sum(each.memory_info().rss for each in [top, *top.children(recursive=True)]) / 2**20


def draw(curves, path):
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for name in filter(curves.__contains__, DRAWN):
        rates, _, p99s = zip(*curves[name], strict=True)
        axes.loglog(rates, p99s, "o-" if name in DRAWN[:3] else "x--", label=name)
    axes.set(xlabel="requests a second, on one core", ylabel="p99, ms")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def middle(rounds, name, figure, over=None):
    """The median of a figure over the rounds, or of its ratio to that of the server `over`."""
    own = np.array([getattr(each[name], figure) for each in rounds])
    return np.median(own / [getattr(each[over], figure) for each in rounds] if over else own)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--sasrec", type=Path, help="the WORK folder of sasrec.py")
    parser.add_argument("--chart", type=Path, help="a PNG of latency against load")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1)
    options = parser.parse_args()
    bodies = [{"history": h} for h in read_histories(options.bundle, options.log).values()]
    os.sched_setaffinity(0, {SERVER_CORE})
    with contextlib.ExitStack() as stack:
        targets = start_all(stack, options, bodies)
        os.sched_setaffinity(0, {LOAD_CORE})
        rounds = [
            [
                {
                    name: wrk(url, own, callers, options.seconds)
                    for name, (url, _, own) in targets.items()
                }
                for callers in (1, 64)
            ]
            for _ in range(options.rounds)
        ]
        alone, busy = zip(*rounds, strict=True)
        memory = {name: resident_mb(pid) for name, (_, pid, _) in targets.items()}
        gc.disable()  # A pause of the load generator would count against the server.
        curves = {
            name: uvloop.run(
                at_fixed_rates(url, own, middle(busy, name, "rate"), 2 * options.seconds)
            )
            for name, (url, _, own) in targets.items()
        }

    print("| | median | ÷ empty | ÷ one_pass | requests/s | ÷ empty | ÷ mosec | p99 at half | MB |")
    for name in targets:
        medians = [middle(alone, name, "median", over) for over in (None, "empty", ONE_PASS)]
        rates = [middle(busy, name, "rate", over) for over in (None, "empty", "mosec")]
        p99 = curves[name][SHARES.index(0.5)][2]
        print(ROW.format(name, *medians, *rates, p99, memory[name]))
    print(
        f"wrk used at most {max(middle(busy, name, 'busy') for name in targets):.0%} of its core."
    )
    if options.chart:
        draw(curves, options.chart)


if __name__ == "__main__":
    main()
