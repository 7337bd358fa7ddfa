"""Segue over HTTP, beside an empty FastAPI route and the same network in eager torch.

All take turns within one run, on the same histories. The servers share one core, and wrk has
another to itself. Segue runs with its defaults: metrics and the access log are on.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import orjson
from load import arguments, eventually, free_port, read_histories, resident_mb, serving

from segue import Recommender

SCRIPT = """
local requests, at = {}, 0
function init(args)
  local headers = {["Content-Type"] = "application/json"}
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", "/recommend", headers, body)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local served = summary.requests - summary.errors.status
  print(latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, served / summary.duration * 1e6)
end
"""


@contextlib.contextmanager
def peer(name, bundle):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", f"peers:{name}", "--port", str(port)]
    command += ["--no-access-log", "--log-level", "error", "--app-dir", str(Path(__file__).parent)]
    with subprocess.Popen(command, env=os.environ | {"BUNDLE": str(bundle)}) as process:
        url = f"http://127.0.0.1:{port}"

        def is_up():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{url}/docs").is_success

        try:
            eventually(is_up)
            yield url
        finally:
            process.terminate()


def wrk(url, bodies, connections, seconds, core):
    """The median and p99 in milliseconds, and successful requests a second."""
    command = ["taskset", "-c", str(core), "wrk", "-t1", f"-c{connections}", f"-d{seconds}s"]
    command += ["-s", str(bodies.with_name("script.lua")), url, "--", str(bodies)]
    return [float(word) for word in subprocess.check_output(command).splitlines()[-1].split()]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    histories = read_histories(options.bundle, options.log).values()
    choices = Recommender.load(options.bundle).roster.choices
    load_core, server_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {server_core})

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "script.lua").write_text(SCRIPT)
        began = time.monotonic()
        segue = stack.enter_context(serving(options.bundle))
        print(f"A worker was ready in {time.monotonic() - began:.1f} s.")
        targets = {
            name: (stack.enter_context(peer(name, options.bundle)), {})
            for name in ("empty", "eager")
        } | {str(choice): (segue.url, choice._asdict()) for choice in choices}
        rounds = {name: [] for name in targets}
        for _ in range(options.rounds):
            for name, (url, fields) in targets.items():
                lines = (orjson.dumps({"history": history} | fields) for history in histories)
                (bodies := folder / "bodies").write_bytes(b"\n".join(lines))
                median, p99, _ = wrk(url, bodies, 1, options.seconds, load_core)
                rounds[name].append(
                    (median, p99, wrk(url, bodies, 64, options.seconds, load_core)[2])
                )
                time.sleep(0.3)  # Lets the server finish what wrk left in its queue.
        print(f"After every model had been under load, it held {resident_mb(segue):.0f} MB.")

    figures = {
        name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in rounds.items()
    }
    print("| | median, ms | p99, ms | ÷ empty | ÷ one_pass | requests/s at 64 | ÷ eager |")
    for name, (median, p99, rate) in figures.items():
        print(
            f"| {name} | {median:.2f} | {p99:.2f} | {median / figures['empty'][0]:.1f} "
            f"| {median / figures['isdsrec:one_pass'][0]:.2f} | {rate:,.0f} "
            f"| {rate / figures['eager'][2]:.1f} |"
        )


if __name__ == "__main__":
    main()
