"""The one queue between callers and slow work, and the one place where overload is handled.

Work waits in lanes. Each lane runs whatever it holds as a batch, and never waits for more. Lanes
take short turns, so a slow model's backlog can't starve a fast model. A turn runs on the event
loop, because handing it to a thread would cost more than it does. Only long work goes to a thread.

Overload has one rule: work starts within the deadline, or not at all. A call is refused when it
arrives if its lane is already too long for that, and otherwise when the deadline has passed.
"""

import asyncio
import math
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

SHORTEST_TURN_SECONDS = 0.002
LONGEST_TURN_SECONDS = 0.025
MAX_BATCH = 256
PASS_SECONDS = 0.001
"""Before a turn the event loop makes one pass for each so much of its work, to send replies, read
requests and run other lanes. uvloop accepts one connection in each pass."""
FLOOD_SECONDS, FLOOD_PASS_SECONDS = 1, 0.004
"""Once refusals are held back this long, passes are fewer, as new connections only add to them."""
WATCH_SECONDS = 0.05
"""Only a call that may take this long is worth a task to see whether its caller is still there."""
THREAD_SECONDS = 0.01
"""What `in_thread` expects a function to take."""
FULL_AT = 0.5
"""The share of the deadline that new work may be expected to wait. The rest allows for error."""
REFUSAL_SHARE = 0.08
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
    full_batch: int = 1
    """A turn is long enough for a batch of this size, past which a request gets little cheaper."""


class Work(NamedTuple):
    lane: LaneKey
    item: Any
    seconds: float
    """What it is expected to take."""


@dataclass(slots=True)
class _Call:
    """The work of one HTTP call. Once any of it has started, the deadline no longer applies."""

    results: list[Any]
    unfinished: int
    done: asyncio.Future[None]
    queued_at: float
    has_started: bool = False
    leaving: asyncio.Future[object] | None = None
    """Done once the caller has left."""


_Entry = tuple[_Call, int, Work]
"""A call, and one piece of its work with its place in the results."""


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
        self._next_refusal_at, self._turn_ended_at = -math.inf, 0.0
        self._arrivals = 0
        """The calls that have come since the last turn."""
        self._http_seconds = 0.0
        """What a call costs between turns, which is all that a refused one costs."""

    async def run(self, works: Sequence[Work], caller: Caller) -> Sequence[Any]:
        """The result of each piece of work. Raises `Failure` if the call is refused."""
        loop = asyncio.get_running_loop()
        if self._is_quiet and len(works) == 1 and not works[0].lane.in_thread:
            # A lone request skips the queue. Any others of this pass of the loop form a batch, and
            # after a slow one so do those of the next, since new callers come one in each pass.
            self._is_quiet = False
            if works[0].seconds < PASS_SECONDS:
                loop.call_soon(self._check_quiet)
            else:
                loop.call_soon(loop.call_soon, self._check_quiet)
            self._metrics.stages["queue"].observe(0)
            return works[0].lane.run([works[0].item])
        self._arrivals += 1
        for work in works:
            # An empty lane takes any call, however large, so an idle server completes any batch.
            lane = self._lanes.get(work.lane)
            if lane and lane.seconds * lane.slowdown > FULL_AT * self._deadline:
                await self._wait_to_refuse()
                raise overloaded()
        if not works:
            return []
        call = _Call([None] * len(works), len(works), loop.create_future(), perf_counter())
        is_slow = False
        for row, work in enumerate(works):
            lane = self._lanes.get(work.lane) or self._open(work.lane)
            lane.entries.append((call, row, work))
            lane.seconds += work.seconds
            is_slow |= lane.seconds * lane.slowdown > WATCH_SECONDS
        if is_slow and caller.leaving:
            call.leaving = asyncio.ensure_future(caller.leaving())
        try:
            await call.done
        finally:
            if call.leaving:
                call.leaving.cancel()
        return call.results

    async def in_thread(self, name: str, function: Callable[[], Result], caller: Caller) -> Result:
        """Run one slow function off the event loop, in the lane of this name."""
        work = Work(LaneKey(_call_each, name, in_thread=True), function, THREAD_SECONDS)
        results: Sequence[Result | Exception] = await self.run([work], caller)
        if isinstance(result := results[0], Exception):
            raise result
        return result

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
            turn, passes = self._plan_turn(key, lane, started)
            for _ in range(passes):
                await asyncio.sleep(0)
            # A turn grows with the work before it, or other routes could leave the models no time.
            turn = min(max(turn, self._since_last_turn() / 2), LONGEST_TURN_SECONDS)
            if batch := self._take(lane, turn, may_expire=taken > 0):
                await self._run_batch(key, batch)
                self._turn_ended_at, taken = perf_counter(), taken + len(batch)
                if lane.entries:  # A turn that was not full says little of a long queue's pace.
                    done = sum([work.seconds for _, _, work in batch])
                    lane.slowdown += SMOOTHING * ((perf_counter() - started) / done - lane.slowdown)
        del self._lanes[key]
        self._is_quiet = taken <= 1 and not self._lanes

    def _plan_turn(self, key: LaneKey, lane: _Lane, now: float) -> tuple[float, int]:
        """The seconds of work for a lane's next turn, and the passes of the loop before it."""
        _, _, first = lane.entries[0]
        turn = min(max(SHORTEST_TURN_SECONDS, key.full_batch * first.seconds), LONGEST_TURN_SECONDS)
        held_back = self._next_refusal_at - now
        if held_back > -self._deadline:  # Under overload the queue sets the tail, so batches grow.
            turn = LONGEST_TURN_SECONDS
        each = FLOOD_PASS_SECONDS if held_back > FLOOD_SECONDS else PASS_SECONDS
        return turn, 1 + int(min(turn, lane.seconds) / each)

    def _since_last_turn(self) -> float:
        """The seconds since any lane's, which also tell what a call costs outside its turn."""
        between = perf_counter() - self._turn_ended_at
        if self._arrivals:
            each, self._arrivals = min(between / self._arrivals, MOST_HTTP_SECONDS), 0
            self._http_seconds += SMOOTHING * (each - self._http_seconds)
        return between

    def _take(self, lane: _Lane, room: float, may_expire: bool) -> list[_Entry]:
        """About `room` seconds of the work that is still wanted."""
        now = perf_counter()
        batch: list[_Entry] = []
        while lane.entries and room > 0 and len(batch) < MAX_BATCH:
            call, _, work = entry = lane.entries.popleft()
            lane.seconds -= work.seconds
            if call.done.done():
                continue
            if call.leaving and call.leaving.done():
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
        items = [work.item for _, _, work in batch]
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
            call.unfinished -= 1
            if not call.unfinished and not call.done.done():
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
