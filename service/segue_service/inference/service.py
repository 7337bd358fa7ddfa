"""One worker's parts, and the steps from a request to its items."""

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from segue.errors import RequestError
from segue.live.edits import ItemEdits
from segue.ranking.jobs import Job
from segue.ranking.recommendation import Recommendation
from segue.ranking.request import Request, naming_row
from segue_service.inference.batcher import Batcher, Work
from segue_service.inference.engine import Engine, Outcome
from segue_service.inference.following import POLL_SECONDS, Following
from segue_service.inference.pages import page_work
from segue_service.inference.pending import (
    Caller,
    Pending,
    RecommendPageRequest,
    RecommendRequest,
    SimilarItemsRequest,
)
from segue_service.inference.reload import Versions
from segue_service.inference.slots_file import NEEDS_JOURNAL
from segue_service.journal.recording import Journal
from segue_service.settings import ServeSettings
from segue_service.stores import availability, item_edits, open_store
from segue_service.stores.client import check_store
from segue_service.stores.histories import Histories
from segue_service.stores.housekeeping import Housekeeping
from segue_service.stores.store import StoreError
from segue_service.telemetry import logging
from segue_service.telemetry.metrics import Metrics

Result = TypeVar("Result")
Answer = Recommendation | Exception

MAX_BATCH_HISTORY = 50_000
ROWS_BETWEEN_PAUSES = 16
"""A batch call lets other calls through this often."""


class Service:
    def __init__(self, settings: ServeSettings, shared: Path | None = None) -> None:
        """`shared` is the folder that the workers of one server have in common."""
        self.settings = settings
        self.metrics = Metrics(shared)
        self._deadline = settings.deadline_ms / 1000
        self.versions = Versions(settings, self.metrics, shared)
        check_store(settings)
        self._open()

    async def recommend(
        self, request: RecommendRequest | SimilarItemsRequest, caller: Caller
    ) -> Recommendation:
        # One call uses one version throughout, even if another goes live meanwhile.
        engine = self.versions.live
        pending = Pending(request, caller.request_id, request.user_id)
        if pending.user_id is not None:
            await self._read_histories([pending])
        work = await self._work(engine, pending, caller)
        [outcome] = await self.batcher.run([work], caller)
        answer = self._finish(pending, outcome)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def recommend_page(
        self, page: RecommendPageRequest, caller: Caller
    ) -> list[Recommendation]:
        engine, requests = self.versions.live, enumerate(page.requests())
        rows = [Pending(request, caller.batch_id(n), page.user_id) for n, request in requests]
        if page.user_id is not None:
            await self._read_histories(rows[:1])
        for row in rows:
            row.stored, row.store_failed = rows[0].stored, rows[0].store_failed
        works: list[Work] = []
        for number, row in enumerate(rows):
            with naming_row(number):
                works.append(await self._work(engine, row, caller))
        [outcomes] = await self.batcher.run([page_work(engine, page, works)], caller)
        if isinstance(outcomes, Exception):
            raise outcomes
        return [self._record(row, *outcome) for row, outcome in zip(rows, outcomes, strict=True)]

    async def recommend_batch(
        self, requests: Sequence[RecommendRequest | RequestError], caller: Caller
    ) -> list[Answer]:
        """An answer or an error for each request, in order."""
        engine = self.versions.live
        answers: dict[int, Answer] = {
            row: error for row, error in enumerate(requests) if isinstance(error, RequestError)
        }
        valid = {row: r for row, r in enumerate(requests) if isinstance(r, RecommendRequest)}
        batch = {row: Pending(r, caller.batch_id(row), r.user_id) for row, r in valid.items()}
        room = MAX_BATCH_HISTORY - sum(len(request.history) for request in valid.values())
        if room < 0:
            raise _too_much_history()
        if by_user := [pending for pending in batch.values() if pending.user_id is not None]:
            await self._read_histories(by_user, room)
        works: dict[int, Work] = {}
        for row, pending in batch.items():
            try:
                works[row] = await self._work(engine, pending, caller, is_bulk=True)
            except RequestError as error:
                answers[row] = error
            await _pause_sometimes(row)
        outcomes = await self.batcher.run([*works.values()], caller)
        for row, outcome in zip(works, outcomes, strict=True):
            answers[row] = self._finish(batch[row], outcome)
            await _pause_sometimes(row)
        return [answers[row] for row in range(len(requests))]

    async def search(self, text: str, limit: int, caller: Caller) -> list[dict[str, Any]]:
        search = partial(self.versions.live.recommender.search, text, limit)
        return await self.batcher.in_thread("search", search, caller)

    async def edit_items(self, edits: ItemEdits) -> None:
        of_bundle = self.versions.live.recommender.catalog.frame.columns
        await item_edits.write_edits(self._store, edits, of_bundle)
        await self.following.settle()

    async def drop_edits(self, item_ids: Collection[str]) -> None:
        await item_edits.drop_edits(self._store, item_ids)
        await self.following.settle()

    async def flush_journal(self) -> None:
        if self._journal:
            await self._journal.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background tasks. Requests are answered only inside this, on its event loop."""
        if not self._is_open:
            self._open()
        following = self.following
        await following.poll()
        if following.follower.store_is_up:
            await self._keep_house()
        await self._report()
        chores = [
            partial(self.versions.follow, following.hand_over),
            self._keep_house,
            self._report,
        ]
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            if self._journal:
                await stack.enter_async_context(self._journal.running())
            tasks = [asyncio.create_task(_repeat(chore)) for chore in chores]
            tasks.append(asyncio.create_task(_repeat(following.poll, following.pause)))
            stack.push_async_callback(asyncio.wait, tasks)
            for task in tasks:
                stack.callback(task.cancel)
            yield

    def _open(self) -> None:
        """Make the parts that can serve only one event loop."""
        settings, self._store = self.settings, open_store(self.settings)
        days = settings.journal_days if settings.journal else None
        self.histories = Histories(
            self._store, settings, days, lambda: self.versions.live.recommender.manifest.reading
        )
        dropped = self.metrics.impressions_dropped.inc
        self._journal = Journal(self._store, days, settings.journal_mb, dropped) if days else None
        self.availability = availability.Availability(self._store, self.versions.set_unavailable)
        rereads = {availability.EDIT: self.availability.reread}
        self.following = Following(self._store, settings, self.versions.live, rereads)
        self._housekeeping = Housekeeping(self._store, settings)
        self.batcher = Batcher(self._deadline, self.metrics)
        self._is_open = True

    async def _close(self) -> None:
        self._is_open = False
        await self._store.close()

    async def _keep_house(self) -> None:
        await self._housekeeping.step(self.following.feed_seconds)

    async def _report(self) -> None:
        self.metrics.store_up.set(self.following.follower.store_is_up)
        self.metrics.store_bytes.set(self._housekeeping.store_bytes)
        self.metrics.feed_lag.set(self.following.follower.lag_seconds)

    async def _read_histories(self, batch: Sequence[Pending], room: float = math.inf) -> None:
        started, user_ids = perf_counter(), [pending.user_id or "" for pending in batch]
        try:
            histories = await self._from_store(self.histories.read, user_ids, room)
        except RequestError:
            raise _too_much_history() from None
        self.metrics.stages["history"].observe(perf_counter() - started)
        for row, pending in enumerate(batch):
            pending.stored = histories[row] if histories else ()
            pending.store_failed = histories is None

    async def _work(
        self, engine: Engine, pending: Pending, caller: Caller, is_bulk: bool = False
    ) -> Work:
        """Look up what `max_shown` leaves out, and make the request ready to queue."""
        request = engine.filled(pending)
        if isinstance(request, Request) and (limit := request.max_shown):
            if not self._journal:
                raise RequestError(NEEDS_JOURNAL)
            if pending.user_id is not None and not pending.store_failed:
                history = [*pending.stored, *request.history]
                arguments = pending.user_id, history, limit.times, limit.days, engine.meanings
                ignored = await self._from_store(self._journal.ignored, *arguments)
                pending.ignored, pending.store_failed = ignored or (), ignored is None
        return engine.work(pending, request, is_bulk, caller.sent_large_body)

    async def _from_store(
        self, read: Callable[..., Awaitable[Result]], *arguments: Any
    ) -> Result | None:
        """None if the store fails, or takes half the deadline. The rest is for going without."""
        if self.following.follower.store_is_up:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(self._deadline / 2):
                    return await read(*arguments)
        return None

    def _finish(self, pending: Pending, outcome: Outcome) -> Answer:
        return outcome if isinstance(outcome, Exception) else self._record(pending, *outcome)

    def _record(self, pending: Pending, job: Job, answer: Recommendation) -> Recommendation:
        """Count and record an answer, and name what it went without."""
        metrics, slot = self.metrics, answer.slot or ""
        metrics.impressions(slot, answer.arm or "").inc()
        metrics.answered_items.inc(len(answer.items))
        catalog = self.versions.live.recommender.catalog
        if new_items := catalog.count_new(item.item_id for item in answer.items):
            metrics.answered_new_items.inc(new_items)
        if self._journal:
            self._journal.record(pending.request_id, pending.user_id, answer, job.plan.slot)
        if pending.store_failed:
            answer.degraded.append("history_store")
            metrics.fallbacks("history_store", slot).inc()
        elif job.fell_back and not job.plan.slot.external:
            metrics.fallbacks("unknown_items" if job.unknown_items else "no_history", slot).inc()
        if not self.availability.is_known:
            answer.degraded.append("availability")
        if job.unknown_items:
            metrics.unknown_items.inc(len(job.unknown_items))
        for mistake in job.mistakes:
            metrics.mistakes(mistake.rule, slot).inc()
        return answer


def _too_much_history() -> RequestError:
    return RequestError(
        f"requests: their histories have over {MAX_BATCH_HISTORY:,} entries, stored ones "
        "included. Send fewer requests."
    )


async def _pause_sometimes(row: int) -> None:
    if (row + 1) % ROWS_BETWEEN_PAUSES == 0:
        await asyncio.sleep(0)


async def _repeat(
    chore: Callable[[], Awaitable[None]], pause: Callable[[], Awaitable[None]] | None = None
) -> None:
    failure = None
    while True:
        await (pause() if pause else asyncio.sleep(POLL_SECONDS))
        # An exiting program's thread pools take no more work. A chore that fails for that reason
        # is no fault, so a failure is reported only if the program is still running a moment later.
        if not threading.main_thread().is_alive():
            return
        if failure:
            logging.write("error", "A background task failed", traceback=failure)
        try:
            await chore()
            failure = None
        except Exception as error:
            failure = logging.trace(error)
