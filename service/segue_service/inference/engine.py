"""One version, loaded and warm, with a running estimate of what each of its models costs."""

import math
import time
from collections.abc import Iterator, Sequence
from time import perf_counter

from segue.errors import BundleError, InputError, RequestError
from segue.ranking.model_choice import ModelKey
from segue.ranking.recommendation import Recommendation
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request, SimilarRequest
from segue.ranking.resolve import Job
from segue_service.settings import ServeSettings

Answer = Recommendation | Exception

SMOOTHING = 0.2
"""The weight of the newest run in the moving average of a model's cost."""


class Engine:
    def __init__(self, settings: ServeSettings, version: str | None) -> None:
        self.recommender = Recommender.load(
            settings.bundle,
            version=version,
            device=settings.device,
            runtime=settings.runtime,
            threads=settings.threads,
        )
        self.version = self.recommender.manifest.version
        if settings.default_model:
            try:
                self.recommender.registry.set_default(settings.default_model)
            except RequestError as error:
                raise InputError(f"--default-{error}") from None
        self._idle_unit_seconds = self._warm_up()
        self._unit_seconds = dict(self._idle_unit_seconds)

    def costs(self, job: Job) -> tuple[float, float]:
        """The seconds that a job is expected to take: now, and as measured before any load."""
        key, units = job.model_key, _units(job)
        return self._unit_seconds[key] * units, self._idle_unit_seconds[key] * units

    def run(self, jobs: Sequence[Job]) -> Sequence[Answer]:
        """Run jobs for one model and mode. One that fails inside the model fails alone."""
        started = perf_counter()
        try:
            answers = self.recommender.run(jobs)
        except MemoryError as error:
            # Without its traceback, which would keep the arrays that filled the device.
            return [MemoryError(str(error)) for _ in jobs]
        except Exception as error:
            return [error] if len(jobs) == 1 else [self.run([job])[0] for job in jobs]
        known = self._unit_seconds[jobs[0].model_key]
        # Clipped, because a pause of the whole process says nothing about the model.
        measured = min((perf_counter() - started) / sum(map(_units, jobs)), 4 * known)
        self._unit_seconds[jobs[0].model_key] = known + SMOOTHING * (measured - known)
        return answers

    def _warm_up(self) -> dict[ModelKey, float]:
        """Try every model on a few requests, and give each one's fastest time for a unit."""
        self.recommender.search("", 1)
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
            seconds = (perf_counter() - started) / _units(job)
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


def _units(job: Job) -> float:
    """A job's rough size, in units. What a unit costs is measured for each model and mode."""
    # Models read only the newest events, and `max_per` and boosts may each take more searches.
    size = 1 + job.query.k / 25 + min(len(job.query.history.items), 100) / 20
    return size * (1 + 2 * len(job.rules.max_per or ()) + (job.plan.boosts is not None))
