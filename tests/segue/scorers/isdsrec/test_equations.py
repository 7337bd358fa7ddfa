"""The network against a slow version that follows the paper one event at a time."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from segue.data.history import History, Timeline
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec
from segue.scorers.isdsrec.graphs import graphs
from segue.scorers.isdsrec.network import diffuse, recover
from segue.scorers.isdsrec.published.inputs import Schedule, features
from segue.scorers.isdsrec.published.network import PublishedIsdsrec

DAY = 86_400
CONFIG = IsdsrecConfig(
    form="bidirectional", dim=8, heads=2, feed_forward=12, max_length=4, positions="oldest",
    log_mean_gap=False, inference_noise=True, noise_modulation=4, beta_end=0.02,
)  # fmt: skip
SCALES = TimeScales(
    timed=True, unit=DAY, gap_mean=1.1, gap_std=1.7, recency_std=2.2,
    behaviour_mean=(1, 2, 3, 0, 0.5, 0.2), behaviour_std=(2, 3, 40, 1, 0.3, 0.1),
)  # fmt: skip
DAYS = [[3], [0, 0, 0], [0, 2, 2.5, 90], [0, 40, 41, 41, 200, 201.25]]
STEP = 90
TRAINED = TrainedIsdsrec(
    settings=CONFIG, scales=SCALES, trained_items=6, event_types=0, semantic_dim=5, step=STEP
)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = PublishedIsdsrec(TRAINED).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(std=0.4)
    return network


def inputs_for(histories_in_days):
    histories = [
        History(np.arange(len(days)), 1.7e9 + np.array(days) * DAY, np.zeros(len(days), int))
        for days in histories_in_days
    ]
    timeline, starts, ends = Timeline.join(histories)
    windows = timeline.windows(starts, ends, CONFIG.max_length)
    return windows, features(windows, CONFIG, SCALES)


def affine(layer, x):
    return layer.weight @ x + (0 if layer.bias is None else layer.bias)


def norm(layer, x):
    return (x - x.mean()) / (x.var(unbiased=False) + 1e-5).sqrt() * layer.weight + layer.bias


def item(encoder, index, text):
    meaning = norm(encoder.norm, affine(encoder.project, text))  # Eq. 4
    identity = encoder.ids.weight[index]
    gate = affine(encoder.gate, torch.cat([identity, meaning])).sigmoid()  # Eq. 5
    return gate * identity + (1 - gate) * meaning  # Eq. 6


def retention(prior, step):
    kept = 1.0
    for t in range(1, step + 1):
        beta = 1e-4 + (t - 1) / 99 * (2e-2 - 1e-4)  # Eq. 16
        kept *= 1 - min(beta * (1 + CONFIG.noise_modulation * (1 - prior)), 0.05)  # Eq. 17–19
    return kept


def transformer(denoiser, states):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", norm_first=True).eval()
    for block in denoiser.blocks:
        layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = (
            block.qkv.weight,
            block.qkv.bias,
        )
        layer.self_attn.out_proj, layer.norm1 = block.out, block.attention_norm
        layer.norm2, layer.linear1, _, layer.linear2 = block.feed_forward
        states = layer(states)
    return states


def user(network, vectors, days, step):
    kept = list(range(len(days)))[-CONFIG.max_length :]
    inputs, denoiser, preference = network.inputs, network.denoiser, network.preference
    states, priors = [], []
    for k, j in enumerate(kept):
        gap = inputs.no_gap.weight[1]  # Eq. 10
        if j > 0:
            scaled = (math.log(1 + days[j] - days[j - 1]) - 1.1) / 1.7  # Eq. 7–8
            gap = affine(inputs.gap[2], F.gelu(affine(inputs.gap[0], torch.tensor([scaled]))))
        states.append(norm(inputs.norm, vectors[j] + gap + inputs.positions.weight[k]))  # Eq. 13
        priors.append(math.exp(-0.8 * math.log(1 + days[-1] - days[j]) / 2.2))  # Eq. 12, 14–15
    if step:
        alphas = [retention(prior, step) for prior in priors]
        noise = network.noise[: len(kept)].flip(0)
        noisy = [
            a**0.5 * x + (1 - a) ** 0.5 * e for a, x, e in zip(alphas, states, noise, strict=True)
        ]
        conditioned = [
            x + denoiser.steps.weight[step] + affine(denoiser.recency, torch.tensor([prior]))
            for x, prior in zip(noisy, priors, strict=True)
        ]  # Eq. 23
        outputs = transformer(denoiser, torch.stack(conditioned))  # Eq. 24
        states = [
            (x - (1 - a) ** 0.5 * affine(denoiser.head, o)) / a**0.5  # Eq. 25–26
            for a, x, o in zip(alphas, noisy, outputs, strict=True)
        ]
    logits = [
        affine(preference.relevance, affine(preference.hidden, x).tanh())
        + preference.recency_weight * r
        for x, r in zip(states, priors, strict=True)
    ]  # Eq. 28
    long_term = torch.cat(logits).softmax(0) @ torch.stack(states)  # Eq. 29
    gaps = np.diff([days[j] for j in kept])
    behaviour = [math.log(1 + len(kept)), math.log(1 + gaps.sum()), gaps.mean() if len(gaps) else 0]
    behaviour += [len(gaps) > 0, np.mean(priors), np.std(priors)]  # Eq. 31–32
    behaviour = (np.array(behaviour) - SCALES.behaviour_mean) / SCALES.behaviour_std
    hidden = F.gelu(affine(preference.behaviour, torch.tensor(behaviour).float()))  # Eq. 33
    gate = affine(preference.gate, hidden).sigmoid()  # Eq. 34
    return gate * long_term + (1 - gate) * states[-1]  # Eq. 30 and 35


@pytest.mark.parametrize(("mode", "step"), [("clean", 0), ("one_pass", STEP)])
def test_user_vectors_equal_the_papers_equations(network, mode, step):
    text = torch.randn(6, 5)
    table = network.items(torch.arange(6), text)
    plain = torch.stack([item(network.items, index, text[index]) for index in range(6)])
    torch.testing.assert_close(table, plain)

    windows, inputs = inputs_for(DAYS)
    steps = np.full(len(DAYS), step)
    diffusion = (Schedule(TRAINED).retention(inputs.prior, steps), steps) if step else ()
    users, _, _ = graphs(network)[f"isdsrec/{mode}"](
        table.numpy()[windows.items], *inputs, *diffusion
    )
    with torch.no_grad():
        expected = torch.stack([user(network, plain, days, step) for days in DAYS])
    np.testing.assert_allclose(users, expected, rtol=1e-3, atol=1e-3)


def test_each_example_has_its_own_step():
    prior, steps = np.array([[1, 0.3], [1, 0.1], [1, 0.5]], np.float32), np.array([0, 7, 100])
    expected = [[retention(r, step) for r in row] for row, step in zip(prior, steps, strict=True)]
    np.testing.assert_allclose(Schedule(TRAINED).retention(prior, steps), expected, rtol=1e-4)


def test_older_events_keep_less_signal():
    _, inputs = inputs_for([[0, 30, 59, 60]])
    [newest_first] = Schedule(TRAINED).retention(inputs.prior, np.array([40]))
    assert (np.diff(newest_first) < 0).tolist() == [True] * 3


def test_true_noise_recovers_the_clean_states():
    clean, noise, kept = torch.randn(2, 3, 8), torch.randn(2, 3, 8), torch.rand(2, 3, 1) / 2 + 0.3
    torch.testing.assert_close(recover(diffuse(clean, noise, kept), noise, kept), clean)


def test_times_a_minute_apart_stay_apart():
    _, inputs = inputs_for([[0, 0], [0, 1 / 1440], [0, 2 / 1440]])
    assert inputs.gaps[0, 0] < inputs.gaps[1, 0] < inputs.gaps[2, 0]
    assert 1 == inputs.prior[0, 1] > inputs.prior[1, 1] > inputs.prior[2, 1]


def test_without_times_order_stands_in_for_recency():
    _, inputs = inputs_for([[np.nan] * 3])
    assert (np.diff(inputs.prior[0]) < 0).tolist() == [True] * 2
    assert all(np.isfinite(feature).all() for feature in inputs)
