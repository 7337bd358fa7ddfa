"""`segue score --engine ray`, with real Ray processes."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from segue.errors import InputError
from segue_service.batch import cluster
from servers import SEGUE, eventually
from tiny import write_log

pytest.importorskip("ray", reason="needs the ray extra")

HEAD = """
from segue_service.batch.cluster import connected
with connected(None, 2):
    import ray, sys
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    input()
"""
SLOTS = """
[slots.mail]
boost = [{ filter = { category = ["Camping"] }, factor = 4 }]
include = ["brand"]
experiment.name = "spring"
experiment.arms.a = { share = 0.5, model = "popular" }
experiment.arms.b = { share = 0.5, max_per = { brand = 1 } }
"""


@pytest.fixture(autouse=True)
def private_ray(monkeypatch, tmp_path):
    """Ray stays on loopback, and keeps the token that it makes out of the real home folder."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def score(bundle, recommender, tmp_path):
    """Starts a job on a log that is long enough to be interrupted, in many blocks."""
    rng = np.random.default_rng(0)
    users = rng.integers(1_000, size=3_000).tolist()
    items = rng.choice([*recommender.catalog.ids, "new"], len(users)).tolist()
    start = round(recommender.live.clock) + 1  # So that the job has events to fold.
    rows = zip(users, items, range(start, start + len(users)), strict=True)
    log = write_log(tmp_path / "log.csv", list(rows))
    command = [*SEGUE, "score", bundle, log, "--json", "--batch-size", "4"]
    with contextlib.ExitStack() as jobs:

        def start(name, *flags):
            arguments = [*command, "--out", tmp_path / name, *flags]
            job = subprocess.Popen(arguments, stdout=subprocess.PIPE)
            jobs.enter_context(job)
            jobs.callback(job.terminate)
            return job

        yield start


def result(job):
    printed, _ = job.communicate(timeout=300)
    assert (job.returncode, printed[:1]) == (0, b"{"), printed
    return pl.read_parquet(json.loads(printed)["out"])


def commands(job):
    """The command line of each process under the job. Ray writes what an actor is doing there."""
    for process in psutil.Process(job.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            yield process, " ".join(process.cmdline())


@pytest.mark.slow
def test_no_row_is_lost_or_doubled_when_an_actor_is_killed(score):
    job = score("ray.parquet", "--engine", "ray", "--workers", "2")

    def busy_actor():
        assert job.poll() is None, "the job ended before an actor could be killed"
        return next(
            (p for p, line in commands(job) if "ScoringActor" in line and "submit" in line), None
        )

    eventually(busy_actor, 180).kill()
    assert not any("dashboard.py" in line for _, line in commands(job))
    assert_frame_equal(result(job), result(score("local.parquet")))


def test_a_private_ray_gives_the_local_rows_under_every_rule(score, tmp_path):
    (tmp_path / "slots.toml").write_text(SLOTS)
    carts = [(n, "tent-plus") for n in range(990, 1_010)]
    write_log(tmp_path / "carts.csv", carts, ("user_id", "item_id"))
    rules = ["--slots", tmp_path / "slots.toml", "--slot", "mail", "--filter", "price<150"]
    rules += ["--carts", tmp_path / "carts.csv", "--batch-size", "64", "--workers", "1"]
    on_ray, local = score("ray.parquet", *rules, "--engine", "ray"), score("local.parquet", *rules)
    found = result(on_ray)
    assert set(found["arm"]) == {"a", "b"}
    assert_frame_equal(found, result(local))


@pytest.mark.slow
def test_named_cluster_gives_the_local_rows(score):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], **pipes) as head:
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            on_ray = ["--engine", "ray", "--ray-address", address]
            found = result(score("ray.parquet", *on_ray))
        finally:
            head.communicate("\n")
    assert_frame_equal(found, result(score("local.parquet")))


@pytest.mark.parametrize("address", [None, "local"])
def test_ray_is_not_started_if_its_api_server_cannot_be_left_out(monkeypatch, address):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr(cluster, "API_SERVER", cluster.API_SERVER + "_renamed")
    with pytest.raises(InputError, match="cloud metadata"), cluster.connected(address, 1):
        pass
