"""Real `segue serve` and Redis processes, for tests and benchmarks."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import redis
from prometheus_client.parser import text_string_to_metric_families

from programs import program
from segue.bundle.opening import MANIFEST, Bundle
from segue.bundle.publishing import publishing

SEGUE = [sys.executable, "-c", "from segue_cli import main; main()"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        time.sleep(0.05)
    return value


@dataclass
class App:
    http: httpx.Client

    def samples(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name, **labels):
        """The sum of the series with these labels, of which there must be one."""
        found = [s.value for s in self.samples(name) if labels.items() <= s.labels.items()]
        assert found, f"no series {name} {labels}"
        return sum(found)


@dataclass
class Server(App):
    url: str
    process: subprocess.Popen
    log_file: Path

    def logs(self, having=""):
        with self.log_file.open() as lines:
            return [json.loads(line) for line in lines if having in line and line.endswith("\n")]

    def workers(self):
        """The processes that have said that they serve, and are alive."""
        pids = {line["pid"] for line in self.logs('"Serving"')}
        family = [top := psutil.Process(self.process.pid), *top.children()]
        return [process for process in family if process.pid in pids]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.http.base_url.port), 30)


@contextlib.contextmanager
def in_process(bundle, **flags):
    """`create_app` behind a test client, which starts in a fraction of a process's time."""
    from fastapi.testclient import TestClient

    from segue_service import create_app

    with TestClient(create_app(bundle, **{"no_auth": True} | flags)) as client:
        yield App(client)


@contextlib.contextmanager
def serving(bundle, *flags, env=None, workers=1, segue=SEGUE):
    """Run `segue serve` on a free port, with a state folder of its own unless a flag names one."""
    with tempfile.TemporaryDirectory() as folder:
        port, log_file = free_port(), Path(folder, "log")
        own = {name: value for name, value in os.environ.items() if not name.startswith("SEGUE_")}
        own |= {"SEGUE_STATE_DIR": f"{folder}/state", "TMPDIR": folder}
        own |= {"SEGUE_WORKERS": str(workers), **(env or {})}
        command = [*segue, "serve", str(bundle), "--port", str(port), *map(str, flags)]
        with log_file.open("ab") as log:
            process = subprocess.Popen(command, env=own, stderr=log, process_group=0)
        url = f"http://127.0.0.1:{port}"
        try:
            limits = httpx.Limits(max_connections=None)
            with httpx.Client(base_url=url, timeout=60, limits=limits, trust_env=False) as http:
                server = Server(http, url, process, log_file)
                eventually(lambda: _is_ready(server) and len(server.workers()) == workers, 120)
                yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(server):
    assert server.process.poll() is None, server.log_file.read_text()
    try:
        return server.http.get("/readyz").is_success
    except httpx.TransportError:
        return False


class Redis:
    """A Redis that syncs its append-only file before it answers, as a deployment's should."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._folder = folder

    def start(self):
        command = [
            program("redis-server"),
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
        ]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--dir", str(self._folder)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


@contextlib.contextmanager
def running_redis():
    with tempfile.TemporaryDirectory() as folder:
        server = Redis(folder)
        server.start()
        try:
            yield server
        finally:
            server.client.close()
            server.kill()


def publish_copy(bundle, of=None, promote=True):
    """Add a copy of a version, by default the live one, under a new name. Gives its folder."""
    source = Bundle(bundle).peek(of)
    with publishing(bundle) as publisher:
        draft = publisher.draft()
        ignore = shutil.ignore_patterns(MANIFEST)
        shutil.copytree(source.path, draft.path, ignore=ignore, dirs_exist_ok=True)
        manifest = source.manifest.model_copy(update={"version": draft.path.name})
        version = publisher.commit(draft, manifest)
        if promote:
            publisher.promote(manifest.version)
    return version.path
