"""One worker's parts, and the steps from a request to its items."""

import asyncio
import math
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
from segue_service.errors import Failure
from segue_service.inference.batcher import Batcher, Work
from segue_service.inference.chores import repeat
from segue_service.inference.engine import Outcome
from segue_service.inference.engines import Engines, Followings
from segue_service.inference.following import Following
from segue_service.inference.pages import page_work
from segue_service.inference.pending import (
    Caller,
    Pending,
    RecommendPageRequest,
    RecommendRequest,
    SimilarItemsRequest,
)
from segue_service.inference.reload import Versions
from segue_service.inference.slot_checks import NEEDS_JOURNAL
from segue_service.inference.slot_editor import SlotEditor
from segue_service.inference.tally import Tally
from segue_service.journal.recording import Journal
from segue_service.journal.so_far import ResultsSoFar
from segue_service.settings import ServeSettings
from segue_service.stores import availability, item_edits, open_store, slots
from segue_service.stores.activity import Activity
from segue_service.stores.client import check_store
from segue_service.stores.histories import Histories
from segue_service.stores.housekeeping import Housekeeping
from segue_service.stores.store import StoreError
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

    @property
    def following(self) -> Following:
        """The live version's."""
        return self._followings.of[self.versions.engines.live]

    async def recommend(
        self, request: RecommendRequest | SimilarItemsRequest, caller: Caller
    ) -> Recommendation:
        pending = Pending(request, caller.request_id, request.user_id)
        if pending.user_id is not None:
            await self._read_histories([pending])
        work = await self._work(self.versions.engines, pending, caller)
        [outcome] = await self.batcher.run([work], caller)
        answer = self._finish(pending, outcome, caller)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def recommend_page(
        self, page: RecommendPageRequest, caller: Caller
    ) -> list[Recommendation]:
        requests = enumerate(page.requests())
        rows = [Pending(request, caller.batch_id(n), page.user_id) for n, request in requests]
        if page.user_id is not None:
            await self._read_histories(rows[:1])
        for row in rows:
            row.stored, row.store_failed = rows[0].stored, rows[0].store_failed
        engines, works = self.versions.engines, list[Work]()
        for number, row in enumerate(rows):
            with naming_row(number):
                works.append(await self._work(engines, row, caller))
        [outcomes] = await self.batcher.run([page_work(engines, page, works)], caller)
        if isinstance(outcomes, Exception):
            raise outcomes
        answered = zip(rows, outcomes, strict=True)
        return [self._record(row, job, answer, caller) for row, (job, answer) in answered]

    async def recommend_batch(
        self, requests: Sequence[RecommendRequest | RequestError], caller: Caller
    ) -> list[Answer]:
        """An answer or an error for each request, in order."""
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
        engines, works = self.versions.engines, dict[int, Work]()
        for row, pending in batch.items():
            try:
                works[row] = await self._work(engines, pending, caller, is_bulk=True)
            except RequestError as error:
                answers[row] = error
            await _pause_sometimes(row)
        outcomes = await self.batcher.run([*works.values()], caller)
        for row, outcome in zip(works, outcomes, strict=True):
            answers[row] = self._finish(batch[row], outcome, caller)
            await _pause_sometimes(row)
        return [answers[row] for row in range(len(requests))]

    async def try_slot(
        self,
        name: str,
        slot: slots.Written | None,
        arm: str | None,
        pending: Pending,
        caller: Caller,
    ) -> tuple[Recommendation, list[str]]:
        """The list that a slot would give, and its mistakes. Nothing is recorded."""
        answer = await self.slots.trial(name, slot, arm)
        if pending.user_id is not None:
            await self._read_histories([pending])
        return await self.batcher.in_thread("trial", partial(answer, pending), caller)

    async def search(self, text: str, limit: int, caller: Caller) -> list[dict[str, Any]]:
        search = partial(self.versions.live.recommender.search, text, limit)
        return await self.batcher.in_thread("search", search, caller)

    async def edit_items(self, edits: ItemEdits) -> None:
        of_bundle = self.versions.live.recommender.catalog.frame.columns
        await item_edits.write_edits(self._store, edits, of_bundle)
        await self.settle()

    async def drop_edits(self, item_ids: Collection[str]) -> None:
        await item_edits.drop_edits(self._store, item_ids)
        await self.settle()

    async def settle(self) -> None:
        """Wait for this worker to take up what it has just stored."""
        await self._followings.settle()

    async def share_activity(self, at_once: bool = False) -> None:
        """Exchange counts with the other workers, if that is due."""
        self.tally.flush()
        if not self.following.follower.store_is_up:
            self.tally.take()  # Dropped, as they would grow for as long as the store is down.
        elif at_once or self.activity.is_due:
            live, lag = self.versions.live, self.following.follower.lag_seconds
            named = self.versions.in_force.versions
            with suppress(StoreError):  # The follower reports a store that is down.
                await self.activity.share(self.tally.take(), live.version, lag, named)
            catalog = live.recommender.catalog
            offered = len(catalog) + len(catalog.offered_new)
            self.metrics.catalog_shown.set(min(self.activity.distinct_items / offered, 1))

    async def flush_journal(self) -> None:
        if self._journal:
            await self._journal.flush()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background tasks. Requests are answered only inside this, on its event loop."""
        if not self._is_open:
            self._open()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._close)
            await self._followings.start(self.versions.live)
            if self.following.follower.store_is_up:
                await self._keep_house()
            await self.versions.follow_arms()
            await self._report()
            if self._journal:
                await stack.enter_async_context(self._journal.running())
            chores = self._follow_versions, self._keep_house, self._report, self.share_activity
            tasks = [asyncio.create_task(repeat(chore)) for chore in chores]
            stack.push_async_callback(asyncio.wait, tasks)
            for task in tasks:
                stack.callback(task.cancel)
            yield

    def _open(self) -> None:
        """Make the parts that can serve only one event loop."""
        settings, versions = self.settings, self.versions
        store = self._store = open_store(settings)
        days = settings.journal_days if settings.journal else None
        self.histories = Histories(
            store, settings, days, lambda: versions.live.recommender.manifest.reading
        )
        dropped = self.metrics.impressions_dropped.inc
        self._journal = Journal(store, days, settings.journal_mb, dropped) if days else None
        self.results = ResultsSoFar(store, settings)
        self.availability = availability.Availability(store, versions.set_unavailable)
        self._stored_slots = slots.StoredSlots(store, versions.set_stored_slots)
        self.slots = SlotEditor(versions, self._stored_slots, self.settle)
        rereads = {
            availability.EDIT: self.availability.reread,
            slots.EDIT: self._stored_slots.reread,
        }
        self._followings = Followings(
            lambda engine: Following(store, settings, engine, rereads), versions.live
        )
        versions.open(self._followings)
        self._housekeeping = Housekeeping(store, settings)
        self.tally = Tally(self.metrics, lambda: versions.live.recommender.catalog)
        self.activity = Activity(store)
        self.batcher = Batcher(self._deadline, self.metrics)
        self._is_open = True

    async def _close(self) -> None:
        self._is_open = False
        await self._followings.close()
        await self.results.close()
        await self._store.close()

    async def _follow_versions(self) -> None:
        await self.versions.follow(self._stored_slots.is_known)

    async def _keep_house(self) -> None:
        await self._housekeeping.step(self.following.feed_seconds)

    async def _report(self) -> None:
        self.metrics.store_up.set(self.following.follower.store_is_up)
        self.metrics.store_bytes.set(self._housekeeping.store_bytes)
        edited_texts = self.versions.live.recommender.registry.edited_texts
        self.metrics.items_awaiting_vectors.set(edited_texts.waiting)
        followings = self._followings.of.values()
        self.metrics.feed_lag.set(max(own.follower.lag_seconds for own in followings))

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
        self, engines: Engines, pending: Pending, caller: Caller, is_bulk: bool = False
    ) -> Work:
        """Look up what `max_shown` leaves out, and make the request ready to queue."""
        try:
            engine = engines.of(pending.request.slot, pending.user_id)
            request = engine.filled(pending)
        except RequestError:
            if (
                self._stored_slots.is_known
                or pending.request.slot in self.versions.file_slots.definitions
            ):
                raise
            message = "The slot may be in the store, which is unavailable. Try again."
            raise Failure(503, message, "store_unavailable") from None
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

    def _finish(self, pending: Pending, outcome: Outcome, caller: Caller) -> Answer:
        if isinstance(outcome, Exception):
            return outcome
        return self._record(pending, *outcome, caller)

    def _record(
        self, pending: Pending, job: Job, answer: Recommendation, caller: Caller
    ) -> Recommendation:
        """Count and record an answer, and name what it went without."""
        if not caller.is_preview:
            self.tally.count(job, answer, pending.store_failed)
            if self._journal:
                self._journal.record(pending.request_id, pending.user_id, answer, job.plan.slot)
        if pending.store_failed:
            answer.degraded.append("history_store")
        if not self.availability.is_known:
            answer.degraded.append("availability")
        if answer.slot and not self._stored_slots.is_known:
            answer.degraded.append("slots")
        return answer


def _too_much_history() -> RequestError:
    return RequestError(
        f"requests: their histories have over {MAX_BATCH_HISTORY:,} entries, stored ones "
        "included. Send fewer requests."
    )


async def _pause_sometimes(row: int) -> None:
    if (row + 1) % ROWS_BETWEEN_PAUSES == 0:
        await asyncio.sleep(0)
