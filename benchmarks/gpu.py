"""Check a GPU's answers against the CPU's, say what really ran, and time each batch size.

A call is timed from histories in item indices to ranked items, with its copies and host work.
It needs no network and no web package. With no bundle, it first trains the default networks for
two minutes on a made-up log the size of Amazon Beauty: the sizes are real, the quality is not.
It exits with 1 if a runtime's answers differ, or if no runtime could run.
"""

import argparse
import gc
import itertools
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from segue.bundle.opening import Bundle, Version
from segue.data.event_log import EventLog
from segue.data.history import History
from segue.errors import InputError
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import LoadedModels
from segue.runtimes import Runtime
from segue.runtimes.devices import Device
from segue.runtimes.onnx_gpu import OnnxGpuRuntime
from segue.search.query import Allowed, Query, Ranked, Scorer

USERS, ITEMS = 22_363, 12_101
BATCHES = (1, 8, 64, 256)
CHECKED = 64
AGREEING = 0.95
"""The least share of lists that must match. Rounding can turn a close call in a beam search."""


class ProfiledRuntime(OnnxGpuRuntime):
    """ONNX Runtime hands any operator that a provider lacks to the CPU, and only says so here."""

    def __init__(self, version: Version, device: Device, folder: str) -> None:
        self._sessions, self._folder = [], folder
        super().__init__(version, device, threads=1)

    def _session(self, model):
        self._options.enable_profiling = True
        self._options.profile_file_prefix = f"{self._folder}/{len(self._sessions)}"
        self._sessions.append(super()._session(model))
        return self._sessions[-1]

    def providers(self) -> str:
        files = (Path(session.end_profiling()) for session in self._sessions)
        events = (event for file in files for event in json.loads(file.read_text()))
        calls = Counter(filter(None, (event.get("args", {}).get("provider") for event in events)))
        return ", ".join(f"{name} {count / calls.total():.0%}" for name, count in calls.items())


class Notes:
    def progress(self, stage: str, fraction: float) -> None:
        pass

    def note(self, message: str) -> None:
        print(message, file=sys.stderr)

    warn = note


def made_up_log(users: int, items: int) -> EventLog:
    """Nine events a user on average, as Beauty has, a few days apart."""
    rng = np.random.default_rng(0)
    offsets = np.append(0, (4 + rng.geometric(0.2, users)).cumsum())
    events = rng.integers(50, size=offsets[-1]).cumsum() % items
    days = np.arange(offsets[-1]) - offsets[:-1].repeat(np.diff(offsets))
    user_ids, item_ids = (pl.Series([f"{n:07}" for n in range(size)]) for size in (users, items))
    return EventLog(user_ids, item_ids, offsets, events, 1.7e9 + 3 * 86_400 * days)


def train(out: Path, device: str, minutes: float) -> Version:
    from segue_training import pipeline
    from segue_training.config.presets import load_settings

    # Nothing is chosen here that is worth the time of validating it.
    few = {"validation_cases": 20}
    settings = load_settings("default", encoder="none", epic=few, blend={"cases": 20}, **few)
    options = pipeline.Options(device, deadline=time.monotonic() + 60 * minutes)
    return pipeline.train(made_up_log(USERS, ITEMS), None, out, settings, Notes(), options).version


def made_up_queries(version: Version) -> list[Query]:
    log = made_up_log(4 * max(BATCHES), version.manifest.data.trained_items)
    events = zip(
        *(np.split(part, log.offsets[1:-1]) for part in (log.items, log.times)), strict=True
    )
    return [
        Query(History(items, times, np.zeros_like(items)), 10, Allowed(items))
        for items, times in events
    ]


def load(version: Version, device: str, name: str) -> Runtime:
    if name == "onnx":
        return OnnxGpuRuntime(version, Device.parse(device), threads=1)
    return open_runtime(version, device, name, threads=1)


def is_same(ours: Ranked, theirs: Ranked) -> bool:
    """By score, as either of two tied items is right."""
    return len(ours.items) == len(theirs.items) and np.allclose(
        ours.scores, theirs.scores, atol=2e-3
    )


def check(version: Version, device: str, name: str, folder: str) -> bool:
    """Whether every mode's answers, with and without a filter, are those of the CPU."""
    queries = made_up_queries(version)[:CHECKED]
    mask = np.arange(version.manifest.data.items) % 3 > 0
    queries[::4] = [replace(query, allowed=query.allowed.within(mask)) for query in queries[::4]]
    if name == "onnx":
        runtime = ProfiledRuntime(version, Device.parse(device), folder)
    else:
        runtime = load(version, device, name)
    ours, on_cpu = LoadedModels(version, runtime), LoadedModels(version, open_runtime(version))
    agreeing = {}
    for key, scorer in ours.scorers.items():
        answers = scorer.rank(queries[:1]) + scorer.rank(queries[1:])
        agreeing[str(key)] = sum(map(is_same, answers, on_cpu.scorers[key].rank(queries)))
    if isinstance(runtime, ProfiledRuntime):
        ran = f"operators called: {runtime.providers()}"
    else:
        devices = {
            str(next(graph.module.parameters()).device) for graph in runtime.modules.values()
        }
        ran = f"weights on {', '.join(devices)}"
    passed = min(agreeing.values()) >= AGREEING * CHECKED
    print(f"{name}: {'agrees with' if passed else 'DIFFERS FROM'} the CPU; {ran}")
    print(f"  of {CHECKED} lists, the same: {agreeing}", flush=True)
    return passed


def used_mb(device: str) -> float:
    """Of the whole GPU, as ONNX Runtime reports none of its own. Allocators keep their peak."""
    if device == "cpu":
        return np.nan
    free, total = torch.cuda.mem_get_info(Device.parse(device).number)
    return (total - free) / 2**20


def timed(scorer: Scorer, queries: list[Query], batch: int, seconds: float) -> list[float]:
    firsts, ends_at = itertools.cycle(range(0, len(queries), batch)), time.monotonic() + seconds
    took: list[float] = []
    while not took or time.monotonic() < ends_at:
        first, started = next(firsts), time.perf_counter()
        scorer.rank(queries[first : first + batch])
        took.append(time.perf_counter() - started)
    return took


def measure(
    version: Version, device: str, name: str, seconds: float
) -> Iterator[dict[str, object]]:
    gc.collect()
    torch.cuda.empty_cache()
    before, queries = used_mb(device), made_up_queries(version)
    registry = LoadedModels(version, load(version, device, name))
    for model_key, batch in itertools.product(registry.model_keys, BATCHES):
        if model_key.model not in ("isdsrec", "epic", "blend"):
            continue  # The simple rules never leave the host.
        timed(registry.scorers[model_key], queries, batch, 0)
        took = timed(registry.scorers[model_key], queries, batch, seconds)
        yield {
            "mode": str(model_key),
            "batch": batch,
            "runtime": name,
            "p50 ms": 1000 * np.median(took),
            "p99 ms": 1000 * np.percentile(took, 99),
            "requests/s": batch / np.mean(took),
            "device MB": used_mb(device) - before,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path, help="default: train one")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--runtimes", nargs="*", default=["torch", "onnx"])
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    parser.add_argument("--train-minutes", type=float, default=2)
    given = parser.parse_args()
    device, names = given.device, given.runtimes
    with tempfile.TemporaryDirectory() as folder:
        if given.bundle:
            version = Bundle(given.bundle).open()
        else:
            version = train(Path(folder), device, given.train_minutes)
        rows, passed = [], {}
        for name in names:
            try:
                passed[name] = check(version, device, name, folder)
                rows += measure(version, device, name, given.seconds)
            except InputError as error:
                print(f"Left out {name}: {error}", file=sys.stderr)
    if not rows:
        sys.exit("No runtime could use the device.")

    speed = pl.col("requests/s")
    table = pl.DataFrame(rows).sort("mode", "batch", maintain_order=True).fill_nan(None)
    table = table.with_columns(
        (speed / speed.first().over("mode", "batch")).alias(f"× {rows[0]['runtime']}")
    )
    card = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{card}, torch {torch.__version__}, {version.manifest.data.items:,} items")
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_formatting="MARKDOWN", float_precision=2) as shown:
        shown.set_tbl_hide_column_data_types().set_tbl_hide_dataframe_shape()
        print(table)
    sys.exit(not all(passed.values()))
