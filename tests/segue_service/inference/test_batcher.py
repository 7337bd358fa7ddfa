"""The batcher, on a clock that moves only by what each piece of work is said to cost."""

import asyncio
import threading

import pytest

from segue_service.errors import Failure
from segue_service.inference import batcher as batcher_module
from segue_service.inference.batcher import REFUSAL_SHARE, Batcher, LaneKey, Work
from segue_service.inference.pending import Caller
from segue_service.telemetry.metrics import Metrics

pytestmark = pytest.mark.anyio
SLOW, FAST = 1 / 128, 1 / 8_192
"""The seconds that a piece of work takes. It is also the work's item, and the name of its lane."""


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Rig:
    def __init__(self):
        self.now, self.runs, self.slowdown = 0.0, [], 1
        self.before_run = lambda: None
        self.metrics = Metrics()
        self.batcher = Batcher(deadline=1, metrics=self.metrics)

    def run(self, items):
        self.before_run()
        self.runs.append(items)
        self.now += self.slowdown * sum(items)
        return [-item for item in items]

    def ask(self, seconds, count=1, caller=None, in_thread=False, full_batch=2):
        lane = LaneKey(self.run, (seconds, count > 1), in_thread, full_batch)
        work = Work(lane, seconds, seconds)
        return asyncio.create_task(self.batcher.run([work] * count, caller or Caller("id")))


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(batcher_module, "perf_counter", lambda: rig.now)
    return rig


async def statuses(calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    return [outcome.status if isinstance(outcome, Failure) else 200 for outcome in outcomes]


async def test_a_lone_request_runs_without_a_pass_of_the_loop(rig):
    for _ in range(3):
        lone = rig.ask(FAST)
        await asyncio.sleep(0)
        assert lone.result() == [-FAST]


async def test_slow_requests_that_come_one_in_each_pass_of_the_loop_still_form_batches(rig):
    callers = []
    for _ in range(80):
        callers.append(rig.ask(SLOW / 2, full_batch=16))
        await asyncio.sleep(0)
    await asyncio.gather(*callers)
    assert len(rig.runs) < 20


async def test_requests_that_come_together_run_together_until_they_come_alone_again(rig):
    for together in (5, 5, 40, 1, 3):
        await asyncio.gather(*(rig.ask(FAST) for _ in range(together)))
        await asyncio.sleep(0.001)
    assert [len(run) for run in rig.runs] == [1, 4, 5, 17, 17, 6, 1, 1, 2]


async def test_a_turn_fits_a_full_batch_unless_that_would_hold_up_the_loop(rig):
    await rig.ask(FAST, 150, full_batch=64)
    await rig.ask(SLOW, 8, full_batch=64)
    assert [len(run) for run in rig.runs] == [64, 64, 22, 4, 4]


async def test_a_fast_lane_gets_about_as_much_time_as_a_slow_one(rig):
    slow, fast = rig.ask(SLOW, 64), rig.ask(FAST, 64 * 64)
    await asyncio.wait([slow, fast], return_when=asyncio.FIRST_COMPLETED)
    assert rig.now > 0.8  # Either needs half a second.
    await asyncio.gather(slow, fast)


async def test_a_slow_models_backlog_neither_delays_nor_crowds_out_a_fast_model(rig):
    backlog = [rig.ask(SLOW) for _ in range(200)]
    await rig.ask(FAST)
    assert rig.runs[:2] == [[SLOW], [FAST]]
    assert 429 in await statuses(backlog)


async def test_a_lane_holds_half_a_deadline_of_work_whatever_the_count(rig):
    assert await statuses([rig.ask(FAST) for _ in range(1_000)]) == [200] * 1_000
    assert await statuses([rig.ask(SLOW) for _ in range(100)]) == [200] * 65 + [429] * 35


async def test_batches_grow_under_overload_and_are_small_again_after_it(rig):
    assert 429 in await statuses([rig.ask(FAST) for _ in range(4_200)])
    assert len(rig.runs[1]) == 205
    rig.now, rig.runs = rig.now + 2, []
    await rig.ask(FAST, 34)
    assert [len(run) for run in rig.runs] == [17, 17]


async def test_a_lane_that_moves_slowly_holds_less(rig):
    rig.slowdown, callers = 4, []
    for _ in range(60):
        callers += [rig.ask(SLOW) for _ in range(12)]
        turns = len(rig.runs)
        while len(rig.runs) == turns:
            await asyncio.sleep(0)
    assert rig.metrics.queue_depth.collect()[0].samples[0].value in range(12, 18)
    assert set((await statuses(callers))[-100:]) == {200, 429}


async def test_turns_grow_with_the_time_that_the_loop_spends_on_other_work(rig):
    bulk = rig.ask(SLOW, 100)
    for elsewhere in (0, 0.04, 1):
        turns = len(rig.runs)
        rig.now += elsewhere
        while len(rig.runs) == turns:
            await asyncio.sleep(0)
    await bulk
    assert [len(run) for run in rig.runs[:4]] == [2, 3, 4, 2]


async def test_refusals_are_spaced_so_that_they_cannot_take_the_models_time(rig, monkeypatch):
    waits, sleep = [], asyncio.sleep

    async def record(seconds):
        waits.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    for _ in range(20):  # Turns from which it learns that each call costs 0.1 ms.
        pair = [rig.ask(FAST, 2), rig.ask(FAST, 2)]
        await sleep(0)
        rig.now += 0.0002
        await asyncio.gather(*pair)
    refused = (await statuses([rig.ask(SLOW) for _ in range(1_066)])).count(429)
    assert refused * 0.0001 / max(waits) == pytest.approx(REFUSAL_SHARE, rel=0.01)


async def test_a_large_batch_lets_single_requests_through_and_finishes_past_the_deadline(rig):
    bulk, single, second_bulk = rig.ask(SLOW, 256), rig.ask(SLOW), rig.ask(SLOW, 256)
    await single
    assert sum(map(len, rig.runs)) < 10
    assert await statuses([bulk, second_bulk]) == [200, 429]
    assert bulk.result() == [-SLOW] * 256
    assert rig.now > 1


async def test_a_request_still_queued_at_its_deadline_gets_503_and_never_runs(rig):
    rig.slowdown = 200
    assert await statuses([rig.ask(SLOW) for _ in range(7)]) == [200] * 3 + [503] * 4
    assert sum(map(len, rig.runs)) == 3


async def test_work_for_a_caller_who_has_left_is_dropped(rig):
    has_left = asyncio.Event()
    caller, rig.before_run = Caller("id", has_left.wait), has_left.set
    assert await statuses([rig.ask(SLOW, 100, caller)]) == [499]
    assert rig.runs == [[SLOW, SLOW]]


async def test_only_a_call_that_may_take_long_is_watched_and_only_until_its_answer(rig):
    watching = []

    async def leaving():
        watching.append(asyncio.current_task())
        await asyncio.Future()

    await asyncio.gather(*(rig.ask(FAST, caller=Caller("id", leaving)) for _ in range(5)))
    assert not watching
    await rig.ask(SLOW, 10, Caller("id", leaving))
    await asyncio.sleep(0)
    assert [task.cancelled() for task in watching] == [True]


async def test_while_work_runs_in_the_thread_others_are_answered(rig):
    release = threading.Event()
    long = asyncio.create_task(rig.batcher.in_thread("x", lambda: release.wait(60), Caller("id")))
    assert await rig.ask(FAST) == [-FAST]
    assert not long.done()
    release.set()
    assert await long is True


async def test_an_error_reaches_its_own_caller_and_the_lane_goes_on(rig):
    calls = [rig.batcher.in_thread("x", lambda n=n: 6 // n, Caller("id")) for n in (2, 0, 3)]
    first, failed, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, type(failed), last) == (3, ZeroDivisionError, 2)
