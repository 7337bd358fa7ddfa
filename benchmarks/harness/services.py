"""Servers that all share one core, so that the load has another to itself."""

import contextlib
import gc
import os
import resource
import subprocess

import httpx

from benchmarks.harness.commands import code_of
from servers import SEGUE, eventually, free_port, serving

LOAD_CORE, SERVER_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(SERVER_CORE)]
MOST_EVENTS_PER_CALL = 1_000

# Every request in flight needs a connection, here and in the servers, which inherit this limit.
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def segue_server(bundle, *flags, checkout=None, env=None):
    """One worker of this checkout, or of another."""
    env = code_of(checkout) | (env or {})
    return serving(bundle, *flags, env=env, segue=[*ON_SERVER_CORE, *SEGUE])


@contextlib.contextmanager
def peer_server(command, env=None):
    """The URL of some other program that takes `--port`, once it answers."""
    url = f"http://127.0.0.1:{(port := free_port())}"

    def answers():
        assert process.poll() is None, f"{command} ended"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url, timeout=60, trust_env=False)

    command = [*ON_SERVER_CORE, *command, "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | (env or {})) as process:
        try:
            eventually(answers, 180)
            yield url
        finally:
            process.terminate()


def become_the_load():
    os.sched_setaffinity(0, {LOAD_CORE})
    gc.disable()  # A pause of the load generator would count against the server.


def send_events(server, events):
    for start in range(0, len(events), MOST_EVENTS_PER_CALL):
        body = {"events": events[start : start + MOST_EVENTS_PER_CALL]}
        server.http.post("/events", json=body).raise_for_status()


def resident_mb(server):
    return sum(worker.memory_info().rss for worker in server.workers()) / 2**20
