from collections import Counter

import numpy as np
import pytest
import torch

from segue.data.history import History, Timeline
from segue.kernels.definitions import MASK
from segue.scorers.epic.decoder import Decoder, Graphs, Histories, ItemTables
from segue.scorers.epic.feasible import FeasibleSets
from segue.scorers.epic.graphs import graphs
from segue.scorers.epic.scorer import POSTERIOR, EpicScorer, compiled_summary
from segue.scorers.epic.tuples import encode_tuples
from segue.search.item_table import ItemTable
from segue.search.query import Allowed, Query

VECTORS = np.random.default_rng(2).normal(size=(40, 7)).astype(np.float32)
USER = np.random.default_rng(3).normal(size=(1, 7)).astype(np.float32)
HISTORY = History(np.array([5, 9, 1]), np.full(3, np.nan), np.zeros(3, int))
WINDOWS = Timeline(HISTORY).windows(np.array([0]), np.array([3]), 5)


def query(k=40, excluded=()):
    return Query(HISTORY, k, Allowed(np.array(excluded, int)))


def decoder(network, sids, **replaced):
    calls = Graphs.load(network.trained, graphs(network).get)
    calls = calls._replace(**{"posterior": graphs(network)[POSTERIOR]} | replaced)
    tuples = network.tuples(torch.tensor(sids), torch.tensor(VECTORS[: len(sids)])).numpy()
    tables = ItemTables(ItemTable(VECTORS), ItemTable(tuples))
    return Decoder(network.trained, FeasibleSets(sids, 4), tables, calls)


def scorer(network, decoder, mode, batch):
    def users(asked):
        return USER.repeat(len(asked.queries), axis=0), {}

    return EpicScorer(network.trained, decoder, users, mode, batch)


def enumerate_scores(network, sids, guided):
    """Walk every path, one state at a time, with no beam and no index."""
    items, mask = torch.tensor(WINDOWS.items), torch.tensor(WINDOWS.mask)
    codes, vectors = torch.tensor(sids), torch.tensor(VECTORS)
    z, reads_users = network.tuples(codes, vectors), network.trained.reads_users
    if reads_users:
        memory = [torch.tensor(USER)]
    else:
        memory = [network.backbone.encode(vectors[items], codes[items], mask), mask]
    history = network.adapter.summarise(z[items], mask), z[items], mask
    scores = np.full(len(sids), -np.inf)

    def walk(state, total):
        fits = [
            i
            for i, sid in enumerate(sids)
            if all(c in (MASK, s) for c, s in zip(state, sid, strict=True))
        ]
        open_positions = [h for h in range(4) if state[h] == MASK]
        hidden, log_p = network.propose(*memory, torch.tensor([[state]]))
        finish = tokens = [sum(log_p[0, 0, h, sids[i, h]] for h in open_positions) for i in fits]
        if guided:
            log_posterior, log_p, _, _ = network.guide(
                hidden, log_p, torch.tensor([[state]]), *history, z[None, fits],
                torch.arange(len(fits))[None, None], torch.ones(1, 1, len(fits), dtype=torch.bool),
                codes[None, None, fits], torch.tensor([[np.log(len(fits)) / np.log(40)]]).float(),
                torch.tensor(USER @ VECTORS[fits].T) if reads_users else None,
            )  # fmt: skip
            finish = log_posterior[0, 0].tolist()
        if 4 - len(open_positions) == network.trained.resolve:
            scores[fits] = np.maximum(scores[fits], total + np.array(finish))
        else:
            h = max(open_positions, key=lambda h: log_p[0, 0, h, sids[fits, h]].max())
            for code in set(sids[fits, h].tolist()):
                walk([*state[:h], code, *state[h + 1 :]], total + float(log_p[0, 0, h, code]))
        return np.array(tokens)

    prior = walk([MASK] * 4, 0.0)
    return scores + 0.35 * prior


@pytest.mark.parametrize("form", ["user_vector", "cached", "bidirectional"])
@pytest.mark.parametrize("resolve", [1, 2, 3])
@pytest.mark.parametrize("mode", ["inline", "backbone"])
def test_with_an_unlimited_beam_the_decoder_equals_enumeration(build, sids, form, resolve, mode):
    network = build(form, resolve=resolve, beam=64)
    [ranked] = scorer(network, decoder(network, sids), mode, 4).rank([query()])
    expected = enumerate_scores(network, sids, guided=mode == "inline")
    assert sorted(ranked.items) == list(range(40))
    np.testing.assert_allclose(ranked.scores, expected[ranked.items], atol=2e-3)
    assert (np.diff(ranked.scores) <= 0).all()


def test_post_hoc_walks_the_same_beams_as_backbone_and_inline_does_not(build, sids):
    search = decoder(build(resolve=3, beam=3), sids).search
    scores = {
        mode: [
            (step.states.tolist(), step.scores.tolist())
            for step in search(Histories(WINDOWS.items, WINDOWS.mask), [query()], mode).steps
        ]
        for mode in ("inline", "post_hoc", "backbone")
    }
    assert scores["post_hoc"] == scores["backbone"] != scores["inline"]


@pytest.mark.parametrize(("mode", "guides"), [("inline", 3), ("post_hoc", 1), ("backbone", 0)])
def test_calls_depend_on_the_steps_alone_and_guidance_adds_no_backbone_pass(
    build, sids, mode, guides
):
    network, calls = build(resolve=2, beam=9), Counter()

    def counted(name, graph):
        return lambda *arrays: (calls.update([name]), graph(*arrays))[1]

    counting = {name[5:]: counted(name[5:], graph) for name, graph in graphs(network).items()}
    scorer(network, decoder(network, sids, **counting), mode, 8).rank([query()] * 5)
    once = min(guides, 1)  # The last step needs only the posterior.
    assert calls == Counter(
        encode=1, propose=3, summarise=once, guide=guides - once, posterior=once
    )


def test_the_posterior_keeps_an_item_that_token_evidence_drops(build):
    sids = np.array([[code] * 4 for code in range(4)])
    network = build(fresh=True, resolve=1, beam=1)
    network.adapter.gate_output.bias.fill_(5)
    # Tokens lean to item 0, and the item-level energy is sure of item 3.
    leaning = np.log(np.array([0.4, 0.2, 0.2, 0.2], np.float32))
    right = network.tuples(torch.tensor(sids), torch.tensor(VECTORS[:4]))[3]
    network.adapter.energy = lambda hidden, summary, recent, mask, items, scores: (
        100 * (items @ right)[:, None],
        torch.ones(1, 1, 1),
    )

    def propose(memory, mask, states):
        return np.zeros((*states.shape, 8), np.float32), np.tile(leaning, (*states.shape, 1))

    asked = Query(History(*(column[2:] for column in HISTORY)), 1, Allowed(np.zeros(0, int)))
    planted = decoder(network, sids, propose=propose)
    best = {
        mode: scorer(network, planted, mode, 1).rank([asked])[0].items[0]
        for mode in ("inline", "post_hoc", "backbone")
    }
    assert best == {"inline": 3, "post_hoc": 0, "backbone": 0}


@pytest.mark.parametrize(("completion", "post_hoc"), [("guided_tokens", 1), ("tokens", 0)])
def test_a_planted_posterior_reorders_post_hoc_in_the_published_decoder(
    build, completion, post_hoc
):
    sids = np.array([[0, 0, 0, 0], [0, 0, 0, 1]])
    network = build(fresh=True, resolve=3, beam=1, completion=completion, prior_weight=0)
    network.adapter.gate_output.bias.fill_(5)
    right = network.tuples(torch.tensor(sids), torch.tensor(VECTORS[:2]))[1]
    network.adapter.energy = lambda hidden, summary, recent, mask, items, scores: (
        1_000 * (items @ right)[:, None],
        torch.ones(1, 1, 1),
    )
    # The search is surest of the first three codes, and leans to item 0 on the last.
    leaning = np.log(np.array([[0.7, 0.1, 0.1, 0.1]] * 3 + [[0.4, 0.2, 0.2, 0.2]], np.float32))

    def propose(memory, mask, states):
        return np.zeros((*states.shape, 8), np.float32), np.tile(leaning, (*states.shape[:2], 1, 1))

    asked = Query(History(*(column[2:] for column in HISTORY)), 2, Allowed(np.zeros(0, int)))
    planted = decoder(network, sids, propose=propose)
    best = {
        mode: scorer(network, planted, mode, 1).rank([asked])[0].items[0]
        for mode in ("post_hoc", "backbone")
    }
    assert best == {"post_hoc": post_hoc, "backbone": 0}


@pytest.mark.parametrize("resolve", [1, 3])
def test_exclusions_prune_during_the_search(build, sids, resolve):
    network = build(resolve=resolve, beam=1)
    for item in range(0, 40, 7):
        only = query(excluded=np.delete(np.arange(40), item))
        last = (
            decoder(network, sids)
            .search(Histories(WINDOWS.items, WINDOWS.mask), [only], "inline")
            .steps[-1]
        )
        assert last.members.items.tolist() == [item]
        state = last.states[0, 0]
        assert last.sizes[0, 0] == ((sids == state) | (state == MASK)).all(axis=1).sum()


def test_a_request_that_allows_nothing_does_not_disturb_its_batch(build, sids):
    network = build(resolve=3, beam=4)
    ranker = scorer(network, decoder(network, sids), "inline", 4)
    nothing, something = ranker.rank([query(excluded=range(40)), query()])
    assert len(nothing.items) == 0
    assert something.items.tolist() == ranker.rank([query()])[0].items.tolist()


@pytest.mark.parametrize("form", ["user_vector", "cached", "bidirectional"])
def test_items_that_join_later_are_ranked_as_if_they_had_been_there(build, sids, form):
    network, late = build(form, beam=4), np.arange(30, 40)
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    growing = decoder(network, sids[:30])
    before = scorer(network, growing, "inline", 1).rank([query()])[0]
    growing.tables.tuples.size = 40
    growing.tables.tuples.put(late, encode_tuples(weights, sids[late], VECTORS[late]))
    for part in (late[5:], late[:5]):
        growing.set_sids(part, sids[part])
    [found], [expected] = (
        scorer(network, own, "inline", 1).rank([query()])
        for own in (growing, decoder(network, sids))
    )
    assert found.items.tolist() == expected.items.tolist()
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
    growing.set_sids(late, np.full((10, 4), MASK))
    [after] = scorer(network, growing, "inline", 1).rank([query()])
    assert after.items.tolist() == before.items.tolist()


def test_the_compiled_gru_equals_torchs(build):
    network, rng = build(), np.random.default_rng(0)
    recent, mask = rng.normal(size=(4, 3, 6)).astype("f4"), np.arange(3) < np.arange(4)[:, None]
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    found, expected = compiled_summary(state), graphs(network)["epic/summarise"]
    np.testing.assert_allclose(found(recent, mask), expected(recent, mask), atol=1e-5)
