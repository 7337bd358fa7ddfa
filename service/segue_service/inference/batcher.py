"""The one queue between callers and slow work, and the one place where overload is handled.

Work waits in lanes. Each lane runs whatever it holds as a batch, and never waits for more. Lanes
take short turns, so a slow model's backlog can't starve a fast model. A turn runs on the event
loop, because handing it to a thread would cost more than it does. Only long work goes to a thread.

Overload has one rule: work starts within the deadline, or not at all. A call is refused when it
arrives if its lane is already too long for that, and otherwise when the deadline has passed.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from segue_service.errors import caller_left, deadline_exceeded, overloaded
from segue_service.inference.pending import Caller
from segue_service.telemetry.metrics import Metrics

Result = TypeVar("Result")

TURN_SECONDS = 0.01
"""How much work a lane takes in one turn."""
LONE_TURN_SECONDS = 0.025
"""For single requests when no other lane waits, as larger batches cost less for each request."""
LONGEST_TURN_SECONDS = 0.04
MAX_BATCH = 256
PASSES_BEFORE_TURN = 8
"""Passes of the event loop, to send replies and read requests. uvloop accepts only one connection
in each, so with fewer, a crowd of new callers would be answered one by one."""
FULL_AT = 0.5
"""The share of the deadline that new work may be expected to wait. The rest allows for error."""
REFUSAL_SHARE = 0.12
"""The most of a worker's time that refusals may take. More are held back, which slows callers."""
MOST_HTTP_SECONDS = 0.001
"""A longer time for one call was a pause of the process, or other work."""
SMOOTHING = 0.3
"""The weight of the newest turn in a moving average."""


class LaneKey(NamedTuple):
    run: Callable[[list[Any]], Sequence[Any]]
    """Gives a result for each item of a batch."""
    name: Hashable
    in_thread: bool


class Work(NamedTuple):
    lane: LaneKey
    item: Any
    seconds: float
    """What it is expected to take."""


@dataclass(slots=True)
class _Call:
    """The work of one HTTP call. Once any of it has started, the deadline no longer applies."""

    caller: Caller
    size: int
    done: asyncio.Future[None]
    queued_at: float
    has_started: bool = False
    results: dict[int, Any] = field(default_factory=dict)


class _Entry(NamedTuple):
    call: _Call
    row: int
    work: Work


@dataclass(slots=True)
class _Lane:
    entries: deque[_Entry] = field(default_factory=deque)
    seconds: float = 0
    slowdown: float = 1
    """The time that passes for each second of its work, as HTTP and other lanes take some too."""
    task: asyncio.Task[None] | None = None


class Batcher:
    def __init__(self, deadline: float, metrics: Metrics) -> None:
        self._deadline, self._metrics = deadline, metrics
        self._lanes: dict[LaneKey, _Lane] = {}
        """Only those that have work."""
        self._thread = ThreadPoolExecutor(1, "batcher")
        self._is_quiet = True
        """Whether requests have been coming one at a time."""
        self._next_refusal_at = self._turn_ended_at = 0.0
        self._arrivals = 0
        """The calls that have come since the last turn."""
        self._http_seconds = 0.0
        """What a call costs between turns, which is all that a refused one costs."""

    async def run(self, works: Sequence[Work], caller: Caller) -> Sequence[Any]:
        """The result of each piece of work. Raises `Failure` if the call is refused."""
        loop = asyncio.get_running_loop()
        if self._is_quiet and len(works) == 1 and not works[0].lane.in_thread:
            # A lone request skips the queue. Any that come in the next pass form a batch.
            self._is_quiet = False
            loop.call_soon(loop.call_soon, self._check_quiet)
            self._metrics.stages["queue"].observe(0)
            return works[0].lane.run([works[0].item])
        self._arrivals += 1
        if any(self._is_full(work.lane) for work in works):
            await self._wait_to_refuse()
            raise overloaded()
        call = _Call(caller, len(works), loop.create_future(), perf_counter())
        for row, work in enumerate(works):
            lane = self._lanes.get(work.lane) or self._open(work.lane)
            lane.entries.append(_Entry(call, row, work))
            lane.seconds += work.seconds
        if works:
            await call.done
        return [call.results[row] for row in range(call.size)]

    async def in_thread(self, name: str, function: Callable[[], Result], caller: Caller) -> Result:
        """Run one slow function off the event loop, in the lane of this name."""
        work = Work(LaneKey(_call_each, name, in_thread=True), function, TURN_SECONDS)
        results: Sequence[Result | Exception] = await self.run([work], caller)
        if isinstance(result := results[0], Exception):
            raise result
        return result

    def _is_full(self, key: LaneKey) -> bool:
        """An empty lane takes any call, however large, so an idle server completes any batch."""
        lane = self._lanes.get(key)
        return lane is not None and lane.seconds * lane.slowdown > FULL_AT * self._deadline

    async def _wait_to_refuse(self) -> None:
        now = perf_counter()
        spacing = self._http_seconds / REFUSAL_SHARE
        self._next_refusal_at = max(now, self._next_refusal_at + spacing)
        await asyncio.sleep(self._next_refusal_at - now)

    def _open(self, key: LaneKey) -> _Lane:
        if not self._lanes:
            self._turn_ended_at = perf_counter()
        lane = self._lanes[key] = _Lane()
        lane.task = asyncio.create_task(self._drain(key, lane))
        return lane

    async def _drain(self, key: LaneKey, lane: _Lane) -> None:
        taken = 0
        while lane.entries:
            started = perf_counter()
            for _ in range(PASSES_BEFORE_TURN):
                await asyncio.sleep(0)
            if batch := self._take(lane, may_expire=taken > 0):
                await self._run_batch(key, batch)
                self._turn_ended_at, taken = perf_counter(), taken + len(batch)
                slowdown = (perf_counter() - started) / sum(entry.work.seconds for entry in batch)
                lane.slowdown += SMOOTHING * (slowdown - lane.slowdown)
        del self._lanes[key]
        self._is_quiet = taken <= 1 and not self._lanes

    def _start_turn(self, lane: _Lane) -> float:
        """Learn from the time since the last turn, and give the seconds of work for this one."""
        between = perf_counter() - self._turn_ended_at
        if self._arrivals:
            each, self._arrivals = min(between / self._arrivals, MOST_HTTP_SECONDS), 0
            self._http_seconds += SMOOTHING * (each - self._http_seconds)
        is_alone = len(self._lanes) == 1 and lane.entries[0].call.size == 1
        least = LONE_TURN_SECONDS if is_alone else TURN_SECONDS
        # A turn outlasts the HTTP work before it, or a flood would leave the models no time.
        return min(max(least, 2 * between), LONGEST_TURN_SECONDS)

    def _take(self, lane: _Lane, may_expire: bool) -> list[_Entry]:
        """A turn's worth of the work that is still wanted."""
        now, room = perf_counter(), self._start_turn(lane)
        batch: list[_Entry] = []
        while lane.entries and room > 0 and len(batch) < MAX_BATCH:
            call, _, work = entry = lane.entries.popleft()
            lane.seconds -= work.seconds
            if call.done.done():
                continue
            if call.caller.has_left:
                call.done.set_exception(caller_left())
            elif may_expire and not call.has_started and now - call.queued_at > self._deadline:
                call.done.set_exception(deadline_exceeded())
            else:
                if not call.has_started:
                    call.has_started = True
                    self._metrics.stages["queue"].observe(now - call.queued_at)
                batch.append(entry)
                room -= work.seconds
        self._metrics.queue_depth.set(sum(len(each.entries) for each in self._lanes.values()))
        return batch

    async def _run_batch(self, key: LaneKey, batch: list[_Entry]) -> None:
        items = [entry.work.item for entry in batch]
        try:
            if key.in_thread:
                results = await asyncio.wrap_future(self._thread.submit(key.run, items))
            else:
                results = key.run(items)
        except Exception as error:
            for call, _, _ in batch:
                if not call.done.done():
                    call.done.set_exception(error)
            return
        for (call, row, _), result in zip(batch, results, strict=True):
            call.results[row] = result
            if len(call.results) == call.size and not call.done.done():
                call.done.set_result(None)

    def _check_quiet(self) -> None:
        self._is_quiet = not self._lanes


def _call_each(functions: list[Callable[[], object]]) -> list[object]:
    """Each function's result, or its error, as they may be different callers'."""
    results = []
    for function in functions:
        try:
            results.append(function())
        except Exception as error:
            results.append(error)
    return results
