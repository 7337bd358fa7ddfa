"""A page in the queue: its rows wait as one piece of work, and are ranked together."""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from segue.ranking.jobs import Job
from segue.ranking.recommendation import Recommendation
from segue_service.inference.batcher import LaneKey, Work
from segue_service.inference.engine import LONG_SECONDS, LONG_UNITS
from segue_service.inference.engines import Engines
from segue_service.inference.pending import Pending, RecommendPageRequest, with_stored

PageOutcome = list[tuple[Job, Recommendation]] | Exception


class PendingPage(NamedTuple):
    engines: Engines
    request: RecommendPageRequest
    rows: Sequence[Pending]


def page_work(engines: Engines, request: RecommendPageRequest, rows: Sequence[Work]) -> Work:
    """`rows` are the work that each row would be alone. A page waits by its slowest row's model."""
    slowest, seconds = max(rows, key=lambda row: row.seconds), sum(row.seconds for row in rows)
    is_large = sum(row.item.units for row in rows) > LONG_UNITS
    is_long = is_large or seconds > LONG_SECONDS or any(row.lane.in_thread for row in rows)
    page = PendingPage(engines, request, [row.item for row in rows])
    return Work(LaneKey(_run_each, slowest.lane.name, is_long), page, seconds)


def _run_each(pages: Sequence[PendingPage]) -> list[PageOutcome]:
    """A page that fails does so alone."""
    outcomes: list[PageOutcome] = []
    for page in pages:
        try:
            outcomes.append(_run(*page))
        except MemoryError as error:
            # Without its traceback, which would keep the arrays that filled the device.
            outcomes.append(MemoryError(str(error)))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def _run(engines: Engines, request: RecommendPageRequest, rows: Sequence[Pending]) -> PageOutcome:
    started, engine = perf_counter(), engines.live
    by = [engines.of(row.request.slot, row.user_id).recommender for row in rows]
    if request.user_id is not None:
        request = with_stored(request, rows[0].stored, engine.recommender.live)
    jobs = engine.recommender.prepare_page(request, request.user_id, by)
    for recommender, job, row in zip(by, jobs, rows, strict=True):
        if row.ignored:
            recommender.resolver.leave_out(job, row.ignored)
    prepared = perf_counter()
    answers = engine.recommender.run_page(jobs, by)
    engine.metrics.stages["prepare"].observe(prepared - started)
    engine.metrics.stages["model"].observe(perf_counter() - prepared)
    return list(zip(jobs, answers, strict=True))
