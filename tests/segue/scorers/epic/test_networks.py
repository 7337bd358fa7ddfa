import math
from itertools import combinations

import pytest
import torch
from torch.nn import functional as F

from segue.kernels.definitions import MASK
from segue.scorers.epic.network import marginals
from segue.scorers.layers import mask_bias

STATE = torch.tensor([[[MASK, 2, MASK, MASK]]])


def adapter_inputs(sids):
    """One beam with 5 candidates and 2 recent items, each list padded by one."""
    torch.manual_seed(1)
    return {
        "hidden": torch.randn(1, 1, 4, 8),
        "logits": torch.randn(1, 1, 4, 4),
        "state": STATE,
        "summary": torch.randn(1, 6),
        "recent": F.normalize(torch.randn(1, 3, 6), dim=-1),
        "recent_mask": torch.tensor([[True, True, False]]),
        "candidates": F.normalize(torch.randn(1, 5, 6), dim=-1),
        "support": torch.tensor([[[0, 1, 2, 3, 4, 0]]]),
        "support_mask": torch.tensor([[[True] * 5 + [False]]]),
        "support_sids": torch.tensor(sids[None, None, :6]),
        "ambiguity": torch.tensor([[0.4]]),
    }


def test_guidance_equals_the_papers_equations(build, sids):
    adapter, given = build().adapter, adapter_inputs(sids)
    hidden, logits = given["hidden"][0, 0], given["logits"][0, 0]
    recent, items = given["recent"][0, :2], given["candidates"][0]
    query = adapter.query(hidden.mean(0)) + adapter.history_scale.tanh() * given["summary"][0]
    query = query / query.norm()  # Eq. 12
    attention = (recent @ query / 0.25 + adapter.recency_bias[:2]).softmax(0)  # Eq. 13
    energies = []
    for z in items:
        phi = torch.cat([adapter.transition(torch.cat([z * r, (z - r).abs()])) for r in recent])
        energies.append((query @ z + adapter.transition_scale.tanh() * attention @ phi) / 0.1)
    posterior = torch.stack(energies).softmax(0)  # Eq. 14–17
    first, second = posterior.sort(descending=True).values[:2]
    expected = logits.clone()
    for h in (0, 2, 3):
        tokens = logits[h].softmax(0)
        mass = torch.stack([posterior[sids[:5, h] == code].sum() for code in range(4)])  # Eq. 22
        residual = ((mass + 1e-12).log() - (tokens + 1e-12).log()).clamp(-8, 8)  # Eq. 23
        doubt = [torch.special.entr(p).sum() / math.log(len(p)) for p in (posterior, tokens)]
        evidence = torch.cat(
            [hidden[h], torch.tensor([0.4, doubt[0], first - second, 0.75, doubt[1]])]
        )
        gate = 0.25 * adapter.gate_output(F.silu(adapter.gate_hidden(evidence))).tanh()  # Eq. 24
        expected[h] += gate * residual  # Eq. 25

    guidance = adapter(**given)
    torch.testing.assert_close(guidance.log_posterior[0, 0, :5].exp(), posterior)
    torch.testing.assert_close(guidance.logits[0, 0], expected)
    assert not torch.allclose(expected, logits, atol=1e-2)


def test_pairwise_term_is_the_mean_over_pairs_of_positions(build):
    encoder, embeddings, vectors = build().adapter.tuples, torch.randn(1, 4, 8), torch.randn(1, 7)
    codes = embeddings[0] + encoder.positions
    pairs = torch.stack([a * b for a, b in combinations(encoder.pair_input(codes), 2)]).mean(0)
    z = encoder.whole(codes.flatten()) + encoder.pair_scale.tanh() * encoder.pair_output(pairs)
    z += encoder.vectors(vectors[0])
    torch.testing.assert_close(encoder(embeddings, vectors)[0], z / z.norm())


def test_the_gru_reads_oldest_first_and_skips_padding(build):
    adapter, recent = build().adapter, torch.randn(1, 3, 6)
    expected = adapter.gru(recent[:, 0], adapter.gru(recent[:, 1]))
    torch.testing.assert_close(
        adapter.summarise(recent, torch.tensor([[True, True, False]])), expected
    )


def test_marginals_sum_to_one(sids):
    posterior = torch.randn(2, 3, 9).softmax(-1)
    mass = marginals(posterior, torch.tensor(sids[:9]).expand(2, 3, 9, 4), torch.empty(2, 3, 4, 4))
    torch.testing.assert_close(mass.sum(-1), torch.ones(2, 3, 4))


def test_a_fresh_adapter_leaves_the_logits_exactly_as_they_were(build, sids):
    given = adapter_inputs(sids)
    assert torch.equal(build(fresh=True).adapter(**given).logits, given["logits"])


def test_cached_history_states_equal_recomputed_ones(build):
    backbone = build().backbone
    vectors, mask = torch.randn(1, 3, 7), torch.ones(1, 3, dtype=torch.bool)
    memory = backbone.encode(vectors, None, mask)
    hidden, _ = backbone.propose(memory, mask, STATE)

    # The same in one pass over history and slots, in which the history can't see the slots.
    history = backbone.input_norm(backbone.items(vectors) + backbone.positions[:3])
    slots = backbone.input_norm(backbone.codes(STATE[0]) + backbone.slots)
    states = torch.cat([history, slots + backbone.newest(memory[:, 0, -8:]).view(1, 4, 8)], 1)
    sees = torch.ones(7, 7, dtype=torch.bool)
    sees[:3, 3:] = False
    for block in backbone.blocks:
        states, _ = block(states, mask_bias(sees))
    torch.testing.assert_close(backbone.history_norm(states[:, :3]), memory[..., -8:])
    torch.testing.assert_close(backbone.norm(states[:, 3:]), hidden[0])


@pytest.mark.parametrize("form", ["cached", "bidirectional"])
def test_a_beam_sees_neither_other_beams_nor_padding(build, sids, form):
    backbone, vectors, codes = (
        build(form).backbone,
        torch.randn(1, 4, 7),
        torch.tensor(sids[None, :4]),
    )
    mask = torch.tensor([[True, True, False, False]])
    beams = torch.cat([torch.tensor([[[1, MASK, MASK, 0]]]), STATE], 1)
    _, crowded = backbone.propose(backbone.encode(vectors, codes, mask), mask, beams)
    memory = backbone.encode(vectors[:, :2], codes[:, :2], mask[:, :2])
    _, alone = backbone.propose(memory, mask[:, :2], STATE)
    torch.testing.assert_close(crowded[:, 1:], alone, atol=1e-4, rtol=1e-4)
