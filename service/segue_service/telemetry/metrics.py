"""What Prometheus scrapes. With several workers, any one of them reports for all."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from prometheus_client import (
    GC_COLLECTOR,
    PLATFORM_COLLECTOR,
    PROCESS_COLLECTOR,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from segue.ranking.mistakes import Rule
from segue_service.errors import CODES

SECONDS = [
    milliseconds / 1000
    for milliseconds in (0.25, 0.5, 1, 2, 3, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000)
]
STAGES = ("parse", "history", "prepare", "queue", "model", "reply")
FALLBACK_REASONS = ("no_history", "unknown_items", "history_store")
UNMATCHED = "unmatched"
"""The route label of a path that is no route. The path itself would be a caller's text."""
MODEL_INFO = "segue_model_info"

Combine = Literal["livesum", "livemax", "livemin"]
"""How the living workers' values of a gauge become the service's."""


class Deferred:
    """A histogram whose values wait for `Metrics.flush`, which follows each reply.

    A request has seven, which would delay a fast model's reply by a twentieth.
    """

    def __init__(self, histogram: Histogram, waiting: deque[tuple[Histogram, float]]) -> None:
        self._histogram, self._waiting = histogram, waiting

    def observe(self, value: float) -> None:
        self._waiting.append((self._histogram, value))


class Metrics(Collector):
    """One app's metrics. A metric with labels is a cached function of them, which is quicker."""

    def __init__(self, shared: Path | None = None) -> None:
        """`shared` is `PROMETHEUS_MULTIPROC_DIR`, where several workers keep their values."""
        self._registry = CollectorRegistry()
        self._collectors: list[Collector] = (
            [MultiProcessCollector(None, str(shared))]
            if shared
            else [self._registry, PROCESS_COLLECTOR, PLATFORM_COLLECTOR, GC_COLLECTOR]
        )
        self.requests = cache(
            self._counter("segue_requests_total", "Calls answered.", "route", "status").labels
        )
        waiting = self._waiting = deque[tuple[Histogram, float]]()
        seconds = self._histogram(
            "segue_request_seconds",
            "Time to answer one request for items. Batch calls are left out.",
            *("model", "mode", "slot"),
        )
        self.request_seconds = cache(lambda *labels: Deferred(seconds.labels(*labels), waiting))
        self.fallbacks = cache(
            self._counter(
                "segue_fallbacks_total", "Answers given with less than was asked.", "reason", "slot"
            ).labels
        )
        self.mistakes = cache(
            self._counter(
                "segue_mistakes_total", "Filters, boosts and pins that did nothing.", "rule", "slot"
            ).labels
        )
        self.short_lists = cache(
            self._counter(
                "segue_short_lists_total", "Lists with items, but fewer than were asked.", "slot"
            ).labels
        )
        self.empty_lists = cache(
            self._counter("segue_empty_lists_total", "Lists with no item.", "slot").labels
        )
        self.impressions = cache(
            self._counter("segue_impressions_total", "Lists answered.", "slot", "arm").labels
        )
        stages = self._histogram("segue_stage_seconds", "Time in each stage.", "stage")
        self.stages = {stage: Deferred(stages.labels(stage), waiting) for stage in STAGES}
        self.reloads = self._results("segue_reloads_total", "Attempts to switch version.")
        self.slot_reloads = self._results("segue_slot_reloads_total", "Attempts to reload slots.")
        self.events = self._counter("segue_events_total", "Events stored.")
        self.referred_events = self._counter(
            "segue_referred_events_total", "Events that carry a request_id."
        )
        self.impressions_dropped = self._counter(
            "segue_impressions_dropped_total", "Lists that the journal could not record."
        )
        self.unknown_items = self._counter(
            "segue_unknown_items_total", "History items that the catalog lacks."
        )
        self.history_items = self._counter(
            "segue_history_items_total", "History items in requests, known or not."
        )
        self.answered_items = self._counter("segue_answered_items_total", "Items in answers.")
        self.answered_new_items = self._counter(
            "segue_answered_new_items_total", "Items in answers that are new to the bundle."
        )
        batch_size = self._histogram(
            "segue_batch_size", "Requests in each run of a model.", buckets=[2**n for n in range(9)]
        )
        self.batch_size = Deferred(batch_size, waiting)
        self.queue_depth = self._gauge("segue_queue_depth", "Requests waiting to run.", "livesum")
        self.store_up = self._gauge(
            "segue_store_up", "1 while the history store answers.", "livemin"
        )
        self.store_up.set(1)  # A worker that is still starting has seen no failure.
        self.store_bytes = self._gauge(
            "segue_store_bytes", "The size of SQLite's files, or of all Redis's memory.", "livemax"
        )
        self.feed_lag = self._gauge(
            "segue_feed_lag_seconds", "The age of a change that a worker may yet lack.", "livemax"
        )
        self.catalog_shown = self._gauge(
            "segue_catalog_shown_ratio", "The share of items shown in the last hour.", "livemax"
        )
        self.items_awaiting_vectors = self._gauge(
            "segue_items_awaiting_vectors", "New or retitled items yet to be embedded.", "livemax"
        )
        self.slot_faults = self._gauge(
            "segue_slot_faults", "Stored slots and experiments that are not in force.", "livemax"
        )
        self._model_created = self._gauge(
            "segue_model_created_timestamp_seconds", "When the live version was made.", "livemax"
        )
        self._model_info = self._gauge(
            MODEL_INFO, "1 for each version that a worker serves.", "livemax", "device", "version"
        )
        self._live_version: Gauge | None = None

    def declare_routes(self, routes: Iterable[str]) -> None:
        """Start each series at zero, or Prometheus would miss its first increase."""
        for route, status in itertools.product([*routes, UNMATCHED], {200, *CODES} - {431}):
            self.requests(route, status)

    def declare_slot(
        self, slot: str, arm: str, model_keys: Iterable[tuple[str, str | None]]
    ) -> None:
        """`declare_routes` for a slot's series. No slot, or no arm, is an empty label."""
        self.impressions(slot, arm)
        self.short_lists(slot)
        self.empty_lists(slot)
        for model, mode in model_keys:
            self.request_seconds(model, mode or "", slot)
        for reason in FALLBACK_REASONS:
            self.fallbacks(reason, slot)
        for rule in get_args(Rule):
            self.mistakes(rule, slot)

    def set_version(self, version: str, device: str, created: float) -> None:
        before, self._live_version = self._live_version, self._model_info.labels(device, version)
        self._live_version.set(1)
        if before not in (None, self._live_version):
            before.set(0)
        self._model_created.set(created)

    def flush(self) -> None:
        with suppress(IndexError):  # Another thread may take the last one first.
            while self._waiting:
                histogram, value = self._waiting.popleft()
                histogram.observe(value)

    def exposition(self) -> bytes:
        self.flush()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        for collector in self._collectors:
            for family in collector.collect():
                # Workers' shared series can't be removed, so a past version stays there as a zero.
                family.samples = [
                    sample
                    for sample in family.samples
                    if not sample.name.endswith("_created")
                    and (sample.value or sample.name != MODEL_INFO)
                ]
                yield family

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(name, help, labels, registry=self._registry)

    def _gauge(self, name: str, help: str, combine: Combine, *labels: str) -> Gauge:
        return Gauge(name, help, labels, registry=self._registry, multiprocess_mode=combine)

    def _histogram(
        self, name: str, help: str, *labels: str, buckets: Sequence[float] = SECONDS
    ) -> Histogram:
        return Histogram(name, help, labels, registry=self._registry, buckets=buckets)

    def _results(self, name: str, help: str) -> dict[str, Counter]:
        counter = self._counter(name, help, "result")
        return {result: counter.labels(result) for result in ("ok", "failed")}
