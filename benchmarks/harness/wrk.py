"""Load from wrk, whose callers each wait for a reply before they send again.

A shared machine's speed drifts. So servers take turns of a second, each ratio is taken within a
round of turns, and the median of the rounds is given.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import orjson

from benchmarks.harness.services import LOAD_CORE

SCRIPT = """
local requests, at = {}, 0
function init(args)
  local headers = {["Content-Type"] = "application/json"}
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", args[2], headers, body)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  print(summary.errors.status, latency:percentile(50) / 1e3,
    summary.requests / summary.duration * 1e6, os.clock() / summary.duration * 1e6)
end
"""


class Target(NamedTuple):
    url: str
    bodies: list[dict]
    path: str = "/recommend"

    def ask(self, body):
        reply = httpx.post(self.url + self.path, json=body, timeout=60, trust_env=False)
        assert reply.is_success, reply.text
        return reply.json()


class Load(NamedTuple):
    median_ms: float
    rate: float
    """Requests a second."""
    busy: float
    """The share of its core that wrk used."""


def wrk(target, callers):
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder, "script.lua"), Path(folder, "bodies")
        script.write_text(SCRIPT)
        lines.write_bytes(b"\n".join(map(orjson.dumps, target.bodies)))
        command = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", f"-c{callers}", "-d1s"]
        command += ["--timeout", "30s", "-s", script, target.url, "--", lines, target.path]
        refused, *figures = map(float, subprocess.check_output(command).splitlines()[-1].split())
    # This answer comes once the server has finished what wrk left in its queue.
    target.ask(target.bodies[0])
    assert not refused, f"{target.url} refused {refused:.0f} requests"
    return Load(*figures)


def one_caller_ms(targets, rounds):
    """By name, each target's median in each round."""
    turns = [[wrk(target, 1).median_ms for target in targets.values()] for _ in range(rounds)]
    return dict(zip(targets, np.transpose(turns), strict=True))


def ratio(ours, theirs):
    """Of two figures that were taken in each round."""
    return np.median(np.divide(ours, theirs))
