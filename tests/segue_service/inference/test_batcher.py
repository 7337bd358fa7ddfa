"""The batcher over real engines, with costs stated and no clock to wait for."""

import asyncio
import concurrent.futures
import itertools
import json
import threading

import pytest

from segue.ranking.recommendation import Recommendation
from segue.ranking.request import Request
from segue_service.errors import Failure
from segue_service.http.errors import as_failure
from segue_service.inference import batcher as batcher_module
from segue_service.inference.batcher import Batcher, LaneFull
from segue_service.inference.engine import Engine
from segue_service.inference.request import Caller
from segue_service.inference.shedding import Shedder
from segue_service.settings import ServeSettings
from segue_service.telemetry.metrics import Metrics

pytestmark = pytest.mark.anyio
SLOW, FAST = "isdsrec", "popular"
LONG = 50
"""A job with this k is said to cost 20 times as much."""


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Rig:
    """Records each run of a model. Time passes only by what each job is said to cost."""

    def __init__(self, engine, item, monkeypatch):
        self.engine, self.item = engine, item
        self.costs = {SLOW: 0.005, FAST: 0.0001}
        self.now, self.runs = 0.0, []
        self.before_run = lambda jobs: None
        self.batcher = Batcher(1, Metrics())
        real_run = engine.recommender.run

        def run(jobs):
            self.before_run(jobs)
            self.runs.append([job.model_key.model for job in jobs])
            self.now += self.cost(jobs)
            return real_run(jobs)

        monkeypatch.setattr(engine.recommender, "run", run)
        monkeypatch.setattr(engine, "costs", lambda job: [self.cost([job])] * 2)
        monkeypatch.setattr(batcher_module, "perf_counter", lambda: self.now)

    def cost(self, jobs):
        return sum(self.costs[j.model_key.model] * (20 if j.query.k == LONG else 1) for j in jobs)

    def ask(self, model, count=1, k=10, **caller):
        job = self.engine.recommender.prepare(Request(history=[self.item], model=model, k=k))
        return asyncio.create_task(
            self.batcher.run(self.engine, [job] * count, Caller("id", **caller))
        )


@pytest.fixture(scope="module")
def engine(bundle):
    return Engine(ServeSettings(bundle=bundle), None)


@pytest.fixture
def rig(engine, items, monkeypatch):
    return Rig(engine, items[0], monkeypatch)


async def statuses(calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    return [outcome.status if isinstance(outcome, Failure) else 200 for outcome in outcomes]


async def test_whatever_is_waiting_runs_together_and_a_lone_request_runs_alone(rig):
    answers = await asyncio.gather(*(rig.ask(FAST, k=k) for k in range(1, 21)))
    await rig.ask(FAST)
    assert [len(run) for run in rig.runs] == [20, 1]
    assert [len(answer.items) for [answer] in answers] == list(range(1, 21))


@pytest.mark.parametrize("together", [2, 5])
async def test_after_a_lone_request_the_next_skips_the_queue_until_others_come_with_it(
    rig, together
):
    await rig.ask(FAST)
    for _ in range(2):
        await asyncio.gather(*(rig.ask(FAST) for _ in range(together)))
    assert [len(run) for run in rig.runs] == [1, 1, together - 1, together]


async def test_a_lane_takes_larger_batches_once_no_other_is_waiting(rig):
    rig.costs[SLOW] = 0.006
    await asyncio.gather(*(rig.ask(SLOW) for _ in range(12)), rig.ask(FAST))
    assert rig.runs == [[SLOW] * 2, [FAST], [SLOW] * 5, [SLOW] * 5]


async def test_a_slow_models_backlog_neither_delays_nor_crowds_out_a_fast_model(rig):
    backlog = [rig.ask(SLOW) for _ in range(200)]
    await rig.ask(FAST)
    assert rig.runs.index([FAST]) == 1
    assert 429 in await statuses(backlog)


async def test_the_queue_is_bounded_by_work_and_not_by_count(rig):
    rig.costs[SLOW] = 0.0125
    assert (await statuses([rig.ask(SLOW) for _ in range(100)])).count(200) in (64, 65, 66)
    assert await statuses([rig.ask(FAST) for _ in range(1_000)]) == [200] * 1_000


async def test_the_cost_of_http_counts_as_work(rig):
    rig.costs[FAST] = 0.003
    flood = [rig.ask(FAST, loop_seconds=0.005) for _ in range(100)]
    assert (await statuses(flood)).count(200) == 62


async def test_a_lane_that_has_just_refused_keeps_a_shorter_queue_for_a_while(rig):
    async def admitted(model):
        return (await statuses([rig.ask(model) for _ in range(100)])).count(200)

    rig.costs = dict.fromkeys((SLOW, FAST), 0.013)
    rig.before_run = lambda jobs: setattr(rig, "now", -rig.cost(jobs))
    assert [await admitted(model) for model in (SLOW, SLOW, FAST)] == [62, 31, 62]
    rig.now = 1
    assert await admitted(SLOW) in (62, 63)


async def test_a_flood_of_long_jobs_shortens_no_other_lane_of_its_model(rig):
    rig.costs[SLOW] = 0.013
    rig.before_run = lambda jobs: setattr(rig, "now", -rig.cost(jobs))
    assert (await statuses([rig.ask(SLOW, k=LONG) for _ in range(10)])).count(200) == 4
    assert (await statuses([rig.ask(SLOW) for _ in range(100)])).count(200) == 63


@pytest.mark.parametrize("k", [10, LONG])
async def test_a_flood_is_refused_unvalidated_and_only_for_requests_of_its_shape(rig, k):
    def body(**fields):
        return json.dumps({"history": "invalid", "model": SLOW, "k": k} | fields).encode()

    shedder = Shedder(rig.batcher, deadline=1)
    flood = [rig.ask(SLOW, k=k) for _ in range(200)]
    await asyncio.sleep(0)
    full = flood[-1].exception()
    assert isinstance(full, LaneFull)
    assert not shedder.refuses(body())
    shedder.learn(body(), full)
    assert shedder.refuses(body(history=[1, 2]))
    odd = [b"{", b"[]", b"1", b'{"requests": {"a": 1}}', b'{"requests": [%s]}' % body()]
    for other in (body(model=FAST), body(k=3), body(max_per={}), *odd):
        assert not shedder.refuses(other)
    await statuses(flood)
    assert not shedder.refuses(body())
    rig.now += 1
    await shedder.forget_past_floods()
    assert not shedder.is_active


async def test_requests_read_in_one_pass_count_against_the_lane_before_they_are_queued(rig):
    rig.costs[SLOW] = 0.013
    shedder, flood = Shedder(rig.batcher, deadline=1), [rig.ask(SLOW) for _ in range(100)]
    await statuses(flood)
    shedder.learn(b"{}", flood[-1].exception())
    rig.now = 0
    for _ in range(2):
        assert [shedder.refuses(b"{}", reserve=True) for _ in range(40)].count(False) == 31
        await asyncio.sleep(0)


async def test_a_busy_event_loop_leaves_a_long_job_half_of_the_time(rig, monkeypatch):
    waits, real_wait = [], concurrent.futures.wait
    release = threading.Event()

    def wait(futures, timeout):
        waits.append(timeout)
        release.set()
        real_wait(futures, timeout)

    monkeypatch.setattr(batcher_module, "thread_time", itertools.count(0, 0.03).__next__)
    monkeypatch.setattr(concurrent.futures, "wait", wait)
    rig.before_run = lambda jobs: release.wait(60)
    await rig.ask(SLOW, k=LONG)
    assert waits[0] == 0.03


async def test_a_request_waits_for_one_turn_of_a_batch_call_at_most(rig):
    bulk = rig.ask(SLOW, 100)
    while len(rig.runs) < 3:
        await asyncio.sleep(0)
    turns = len(rig.runs)
    await rig.ask(FAST)
    assert rig.runs.index([FAST]) <= turns + 1
    await bulk


async def test_a_large_batch_lets_single_requests_through_and_finishes_past_the_deadline(rig):
    bulk, single, second_bulk = rig.ask(SLOW, 256), rig.ask(SLOW), rig.ask(SLOW, 256)
    await single
    assert sum(map(len, rig.runs)) < 10
    assert await statuses([bulk, second_bulk]) == [200, 429]
    assert len(bulk.result()) == 256
    assert rig.now > 1


async def test_a_request_still_queued_at_its_deadline_gets_503_and_never_runs(rig):
    def stall(jobs):
        rig.now += 2

    rig.before_run = stall
    assert await statuses([rig.ask(SLOW), rig.ask(FAST)]) == [200, 503]
    await rig.ask(SLOW)
    assert rig.runs == [[SLOW], [SLOW]]


async def test_work_for_a_caller_who_has_left_is_dropped(rig):
    gone = rig.ask(FAST, has_left=lambda: True)
    leaving = rig.ask(SLOW, 100, has_left=lambda: bool(rig.runs))
    assert await statuses([gone, leaving]) == [499, 499]
    assert rig.runs == [[SLOW, SLOW]]


async def test_while_a_long_job_runs_others_are_answered_or_expire(rig):
    release = threading.Event()
    rig.costs[SLOW] = 0.1
    rig.before_run = lambda jobs: jobs[0].model_key.model == SLOW and release.wait(60)
    running, queued = rig.ask(SLOW), rig.ask(SLOW)
    await rig.ask(FAST)
    rig.now += 2
    assert await statuses([queued]) == [503]
    assert not running.done()
    release.set()
    assert await statuses([running]) == [200]


async def test_a_request_that_fails_inside_a_model_fails_alone(rig):
    def fail_on_13(jobs):
        if any(job.query.k == 13 for job in jobs):
            raise ZeroDivisionError

    rig.before_run = fail_on_13
    answers = await asyncio.gather(*(rig.ask(FAST, k=k) for k in (12, 13, 14)))
    assert [type(a) for [a] in answers] == [Recommendation, ZeroDivisionError, Recommendation]
    assert as_failure(answers[1][0], "id").status == 500


async def test_running_out_of_memory_fails_that_batch_with_503_and_no_other(rig):
    def run_out(jobs):
        rig.before_run = lambda jobs: None
        raise MemoryError

    rig.before_run = run_out
    answers = await asyncio.gather(rig.ask(FAST), rig.ask(FAST))
    assert [as_failure(answer, "id").status for [answer] in answers] == [503, 503]
    assert isinstance((await rig.ask(FAST))[0], Recommendation)


def test_a_models_cost_follows_what_it_is_measured_to_take(bundle, items, monkeypatch):
    engine = Engine(ServeSettings(bundle=bundle), None)
    job = engine.recommender.prepare(Request(history=items[:3]))
    monkeypatch.setattr("segue_service.inference.engine.perf_counter", iter(range(999)).__next__)
    for _ in range(60):
        engine.run([job] * 4)
    assert engine.costs(job)[0] == pytest.approx(1 / 4, rel=0.01)
