"""One version, loaded and warm. It runs batches, and knows what each of its models costs."""

import math
import time
from collections.abc import Iterator, Sequence
from time import perf_counter

from segue.bundle.opening import Bundle
from segue.data.event_types import EventMeanings
from segue.data.visits import Question
from segue.errors import BundleError, InputError, RequestError
from segue.live.edits import ItemEdits
from segue.live.overlap import Overlap
from segue.live.records import Records
from segue.ranking.jobs import Job
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import SIMILAR, ModelKey
from segue.ranking.recommendation import Recommendation
from segue.ranking.recommender import Recommender
from segue.ranking.request import ListRequest, Request, SimilarRequest
from segue_service.inference.batcher import LaneKey, Work
from segue_service.inference.pending import Pending, with_stored
from segue_service.settings import ServeSettings
from segue_service.stores.store import MICROSECONDS, Entries
from segue_service.telemetry.metrics import Metrics

Outcome = tuple[Job, Recommendation] | Exception

LONG_SECONDS = 0.02
"""A request that is expected to take longer would hold up the event loop."""
LONG_UNITS = 40
"""So might a larger one for any model, as filters and steering cost no less after a fast one."""
FULL_BATCH_ON_CPU, FULL_BATCH_ON_GPU = 16, 256
SMOOTHING = 0.2
"""The weight of the newest batch in the moving average of a model's cost."""


class Engine:
    def __init__(self, settings: ServeSettings, version: str | None, metrics: Metrics) -> None:
        opened = Bundle(settings.bundle).open(version)
        runtime = open_runtime(opened, settings.device, settings.runtime, settings.threads)
        self.recommender = Recommender(opened, runtime)
        self._overlap = Overlap(opened, self.recommender.catalog)
        self.counted_through = int(self._overlap.arrived_by * MICROSECONDS)
        """The position in the feed up to which the counts have every event."""
        self.version = self.recommender.manifest.version
        self.meanings = EventMeanings.from_options(self.recommender.manifest.reading)
        self.metrics = metrics
        if settings.default_model:
            try:
                self.recommender.registry.set_default(settings.default_model)
            except RequestError as error:
                raise InputError(f"--default-{error}") from None
        self._full_batch = FULL_BATCH_ON_CPU if settings.device == "cpu" else FULL_BATCH_ON_GPU
        self._idle_unit_seconds = self._warm_up()
        self._unit_seconds = dict(self._idle_unit_seconds)

    def count(self, entries: Entries) -> None:
        """Fold the feed's next events, but for those that the version's log has too."""
        live, self.counted_through = self.recommender.live, entries.positions[-1]
        records = Records.parse(b"".join(entries.data), live.columns, self.meanings)
        live.fold(records[self._overlap.uncounted(records)])

    def edit(self, edits: ItemEdits, are_all: bool = False) -> None:
        if edits.kinds or self.recommender.catalog.revision:
            self.recommender.live.edit(edits, are_all)

    def filled(self, pending: Pending) -> ListRequest:
        """The request, with the defaults of its slot and arm. Raises `RequestError`."""
        request = pending.request
        return self.recommender.slots.find(request.slot, pending.user_id).fill(request)

    def work(self, pending: Pending, request: ListRequest, is_bulk: bool, is_large: bool) -> Work:
        """A request's lane and cost, as far as they can be told before it is resolved.

        Batch calls have lanes of their own, so that single requests don't queue behind them.
        """
        model, events = SIMILAR, 1
        if isinstance(request, Request):
            model = self.recommender.registry.choose(
                request.model, request.mode, Question.NEXT_EVENT
            )
            events = len(pending.stored) + len(request.history)
        units = pending.units = _units(request, events)
        if request.filter or request.boost:
            conditions = sum([len(own.filter or ()) for own in (request, *(request.boost or ()))])
            is_large |= units + conditions > LONG_UNITS
        # Load inflates the measured cost of work in the thread, which would keep it there for good.
        idle_seconds = units * self._idle_unit_seconds[model]
        is_long = is_large or units > LONG_UNITS or idle_seconds > LONG_SECONDS
        lane = LaneKey(self.run, (model, is_bulk), is_long, self._full_batch)
        return Work(lane, pending, units * self._unit_seconds[model])

    def run(self, batch: Sequence[Pending]) -> list[Outcome]:
        """Resolve the requests, and rank them together. One that fails does so alone."""
        started, stages = perf_counter(), self.metrics.stages
        resolved = list(map(self._resolve, batch))
        jobs = [job for job in resolved if isinstance(job, Job)]
        prepared = perf_counter()
        ranked = self._rank(jobs)
        finished = perf_counter()
        stages["prepare"].observe(prepared - started)
        if jobs:
            stages["model"].observe(finished - prepared)
            self.metrics.batch_size.observe(len(jobs))
        if len(jobs) < len(batch):
            in_order = iter(ranked)
            return [next(in_order) if isinstance(job, Job) else job for job in resolved]
        self._learn_cost(batch, jobs, finished - started)
        return ranked

    def _resolve(self, pending: Pending) -> Job | Exception:
        request = pending.request
        try:
            if pending.user_id is not None:
                request = with_stored(request, pending.stored, self.recommender.live)
            job = self.recommender.prepare(request, pending.user_id)
        except Exception as error:
            return error
        if pending.ignored:
            self.recommender.resolver.leave_out(job, pending.ignored)
        return job

    def _rank(self, jobs: Sequence[Job]) -> list[Outcome]:
        try:
            return list(zip(jobs, self.recommender.run(jobs), strict=True))
        except MemoryError as error:
            # Without its traceback, which would keep the arrays that filled the device.
            return [MemoryError(str(error)) for _ in jobs]
        except Exception as error:
            return [error] if len(jobs) == 1 else [self._rank([job])[0] for job in jobs]

    def _learn_cost(self, batch: Sequence[Pending], jobs: Sequence[Job], seconds: float) -> None:
        model, units = jobs[0].model_key, 0.0
        for pending, job in zip(batch, jobs, strict=True):
            if job.model_key != model:
                return
            units += pending.units
        known = self._unit_seconds[model]
        # Clipped, because a pause of the whole process says nothing about the model.
        self._unit_seconds[model] = known + SMOOTHING * (min(seconds / units, 4 * known) - known)

    def _warm_up(self) -> dict[ModelKey, float]:
        """Try every model on a few requests, and give each one's fastest time for a unit."""
        self.recommender.search("", 1)
        self.recommender.recommend(cursor=True)  # Hashes the catalog's IDs.
        least: dict[ModelKey, float] = {}
        for job in self._trial_jobs():
            started = perf_counter()
            try:
                [answer] = self.recommender.run([job])
                if not all(math.isfinite(item.score) for item in answer.items):
                    raise ValueError("its scores are not finite")
            except Exception as error:
                raise BundleError(
                    f"Version {self.version} failed a trial request to {job.model_key}: {error}. "
                    "Run `segue rollback`, or train a new version."
                ) from error
            seconds = (perf_counter() - started) / _units(job.request, len(job.query.history.items))
            least[job.model_key] = min(seconds, least.get(job.model_key, seconds))
        return least

    def _trial_jobs(self) -> Iterator[Job]:
        recommender = self.recommender
        items = recommender.catalog.ids[:8]
        basket = {"at": time.time(), "cart": recommender.catalog.ids[8:10]}
        for history, more in ((items[:1], {}), (items[:4], basket), (items, {})):
            yield recommender.prepare(SimilarRequest.model_validate({"item_id": history[-1]}))
            for model, mode in recommender.registry.model_keys:
                fields = {"history": history, "model": model, "mode": mode, "exclude_seen": False}
                yield recommender.prepare(Request.model_validate(fields | more))


def _units(request: ListRequest, events: int) -> float:
    """A request's rough size. What a unit costs is measured for each model and mode."""
    # Models read only the newest events, and `max_per` and boosts may each take more searches.
    size = 1 + request.length / 25 + min(events, 100) / 20
    return size * (
        1 + 2 * len(request.max_per or ()) + bool(request.boost) + bool(request.diversity)
    )
