"""A page in the queue: its rows wait as one piece of work, and are ranked together."""

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from segue.ranking.jobs import Job
from segue.ranking.recommendation import Recommendation
from segue_service.inference.batcher import LaneKey, Work
from segue_service.inference.engine import LONG_SECONDS, Engine
from segue_service.inference.pending import Pending, RecommendPageRequest, with_stored

PageOutcome = list[tuple[Job, Recommendation]] | Exception


class PendingPage(NamedTuple):
    engine: Engine
    request: RecommendPageRequest
    rows: Sequence[Pending]


def page_work(engine: Engine, request: RecommendPageRequest, rows: Sequence[Work]) -> Work:
    """`rows` are the work that each row would be alone. A page waits by its slowest row's model."""
    slowest, seconds = max(rows, key=lambda row: row.seconds), sum(row.seconds for row in rows)
    is_long = seconds > LONG_SECONDS or any(row.lane.in_thread for row in rows)
    page = PendingPage(engine, request, [row.item for row in rows])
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


def _run(engine: Engine, request: RecommendPageRequest, rows: Sequence[Pending]) -> PageOutcome:
    started, recommender = perf_counter(), engine.recommender
    if request.user_id is not None:
        request = with_stored(request, rows[0].stored)
    jobs = recommender.prepare_page(request, request.user_id)
    for job, row in zip(jobs, rows, strict=True):
        if row.ignored:
            recommender.resolver.leave_out(job, row.ignored)
    prepared = perf_counter()
    answers = recommender.run_page(jobs)
    engine.metrics.stages["prepare"].observe(prepared - started)
    engine.metrics.stages["model"].observe(perf_counter() - prepared)
    return list(zip(jobs, answers, strict=True))
