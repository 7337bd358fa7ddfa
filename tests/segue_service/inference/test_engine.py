import pytest

from segue_service.http.errors import as_failure
from segue_service.inference.engine import Engine
from segue_service.inference.pending import Pending, RecommendRequest
from segue_service.settings import ServeSettings
from segue_service.telemetry.metrics import Metrics


@pytest.fixture(scope="module")
def engine(bundle):
    return Engine(ServeSettings(bundle=bundle), None, Metrics())


def pending(**fields):
    return Pending(RecommendRequest(**fields), "id")


def work(engine, is_bulk=False, is_large=False, **fields):
    request = pending(**fields)
    return engine.work(request, engine.filled(request), is_bulk, is_large)


def statuses(outcomes):
    return [as_failure(o, "id").status if isinstance(o, Exception) else 200 for o in outcomes]


def failing(engine, monkeypatch, error):
    def run(jobs):
        if any(job.query.k == 13 for job in jobs):
            raise error
        return real_run(jobs)

    real_run = engine.recommender.run
    monkeypatch.setattr(engine.recommender, "run", run)


def test_a_request_that_fails_in_resolving_or_inside_a_model_fails_alone(engine, monkeypatch):
    failing(engine, monkeypatch, ZeroDivisionError)
    outcomes = engine.run([pending(k=12), pending(k=13), pending(include=["x"]), pending(k=14)])
    assert statuses(outcomes) == [200, 500, 422, 200]
    assert [len(answer.items) for _, answer in outcomes[::3]] == [12, 14]


def test_running_out_of_memory_fails_that_batch_with_503(engine, monkeypatch):
    failing(engine, monkeypatch, MemoryError)
    assert statuses(engine.run([pending(k=12), pending(k=13)])) == [503, 503]


def test_each_model_has_a_lane_and_so_do_batch_calls_and_large_bodies(engine):
    kinds = [{}, {"model": "epic"}, {"is_bulk": True}, {"is_large": True}]
    lanes = [work(engine, **{"model": "popular"} | kind).lane for kind in kinds]
    assert len(set(lanes)) == 4
    assert (lanes[0].in_thread, lanes[3].in_thread) == (False, True)


def test_heavy_steering_leaves_the_event_loop_however_fast_the_model(engine):
    boost = {"factor": 2, "filter": {f"column {n}": 1 for n in range(32)}}
    for heavy in ({"k": 500, "diversity": 1}, {"boost": [boost] * 2}):
        assert work(engine, model="popular", **heavy).lane.in_thread
    assert not work(engine, model="popular", diversity=1, filter={"brand": "A"}).lane.in_thread


def test_a_models_cost_follows_what_it_is_measured_to_take(engine, items, monkeypatch):
    fields = {"history": items[:3], "model": "popular"}
    monkeypatch.setattr("segue_service.inference.engine.perf_counter", iter(range(999)).__next__)
    for _ in range(60):
        engine.run([work(engine, **fields).item] * 4)
    # The clock moves once for resolving, and once for ranking.
    assert work(engine, **fields).seconds == pytest.approx(2 / 4, rel=0.01)
