import numpy as np
import pytest
import torch

from segue.scorers.epic.config import AdapterConfig, BackboneConfig, DecoderConfig, TrainedEpic
from segue.scorers.epic.graphs import Epic

CODES = 4


@pytest.fixture(scope="session")
def sids():
    numbers = np.random.default_rng(0).permutation(CODES**4)[:40]
    return np.stack(np.unravel_index(numbers, (CODES,) * 4), axis=1)


@pytest.fixture(scope="session")
def build():
    """A tiny network. Unless it is `fresh`, its weights are random, so that every path matters."""

    def network(form="cached", fresh=False, resolve=2, **decoder):
        torch.manual_seed(0)
        trained = TrainedEpic(
            backbone=BackboneConfig(
                form=form, dim=8, layers=2, heads=2, feed_forward=8, max_length=5
            ),
            adapter=AdapterConfig(dim=6, transition_dim=5, recent=3, feedback=0.25),
            decoder=DecoderConfig(**{"prior_weight": 0.35} | decoder),
            codes=CODES,
            resolve=resolve,
            vector_dim=7,
            gate_dim=4,
        )
        built = Epic(trained).eval().requires_grad_(False)
        for parameter in () if fresh else built.parameters():
            parameter.normal_(std=0.6)
        return built

    return network
