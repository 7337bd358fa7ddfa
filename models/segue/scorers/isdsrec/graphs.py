"""The network as the graphs that are served."""

from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from segue.arrays import Array, Floats
from segue.bundle.opening import Version
from segue.runtimes.modules import BATCH_SIZES, TorchGraph
from segue.scorers.isdsrec.causal import CausalIsdsrec
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.isdsrec.scorer import CAUSAL_GRAPH, IsdsrecScorer
from segue.search.exact_index import ExactIndex

WEIGHTS = "isdsrec/weights.safetensors"

Network = CausalIsdsrec | Isdsrec


class CausalUserGraph(nn.Module):
    """From a history and a question to the user vector. At step 0 it is the mode `clean`."""

    def __init__(self, network: CausalIsdsrec) -> None:
        super().__init__()
        self.network = network

    def forward(self, table: Tensor, items: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        answer = self.network(F.embedding(items, table), *inputs)
        return answer.users[:, 0], answer.attention[:, 0], answer.gate[:, 0], answer.retention


class UserGraph(nn.Module):
    """From item vectors to the user's (Eq. 39): `one_pass` if given a step, else `clean`."""

    def __init__(self, network: Isdsrec) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        vectors: Tensor,
        types: Tensor,
        gaps: Tensor,
        gap_kinds: Tensor,
        prior: Tensor,
        mask: Tensor,
        behaviour: Tensor,
        retention: Tensor | None = None,
        steps: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        network = self.network
        states = network.inputs(vectors, types, gaps, gap_kinds, mask)
        if retention is not None and steps is not None:
            noise = network.noise[: mask.shape[1]]
            # Padding has a retention of 0, which recovery would divide by.
            states, _ = network.one_pass(
                states, noise, retention.clamp(min=1e-12), steps, prior, mask
            )
        return network.preference(states, prior, mask, behaviour)


def build_network(trained: TrainedIsdsrec) -> Network:
    return CausalIsdsrec(trained) if trained.settings.form == "causal" else Isdsrec(trained)


def graphs(network: Network) -> dict[str, TorchGraph]:
    if isinstance(network, CausalIsdsrec):
        return {CAUSAL_GRAPH: _causal_graph(network)}
    return _bidirectional_graphs(network)


def _causal_graph(network: CausalIsdsrec) -> TorchGraph:
    longest, dim = network.noise.shape
    shape = (3, min(2, longest))
    of_events: dict[str, Array] = {
        "items": np.zeros(shape, np.int64),
        "types": np.zeros(shape, np.int64),
        "pauses": np.zeros(shape, np.float32),
        "windows": np.ones(shape, np.int64),
    }
    of_queries: dict[str, Array] = {
        "questions": np.zeros((3, 1), np.int64),
        "waits": np.zeros((3, 1), np.float32),
        "steps": np.ones((3, 1), np.int64),
    }
    events = ("batch", "length" if longest > 1 else None)
    axes = dict.fromkeys(of_events, events) | dict.fromkeys(of_queries, ("batch",))
    outputs = {"users": ("batch",), "attention": events, "gate": ("batch",), "retention": events}
    example = {"table": np.zeros((5, dim), np.float32)} | of_events | of_queries
    module, sizes = CausalUserGraph(network), _padded_sizes(longest)
    return TorchGraph(module, example, axes | {"table": ("catalog",)}, outputs, sizes)


def _padded_sizes(longest: int) -> dict[str, Sequence[int]]:
    return {"batch": BATCH_SIZES, "length": (min(16, longest), longest)}


def _bidirectional_graphs(network: Isdsrec) -> dict[str, TorchGraph]:
    longest, dim = network.noise.shape
    shape = (3, min(2, longest))
    clean: dict[str, Array] = {
        "vectors": np.zeros((*shape, dim), np.float32),
        "types": np.zeros(shape, np.int64),
        "gaps": np.zeros(shape, np.float32),
        "gap_kinds": np.zeros(shape, np.int64),
        "prior": np.ones(shape, np.float32),
        "mask": np.ones(shape, np.bool_),
        "behaviour": np.zeros((3, 6), np.float32),
    }
    one_pass = dict(clean, retention=np.ones(shape, np.float32), steps=np.ones(3, np.int64))
    events = ("batch", "length" if longest > 1 else None)
    axes = {name: ("batch",) if name in {"behaviour", "steps"} else events for name in one_pass}
    outputs = {"users": ("batch",), "attention": events, "gate": ("batch",)}
    module, sizes = UserGraph(network), _padded_sizes(longest)
    return {
        "isdsrec/clean": TorchGraph(module, clean, axes, outputs, sizes),
        "isdsrec/one_pass": TorchGraph(module, one_pass, axes, outputs, sizes),
    }


def eager_scorer(
    network: Network, trained: TrainedIsdsrec, table: Floats, step: int
) -> IsdsrecScorer:
    """`one_pass` on plain torch and exact search, for a network that has not been exported."""
    if isinstance(network, CausalIsdsrec):
        graph = _causal_graph(network).with_table(torch.as_tensor(table).to(network.noise.device))
    else:
        graph = _bidirectional_graphs(network)["isdsrec/one_pass"]
    return IsdsrecScorer(trained, step, table, graph, ExactIndex(table))


def load_network(version: Version) -> Network:
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    network = build_network(trained)
    network.load_state_dict(load_file(version.file(WEIGHTS)))
    return network.eval()


def load(version: Version) -> dict[str, TorchGraph]:
    return graphs(load_network(version))
