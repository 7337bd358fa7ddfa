"""The one queue between requests and models. It runs what is waiting, and never waits for more.

Jobs queue in a lane for each model and mode, and lanes take turns of a few milliseconds, so a
slow model's backlog can't starve a fast model. A turn runs on the event loop, because handing it
to a thread would cost more than it does. Only a job too long for that goes to a thread.
"""

import asyncio
import concurrent.futures
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter, thread_time
from typing import NamedTuple

from segue.ranking.model_choice import ModelKey
from segue.ranking.resolve import Job
from segue_service.errors import Failure, caller_left, deadline_exceeded, overloaded
from segue_service.inference.engine import Answer, Engine
from segue_service.inference.request import Caller, HasLeft
from segue_service.telemetry.metrics import Metrics

TURN_SECONDS = 0.008
LONE_TURN_SECONDS = 0.025
"""For single requests when no other lane waits, as larger batches cost less for each request."""
LONGEST_TURN_SECONDS = 0.04
"""A longer turn lets more of a flood pile up, and every reply then waits behind that."""
LONG_JOB_SECONDS = 0.02
MAX_BATCH = 256
FULL_AT = 0.8
"""The share of the deadline that a new request may be expected to wait."""
FLOOD_SECONDS = 0.5
"""A lane counts as flooded for this long after it refused a single request."""
FLOODED_SHARE = 0.5
"""The share of the time that a flooded lane counts on. The rest goes on refusals."""
HTTP_FACTOR = 2
"""A request's whole cost outside its model, as a multiple of its parsing and preparing."""
MOST_HTTP_SECONDS = 0.01
"""A longer time was a pause of the process, and says nothing about the request."""


class LaneKey(NamedTuple):
    model_key: ModelKey
    bulk: bool = False
    """Batch calls have lanes of their own, so that single requests don't queue behind them."""
    long: bool = False
    """So do the jobs that run in the thread."""


class LaneFull(Failure):
    """A 429 that says which lane had no room, and for how many seconds of work."""

    def __init__(self, lane: LaneKey, cost: float) -> None:
        super().__init__(429, str(overloaded()))
        self.lane, self.cost = lane, cost


@dataclass(slots=True)
class _Call:
    """The jobs of one HTTP call."""

    engine: Engine
    has_left: HasLeft
    size: int
    done: asyncio.Future[None]
    queued: float
    started: bool = False
    answers: dict[int, Answer] = field(default_factory=dict)


class _Entry(NamedTuple):
    call: _Call
    row: int
    job: Job
    work: float
    """The seconds that it is expected to take, with its HTTP, which can outweigh a fast model."""


@dataclass(slots=True)
class _Lane:
    entries: deque[_Entry] = field(default_factory=deque)
    work: float = 0.0
    last_turn: int = 0
    flooded_until: float = 0.0


class Batcher:
    def __init__(self, deadline: float, metrics: Metrics) -> None:
        self._deadline = deadline
        self._metrics = metrics
        self._lanes: dict[LaneKey, _Lane] = {}
        self._waiting: dict[LaneKey, _Lane] = {}
        """The lanes that have entries."""
        self._unstarted: deque[_Call] = deque()
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "batcher")
        self._long_run: asyncio.Task[None] | None = None
        self._is_scheduled = False
        self._is_quiet = False
        """Whether the last request came alone, and none has had to wait for it."""
        self._turns = self._depth = 0
        self._turn_ended = 0.0

    async def run(self, engine: Engine, jobs: Sequence[Job], caller: Caller) -> Sequence[Answer]:
        """Each job's answer or error. Raises `Failure` if the call is refused or expires."""
        loop = asyncio.get_running_loop()
        if self._can_skip_queue(engine, jobs) and not caller.has_left():
            # Whatever arrived together with this job does queue, for the turn scheduled here.
            self._is_scheduled = True
            loop.call_soon(self._turn, True)
            self._metrics.stages["queue"].observe(0)
            return self._run_model(engine, jobs)
        call = _Call(engine, caller.has_left, len(jobs), loop.create_future(), perf_counter())
        entries = []
        overhead = min(HTTP_FACTOR * caller.loop_seconds, MOST_HTTP_SECONDS) / len(jobs)
        for row, job in enumerate(jobs):
            cost, idle_cost = engine.costs(job)
            # Load inflates `cost` for jobs in the thread, which would keep them there for good.
            key = LaneKey(job.model_key, call.size > 1, idle_cost > LONG_JOB_SECONDS)
            if key in self._waiting and not self.has_room(key):
                raise LaneFull(key, cost + overhead)
            entries.append((key, _Entry(call, row, job, cost + overhead)))
        if not self._waiting:
            self._turn_ended = call.queued
        for key, entry in entries:
            lane = self._waiting[key] = self._lanes.get(key) or self._lanes.setdefault(key, _Lane())
            lane.entries.append(entry)
            lane.work += entry.work
        self._depth += call.size
        self._unstarted.append(call)
        if not self._is_scheduled:
            self._is_scheduled = True
            loop.call_soon(self._turn)
        await call.done
        return [call.answers[row] for row in range(call.size)]

    def has_room(self, key: LaneKey, arriving: float = 0) -> bool:
        """Whether a request would start in time, behind `arriving` seconds of work not yet queued.

        An empty lane takes any call, however large, so an idle server completes any batch.
        """
        if (lane := self._lanes.get(key)) is None or not (lane.entries or arriving):
            return True
        now, work = perf_counter(), lane.work + arriving
        # Lanes take equal turns, so while this one empties each other gets as long, at most.
        others = (other for other in self._waiting.values() if other is not lane)
        expected = work + sum(min(work, other.work) for other in others)
        if now < lane.flooded_until:
            expected /= FLOODED_SHARE
        # If the estimates are too low, that shows in how long the oldest has waited.
        if lane.entries and not (oldest := lane.entries[0].call).started:
            expected = max(expected, now - oldest.queued)
        if expected <= FULL_AT * self._deadline:
            return True
        if not key.bulk:
            lane.flooded_until = now + FLOOD_SECONDS
        return False

    def is_flooded(self, key: LaneKey) -> bool:
        return key in self._lanes and perf_counter() < self._lanes[key].flooded_until

    def _can_skip_queue(self, engine: Engine, jobs: Sequence[Job]) -> bool:
        """When no batch is likely to form, queueing only costs two passes of the event loop."""
        is_alone = self._is_quiet and not self._is_scheduled and len(jobs) == 1
        return is_alone and engine.costs(jobs[0])[1] <= LONG_JOB_SECONDS

    def _turn(self, follows_skip: bool = False) -> None:
        """Run the lane that has gone longest without a turn."""
        self._is_scheduled = False
        if not self._waiting:
            return
        ready = [key for key in self._waiting if not (key.long and self._long_run)]
        if ready:
            key = min(ready, key=lambda key: self._lanes[key].last_turn)
            if batch := self._take(key):
                if key.long:
                    self._long_run = asyncio.create_task(self._run_long(batch))
                else:
                    self._deliver(batch, self._run_model(*_work_of(batch)))
            self._is_quiet = len(batch) == 1 and not (self._waiting or follows_skip)
            self._schedule_after_io()
        self._expire()
        self._metrics.queue_depth.set(self._depth)
        self._turn_ended = perf_counter()

    def _schedule_after_io(self) -> None:
        """Leave the loop one pass to send this turn's replies, and to queue what has arrived."""
        if self._waiting and not self._is_scheduled:
            self._is_scheduled = True
            loop = asyncio.get_running_loop()
            loop.call_soon(lambda: loop.call_soon(self._turn))

    def _take(self, key: LaneKey) -> list[_Entry]:
        """A turn's worth of a lane's jobs, all for one version."""
        lane, now = self._lanes[key], perf_counter()
        self._turns = lane.last_turn = self._turns + 1
        if len(self._waiting) > 1 or key.bulk:
            least = TURN_SECONDS
        else:
            least = LONGEST_TURN_SECONDS if now < lane.flooded_until else LONE_TURN_SECONDS
        # A turn is as long as the loop spent on other work, or a flood would leave models no time.
        elsewhere = 0 if key.bulk else now - self._turn_ended
        seconds = min(max(least, elsewhere), LONGEST_TURN_SECONDS)
        engine = lane.entries[0].call.engine
        batch: list[_Entry] = []
        while lane.entries and seconds > 0 and len(batch) < MAX_BATCH:
            if (call := lane.entries[0].call).engine is not engine:
                break
            entry = lane.entries.popleft()
            lane.work -= entry.work
            self._depth -= 1
            if not call.done.done() and call.has_left():
                call.done.set_exception(caller_left())
            if call.done.done():
                continue
            if not call.started:
                call.started = True
                self._metrics.stages["queue"].observe(now - call.queued)
            batch.append(entry)
            seconds -= entry.work
        if not lane.entries:
            lane.work = 0
            del self._waiting[key]
        return batch

    async def _run_long(self, batch: list[_Entry]) -> None:
        running = self._thread.submit(self._run_model, *_work_of(batch))
        finished = asyncio.wrap_future(running)
        while not finished.done():
            before = thread_time()
            await asyncio.wait([finished], timeout=TURN_SECONDS)
            # The thread's turn. A busy loop would otherwise starve it of the GIL, so the loop
            # stands still for as long as it has just worked.
            concurrent.futures.wait([running], min(thread_time() - before, LONGEST_TURN_SECONDS))
            self._expire()
        self._long_run = None
        self._deliver(batch, finished.result())
        self._schedule_after_io()

    def _run_model(self, engine: Engine, jobs: Sequence[Job]) -> Sequence[Answer]:
        started = perf_counter()
        answers = engine.run(jobs)
        self._metrics.stages["model"].observe(perf_counter() - started)
        self._metrics.batch_size.observe(len(jobs))
        return answers

    def _deliver(self, batch: list[_Entry], answers: Sequence[Answer]) -> None:
        for (call, row, _, _), answer in zip(batch, answers, strict=True):
            call.answers[row] = answer
            if len(call.answers) == call.size and not call.done.done():
                call.done.set_result(None)

    def _expire(self) -> None:
        overdue = perf_counter() - self._deadline
        while self._unstarted:
            call = self._unstarted[0]
            if not (call.started or call.done.done()):
                if call.queued > overdue:
                    return
                call.done.set_exception(deadline_exceeded())
            self._unstarted.popleft()


def _work_of(batch: list[_Entry]) -> tuple[Engine, list[Job]]:
    return batch[0].call.engine, [entry.job for entry in batch]
