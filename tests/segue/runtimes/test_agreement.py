"""Every runtime gives the answers of ONNX Runtime on the CPU."""

from pathlib import Path

import numpy as np
import pytest

from feeds import Feed
from segue import Recommender
from segue.bundle.opening import Bundle, Version
from segue.live.edits import ItemEdits, Kind
from segue.ranking.loading import open_runtime
from segue.runtimes import ivf, onnx_gpu
from segue.runtimes.devices import Device
from segue.runtimes.onnx_gpu import OnnxGpuRuntime
from segue.scorers.batch import QueryBatch
from segue.scorers.epic.decoder import Decoder
from segue.scorers.epic.feasible import Members
from segue.scorers.epic.top_candidates import TopCandidates
from segue.search import device_index
from segue.search.ivf_index import IvfIndex
from segue.search.query import Allowed, Query
from segue.search.selection import Restrictions

TIE = 1e-5
LARGE_FORMAT_1 = Path(__file__).parents[2] / "fixtures/bundles/format-1-cells"


@pytest.fixture(scope="module")
def other(version, runtime):
    return Recommender(version, runtime)


def alike(ours, theirs):
    scores = [item.score for item in theirs.items]
    assert scores
    return [item.score for item in ours.items] == pytest.approx(scores, abs=1e-3) and all(
        one.item_id == two.item_id or np.isclose(scores, two.score, atol=1e-3).sum() > 1
        for one, two in zip(ours.items[:-1], theirs.items[:-1], strict=True)
    )


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    assert not [pair for pair in zip(found, expected, strict=True) if not alike(*pair)]


def closest_cut(recommender, history, mode):
    """The least gap between the last item or beam that EPIC's search kept and the first it cut.

    Where those two tie, rounding picks one, and the posterior over the others changes with it.
    """
    config, gaps = recommender.manifest.models["epic"].config["decoder"], [np.inf]
    best, top, expand = Members.best, TopCandidates.top, Decoder._expand

    def note(scores, kept):
        gaps.extend(-np.diff(np.sort(scores[np.isfinite(scores)])[::-1][kept - 1 : kept + 1]))

    def best_noted(members, most):
        for beam in np.unique(members.beams):
            note(members.scores[members.beams == beam], most)
        return best(members, most)

    def top_noted(candidates, log_p, k, allowed):
        note(top(candidates, log_p, k + 1, allowed).scores, config["support"])
        return top(candidates, log_p, k, allowed)

    def expand_noted(decoder, step, log_p, depth):
        for scores, beam in zip(step.scores[0], log_p[0], strict=True):
            note(scores + beam.max(axis=1), 1)  # The choice of a position.
        chosen = log_p[0, np.arange(log_p.shape[1]), log_p[0].max(axis=2).argmax(axis=1)]
        note((step.scores[0, :, None] + chosen).ravel(), config["beam"])
        return expand(decoder, step, log_p, depth)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Members, "best", best_noted)
        patch.setattr(TopCandidates, "top", top_noted)
        patch.setattr(Decoder, "_expand", expand_noted)
        recommender.recommend(history, model="epic", mode=mode)
    return min(gaps)


def some_histories(recommender, lengths):
    rng = np.random.default_rng(0)
    return [rng.choice(recommender.catalog.ids, length).tolist() for length in lengths]


@pytest.mark.parametrize("lengths", [[1], [90], [1, 2, 3, 4, 5, 11, 12, 13, 17, 60], [3] * 20])
def test_every_choice_ranks_alike_but_for_ties(recommender, other, lengths):
    histories = some_histories(recommender, lengths)
    for model, mode in recommender.registry.model_keys:
        answers = (
            one.recommend_batch(histories, model=model, mode=mode) for one in (other, recommender)
        )
        for history, found, expected in zip(histories, *answers, strict=True):
            assert alike(found, expected) or (
                model == "epic" and closest_cut(recommender, history, mode) < TIE
            )


def test_a_tie_in_epics_search_is_too_rare_to_excuse_a_fault(recommender):
    gaps = [
        closest_cut(recommender, own, "inline") for own in some_histories(recommender, [3] * 20)
    ]
    assert np.isfinite(gaps).all()
    assert np.mean(np.array(gaps) < TIE) <= 0.25


def test_rules_hold_alike(recommender, other):
    ids = recommender.catalog.ids
    for model, mode in recommender.registry.model_keys:
        fields = {"model": model, "mode": mode, "candidates": ids[:9], "exclude": ids[2:4]}
        found = other.recommend([ids[20]], **fields)
        assert {item.item_id for item in found.items} == {*ids[:2], *ids[4:9]}
        assert_same([found], [recommender.recommend([ids[20]], **fields)])


def test_what_is_not_allowed_reaches_top_k_as_a_finite_score(runtime, monkeypatch):
    monkeypatch.setattr(Version, "table", lambda version, name: np.eye(3, dtype="f4"))
    index = runtime.index("made-up")
    allowed = Restrictions.of([Allowed(np.array([1]), np.array([True, True, False]))])
    [scores], [items] = index._graph(
        np.ones((1, 3), "f4"), *index._search_inputs(np.array([3]), allowed)
    )
    assert (items[0], scores[0]) == (0, 1)
    assert scores[1:] == pytest.approx([device_index.FLOOR] * 2)


@pytest.mark.parametrize("chunk", [8, 10, 50])
@pytest.mark.parametrize("scores_at_once", [100, 10_000])
def test_search_equals_a_sort_of_the_allowed_items(runtime, monkeypatch, scores_at_once, chunk):
    monkeypatch.setattr(onnx_gpu, "CHUNK", chunk)
    monkeypatch.setattr(onnx_gpu, "MOST_AT_ONCE", chunk)
    monkeypatch.setattr(device_index, "SCORES_AT_ONCE", scores_at_once)
    rng = np.random.default_rng(0)
    table, vectors = rng.normal(size=(2, 50, 8)).astype(np.float32)
    masks = [None, None, np.zeros(50, bool), *(rng.random((3, 50)) < 0.4)]
    queries = [
        Query(
            None,
            int(rng.choice([1, 7, 500])),
            Allowed(rng.integers(50, size=rng.choice([0, 0, 30])), masks[rng.integers(6)]),
        )
        for _ in vectors
    ]
    monkeypatch.setattr(Version, "table", lambda version, name: table)
    batch = QueryBatch(queries, 50)
    found = (
        runtime.index(f"made-up-{scores_at_once}")
        .top(vectors, batch.counts, batch.allowed)
        .ranked()
    )
    for vector, query, ranked in zip(vectors, queries, found, strict=True):
        allowed = query.allowed.as_mask(50)
        best = [item for item in np.argsort(-table @ vector) if allowed[item]][: query.k]
        assert ranked.items.tolist() == best
        assert ranked.scores == pytest.approx(table[best] @ vector, abs=1e-4)


def test_excluding_a_new_item_leaves_out_none_of_the_table(runtime, monkeypatch):
    monkeypatch.setattr(Version, "table", lambda version, name: np.eye(3, dtype="f4"))
    allowed = Restrictions.of([Allowed(np.array([7, 0]))])
    found = runtime.index("made-up").top(np.array([[3, 1, 2]], "f4"), np.array([3]), allowed)
    assert found.items.tolist() == [2, 1]


def test_the_network_and_a_search_by_chunks_are_one_graph(version, recommender, monkeypatch):
    monkeypatch.setattr(onnx_gpu, "CHUNK", 32)
    monkeypatch.setattr(onnx_gpu, "MOST_AT_ONCE", 32)
    ours = Recommender(version, OnnxGpuRuntime(version, Device.parse("cpu")))
    histories = some_histories(recommender, [1, 4, 9])
    assert_same(
        *(own.recommend_batch(histories, 40, model="isdsrec") for own in (ours, recommender))
    )


def test_live_events_and_new_items_change_answers_alike(version, runtime):
    answers = []
    for own in (Recommender(version, runtime), Recommender(version, open_runtime(version))):
        ids, feed = own.catalog.ids[:], Feed(own.live)
        feed.crowd("launch", 60, own.live.clock + 60, before=ids[0])
        own.live.edit(ItemEdits({"item_id": Kind.TEXT}, {"item_id": {"put": "put"}}))
        vectors = own.registry.put_items.vectors
        user = np.mean(vectors.own[:2], axis=0, keepdims=True)
        vectors.put(own.catalog.lookup(["put"]), 3 * user)
        own.catalog.has_vector[own.catalog.lookup(["put"])] = True
        own.set_unavailable([ids[5]])
        histories = [ids[:1], ids[:2], [ids[3], "launch"], ["put", ids[4]]]
        answers.append(
            [
                answer
                for model in ("isdsrec", "blend", "trending")
                for answer in own.recommend_batch(histories, model=model)
            ]
        )
    assert_same(*answers)
    assert "launch" in [item.item_id for item in answers[0][4].items]


def test_a_batch_goes_from_item_indices_to_its_top_k_in_one_call(version, monkeypatch):
    other = Recommender(version, OnnxGpuRuntime(version, Device.parse("cpu")))
    scorer, calls = other.registry.of_bundle["isdsrec:one_pass"], []
    graph = scorer._on_device._graph
    monkeypatch.setattr(scorer, "_graph", None)
    monkeypatch.setattr(scorer.vectors, "_index", None)
    monkeypatch.setattr(scorer._on_device, "_graph", lambda *a: calls.append(a) or graph(*a))
    ids = other.catalog.ids
    histories = [ids[:length] for length in (1, 1, 1, 1, 1, 1, 1, 30, 30)]
    answers = other.recommend_batch(
        histories, model="isdsrec", mode="one_pass", candidates=ids[40:]
    )
    assert [len(answer.items) for answer in answers] == [10] * 9
    [inputs] = calls
    assert all(part.dtype != np.float32 or part.ndim < 3 for part in inputs)  # No item vectors.


def test_past_a_size_a_device_searches_the_inverted_file(monkeypatch):
    version = Bundle(LARGE_FORMAT_1).open()

    def opened():
        return OnnxGpuRuntime(version, Device.parse("cpu"))

    assert isinstance(opened().index("isdsrec/items"), device_index.DeviceIndex)
    monkeypatch.setattr(ivf, "MOST_SCANNED", 999)
    runtime = opened()
    assert isinstance(runtime.index("isdsrec/items"), IvfIndex)
    assert runtime.searching("isdsrec/one_pass", "isdsrec/items") is None
    ours, usual = Recommender(version, runtime), Recommender(version, open_runtime(version))
    histories = [ours.catalog.ids[at : at + 3] for at in range(5)]
    assert_same(*(each.recommend_batch(histories, model="isdsrec") for each in (ours, usual)))
