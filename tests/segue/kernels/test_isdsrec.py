"""The compiled copy of ISDSRec gives what `network.py` gives, whatever the settings."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from segue.kernels.definitions import FIRST, UNKNOWN
from segue.scorers.isdsrec.compiled import compiled_graph
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec
from segue.scorers.isdsrec.graphs import graphs
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.isdsrec.scorer import GRAPH

ITEMS, ROWS = 30, 6
SETTINGS = {
    "dim": st.sampled_from([12, 36, 72]),
    "layers": st.integers(1, 3),
    "heads": st.sampled_from([1, 3, 4]),
    "feed_forward": st.sampled_from([1, 30, 130]),
    "max_length": st.sampled_from([1, 5, 23]),
    "log_mean_gap": st.booleans(),
    "steps": st.sampled_from([2, 100]),
    "beta_end": st.sampled_from([8e-3, 0.03]),
    "recency_decay": st.sampled_from([0, 0.8]),
    "noise_modulation": st.sampled_from([0, 3]),
    "matched_noise": st.booleans(),
    "inference_noise": st.booleans(),
    "fixed_gate": st.sampled_from([None, None, 0, 0.3]),
}
TRAINING_ONLY = {"form", "dropout", "input_dropout", "positions", "semantic_gain", "time_unit"}


def made_up_network(config, event_types, rng):
    scales = TimeScales(
        timed=bool(rng.integers(4)),
        unit=3_600,
        gap_mean=0.5,
        gap_std=1.2,
        recency_std=1.5,
        behaviour_mean=tuple(rng.random(6)),
        behaviour_std=(1.1, 2, 2 if config.log_mean_gap else 5_000, 1, 0.7, 0.5),
    )
    trained = TrainedIsdsrec(
        settings=config,
        scales=scales,
        trained_items=ITEMS,
        event_types=event_types,
        semantic_dim=0,
        step=1,
    )
    torch.manual_seed(int(rng.integers(10**6)))
    network = Isdsrec(trained).eval()
    for weights in network.parameters():  # Several start at zero, where a mistake would not show.
        weights.data += 0.1 * torch.randn_like(weights)
    return trained, network


def made_up_inputs(config, event_types, rng):
    """Rows of any length, with every kind of pause, every question, and both modes."""
    shape = ROWS, config.max_length
    lengths = np.append([1, shape[1]], rng.integers(1, shape[1] + 1, ROWS - 2))
    windows = (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
    pauses = rng.choice([UNKNOWN, 0, 3, 900, 10**5, 3e7], shape)
    pauses[np.arange(ROWS), lengths - 1] = rng.choice([FIRST, 60], ROWS)
    return (
        rng.normal(size=(ITEMS, config.dim)).astype("f4"),
        rng.integers(ITEMS, size=shape) * windows,
        rng.integers(event_types + 1, size=shape) * windows,
        (pauses * windows).astype("f4"),
        windows,
        rng.permutation(ROWS)[:, None] % 3,
        rng.choice([UNKNOWN, FIRST, 0, 5_000, 1e9], (ROWS, 1)).astype("f4"),
        rng.choice([0, 1, config.steps // 2], (ROWS, 1)),
    )


def test_every_setting_that_serving_reads_is_varied():
    assert set(IsdsrecConfig.model_fields) == {*SETTINGS, *TRAINING_ONLY}


@settings(max_examples=60)
@given(st.builds(IsdsrecConfig, **SETTINGS), st.sampled_from([0, 2]), st.integers(0, 10**6))
def test_the_compiled_network_equals_the_torch_one(config, event_types, seed):
    rng = np.random.default_rng(seed)
    trained, network = made_up_network(config, event_types, rng)
    table, *inputs = made_up_inputs(config, event_types, rng)
    state = {name: weights.numpy() for name, weights in network.state_dict().items()}
    compiled, present = compiled_graph(state, trained), inputs[3]

    users, attention, gate, retention = compiled(table, *inputs)
    expected = graphs(network)[GRAPH](table, *inputs)
    np.testing.assert_allclose(users, expected[0], atol=3e-4 * np.abs(expected[0]).max())
    np.testing.assert_allclose(attention, expected[1], atol=3e-4)
    np.testing.assert_allclose(gate, expected[2], atol=3e-4)
    np.testing.assert_allclose(retention, expected[3] * present, atol=1e-5)

    for row, length in enumerate(present.sum(axis=1)):
        [alone], *_ = compiled(table, *(part[row : row + 1, :length].copy() for part in inputs))
        np.testing.assert_array_equal(alone, users[row])


ON_ANY_CPU = """
import pickle, sys
import numpy as np
from segue.kernels import lanes
from segue.ranking.reranker import Reranker, Weights
from segue.scorers.isdsrec.compiled import compiled_graph
from segue.search.byte_index import Basis, ByteIndex
from segue.search.exact_index import top_ten

state, trained, (table, *inputs), weights = pickle.load(sys.stdin.buffer)
users = compiled_graph(state, trained)(table, *inputs)[0]
best = [own.items for own in top_ten(ByteIndex(table, Basis.of(table)), users)]
reranked = Reranker(Weights(**weights))(table.T[:2])
pickle.dump((lanes.LANES, users, best, reranked), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_the_loops_with_vector_instructions_are_right_on_a_cpu_that_has_only_the_oldest():
    rng, config = np.random.default_rng(0), IsdsrecConfig(dim=36, max_length=9)
    trained, network = made_up_network(config, 2, rng)
    table, *_ = inputs = made_up_inputs(config, 2, rng)
    state = {name: weights.numpy() for name, weights in network.state_dict().items()}
    weights = {"linear": [1, 0], "hidden": [[0, 1]], "bias": [0.5], "output": [2]}
    written = subprocess.check_output(
        [sys.executable, "-c", ON_ANY_CPU],
        input=pickle.dumps((state, trained, inputs, weights)),
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
    )
    lanes, users, best, reranked = pickle.loads(written)
    assert lanes == 16
    expected = graphs(network)[GRAPH](*inputs)[0]
    np.testing.assert_allclose(users, expected, atol=3e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(best, (-users @ table.T).argsort(axis=1)[:, :10])
    np.testing.assert_allclose(reranked, table[:, 0] + 2 * (table[:, 1] + 0.5).clip(0), atol=1e-5)
