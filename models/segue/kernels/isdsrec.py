"""ISDSRec's served network as one compiled call.

This is a second copy of `scorers/isdsrec/network.py`, with its order and its names, for one history
at a time. A test holds the two together. Events are newest first, so event i sees each j ≥ i.
A linear layer's outputs are padded with zeros, which is why widths are passed along.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from segue.kernels.compiling import Float32s, Int64Matrix, Matrix, compilable, compiled
from segue.kernels.definitions import FIRST, WIDEST_GAP
from segue.kernels.elementary import F, exp, gelu, log, tanh
from segue.kernels.panels import Layers, linear

GAP, GAP_OUTPUT, HEAD, CONTEXT, TO_QUERY, RELEVANCE, RELEVANCE_OUTPUT, GATE, BLOCKS = range(9)
"""The linear layers' numbers. Those of the blocks come last, and the readout's last of all."""
QUERIES, KEYS, VALUES, OUT, UP, DOWN, BLOCK_LAYERS = range(7)
"""Within a block. A LayerNorm's gain and bias are folded into the layers that read it."""
CONTEXT_INPUTS = 3 + 6 + 3
"""The wait's gap, the behaviour, and the question as three flags."""


class TimeFeatures(NamedTuple):
    unit: float
    gap_mean: float
    gap_std: float
    typical_gap: float
    decay: float
    log_mean_gap: bool
    behaviour: Matrix
    """[2, 6]: the means and the standard deviations."""


class Diffusion(NamedTuple):
    betas: Float32s
    modulation: float
    cap: float
    is_matched: bool
    noise: Matrix


class Weights(NamedTuple):
    layers: Layers
    item_gain: Float32s
    types: Matrix
    """Each event type's embedding, plus the bias of the items' LayerNorm."""
    noise_level: Float32s
    head_biases: Matrix
    """[blocks × heads, 1 + max_length]: `by_recency`, and then `by_distance`."""
    heads: int
    recency_weight: float
    fixed_gate: float
    """NaN where the gate is learned."""


@compilable
def _gaps(time: TimeFeatures, pause: float, found: Any, row: int) -> None:
    gap = (math.log1p(pause / time.unit) - time.gap_mean) / time.gap_std if pause >= 0 else 0.0
    found[row, 0], found[row, 1], found[row, 2] = min(gap, WIDEST_GAP), pause >= 0, pause == FIRST


@compilable
def _priors(time: TimeFeatures, pauses: Any) -> tuple[Any, float]:
    """The recency prior of each event j at each event i, and the window's span."""
    length = len(pauses)
    priors, clock = np.empty((length, length), F), np.zeros(length)
    for i in range(1, length):
        gap = pauses[i - 1] / time.unit if pauses[i - 1] >= 0 else time.typical_gap
        clock[i] = clock[i - 1] + gap
    for i in range(length):
        for j in range(length):
            priors[i, j] = exp(log(F(1 + abs(clock[j] - clock[i]))) * F(-time.decay))
    return priors, clock[length - 1]


@compilable
def _behaviour(time: TimeFeatures, priors: Any, span: float, is_timed: bool, found: Any) -> None:
    count, mean, variance = len(priors), 0.0, 0.0
    for j in range(count):
        mean += priors[0, j] / count
    for j in range(count):
        variance += (priors[0, j] - mean) * (priors[0, j] - mean) / count
    mean_gap = span / max(count - 1, 1)
    mean_gap = math.log1p(mean_gap) if time.log_mean_gap else mean_gap
    found[0, 3], found[0, 4], found[0, 5] = math.log1p(count), math.log1p(span), mean_gap
    found[0, 6], found[0, 7], found[0, 8] = is_timed, mean, math.sqrt(variance)
    for at in range(6):
        found[0, 3 + at] = (found[0, 3 + at] - time.behaviour[0, at]) / time.behaviour[1, at]


@compilable
def _retention(diffusion: Diffusion, priors: Any, step: int, found: Any) -> None:
    betas, cap, mean = diffusion.betas, F(diffusion.cap), 0.0
    for j in range(len(priors)):
        factor, kept = F(1 + diffusion.modulation * (1 - priors[0, j])), F(1)
        for t in range(step):
            rate = betas[t] * factor
            kept *= F(1) - (rate if rate < cap else cap)
        found[j], mean = kept, mean + float(kept) / len(priors)
    for j in range(len(priors) if diffusion.is_matched else 0):
        found[j] = mean


@compilable
def _normed(states: Any) -> Any:
    normed, dim = np.empty(states.shape, F), states.shape[1]
    for i in range(len(states)):
        mean = variance = F(0)
        for axis in range(dim):
            mean += states[i, axis]
        mean /= F(dim)
        for axis in range(dim):
            variance += (states[i, axis] - mean) * (states[i, axis] - mean)
        scale = F(1 / math.sqrt(variance / dim + 1e-5))
        for axis in range(dim):
            normed[i, axis] = (states[i, axis] - mean) * scale
    return normed


@compilable
def _gelu(hidden: Any) -> Any:
    for i in range(len(hidden)):
        for axis in range(hidden.shape[1]):
            hidden[i, axis] = gelu(hidden[i, axis])
    return hidden


@compilable
def _add(states: Any, changes: Any) -> None:
    for i in range(len(states)):
        for axis in range(states.shape[1]):
            states[i, axis] += changes[i, axis]


@compilable
def _softmax(logits: Any) -> None:
    """In place."""
    top, total = logits[0], F(0)
    for j in range(len(logits)):
        top = logits[j] if logits[j] > top else top
    for j in range(len(logits)):
        logits[j] = exp(logits[j] - top)
        total += logits[j]
    for j in range(len(logits)):
        logits[j] /= total


@compilable
def _attend(queries: Any, keys: Any, values: Any, priors: Any, biases: Any, dim: int) -> Any:
    """`biases` has a row for each head. The queries are already scaled."""
    attended, size = np.zeros((len(queries), dim), F), dim // len(biases)
    logits = np.empty(len(keys), F)
    for head in range(len(biases)):
        # An index that might be negative would keep the loops from being vectorised.
        start, end = np.uint64(head * size), np.uint64(head * size + size)
        for i in range(len(queries)):
            for j in range(i, len(keys)):
                logit = biases[head, 1 + j - i] + biases[head, 0] * priors[i, j]
                for axis in range(start, end):
                    logit += queries[i, axis] * keys[j, axis]
                logits[j] = logit
            _softmax(logits[i:])
            for j in range(i, len(keys)):
                share = logits[j]
                for axis in range(start, end):
                    attended[i, axis] += share * values[j, axis]
    return attended


@compilable
def _block(layers: Layers, block: int, biases: Any, priors: Any, states: Any, events: Any) -> None:
    """`states`, which are changed in place, attend to `events`."""
    first, normed = BLOCKS + block * BLOCK_LAYERS, _normed(events)
    queries = linear(layers, first + QUERIES, _normed(states))
    keys, values = linear(layers, first + KEYS, normed), linear(layers, first + VALUES, normed)
    attended = _attend(queries, keys, values, priors, biases, states.shape[1])
    _add(states, linear(layers, first + OUT, attended))
    hidden = _gelu(linear(layers, first + UP, _normed(states)))
    _add(states, linear(layers, first + DOWN, hidden))


@compilable
def _long_term(layers: Layers, recovered: Any, priors: Any, weight: float, attention: Any) -> None:
    hidden = linear(layers, RELEVANCE, recovered)
    for j in range(len(hidden)):
        for axis in range(hidden.shape[1]):
            hidden[j, axis] = tanh(hidden[j, axis])
    relevance = linear(layers, RELEVANCE_OUTPUT, hidden)
    for j in range(len(attention)):
        attention[j] = relevance[j, 0] + weight * priors[0, j]
    _softmax(attention)


@compiled
def forward(
    weights: Weights,
    time: TimeFeatures,
    diffusion: Diffusion,
    table: Matrix,
    items: Int64Matrix,
    types: Int64Matrix,
    pauses: Matrix,
    windows: Int64Matrix,
    questions: Int64Matrix,
    waits: Matrix,
    steps: Int64Matrix,
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """From `table` on, it takes what the graph does. It gives users, attention, gate, retention."""
    layers, item_gain, type_vectors, noise_level, biases, heads, recency_weight, fixed = weights
    dim, readout, noise = table.shape[1], len(biases) // heads - 1, diffusion.noise
    users, gates = np.empty((len(items), dim), F), np.empty((len(items), 1), F)
    attention, retention = np.zeros(items.shape, F), np.zeros(items.shape, F)
    for row in range(len(items)):
        length = 1
        while length < items.shape[1] and windows[row, length]:
            length += 1
        priors, span = _priors(time, pauses[row, :length])
        _retention(diffusion, priors, steps[row, 0], retention[row])
        gaps, states = np.empty((length, 3), F), np.empty((length, dim), F)
        for j in range(length):
            _gaps(time, pauses[row, j], gaps, j)
            for axis in range(dim):
                states[j, axis] = table[items[row, j], axis]

        noisy = _normed(states)
        of_gaps = linear(layers, GAP_OUTPUT, _gelu(linear(layers, GAP, gaps)))
        for j in range(length):
            kept, lost = retention[row, j], F(1) - retention[row, j]
            kind = min(types[row, j], len(type_vectors) - 1)
            for axis in range(dim):
                clean = (
                    noisy[j, axis] * item_gain[axis] + of_gaps[j, axis] + type_vectors[kind, axis]
                )
                noisy[j, axis] = math.sqrt(kept) * clean + math.sqrt(lost) * noise[j, axis]
                states[j, axis] = noisy[j, axis] + noise_level[axis] * lost
        for block in range(readout):
            _block(layers, block, biases[block * heads :][:heads], priors, states, states)
        predicted_noise, recovered = linear(layers, HEAD, states), noisy
        for j in range(length):
            kept, lost = math.sqrt(retention[row, j]), math.sqrt(F(1) - retention[row, j])
            for axis in range(dim):
                recovered[j, axis] = (noisy[j, axis] - lost * predicted_noise[j, axis]) / kept

        asked = np.zeros((1, CONTEXT_INPUTS), F)
        _gaps(time, waits[row, 0], asked, 0)
        _behaviour(time, priors, span, pauses[row, 0] >= 0, asked)
        asked[0, 3 + 6 + questions[row, 0]] = 1
        context = _gelu(linear(layers, CONTEXT, asked))
        scale_shift, user = linear(layers, TO_QUERY, context), users[row : row + 1]
        for axis in range(dim):
            scale, shift = scale_shift[0, axis], scale_shift[0, dim + axis]
            user[0, axis] = states[0, axis] * (F(1) + scale) + shift
        _block(layers, readout, biases[readout * heads :], priors, user, states)

        _long_term(layers, recovered, priors, recency_weight, attention[row, :length])
        gate = fixed if fixed == fixed else 1 / (1 + math.exp(-linear(layers, GATE, context)[0, 0]))
        gates[row, 0] = gate
        for axis in range(dim):
            user[0, axis] *= F(1 - gate)
        for j in range(length):
            share = F(gate * attention[row, j])
            for axis in range(dim):
                user[0, axis] += share * recovered[j, axis]
    return users, attention, gates, retention
