"""The network as the graphs that are served."""

import numpy as np
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from segue.arrays import Array, Floats
from segue.bundle.opening import Version
from segue.runtimes.modules import TorchGraph
from segue.scorers.isdsrec.compiled import WEIGHTS as WEIGHTS
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.isdsrec.published.encoding import graph_name
from segue.scorers.isdsrec.published.graphs import published_graphs
from segue.scorers.isdsrec.published.network import PublishedIsdsrec
from segue.scorers.isdsrec.scorer import GRAPH, IsdsrecScorer
from segue.search.exact_index import ExactIndex
from segue.search.item_table import ItemTable

Network = Isdsrec | PublishedIsdsrec


class UserGraph(nn.Module):
    """From a history and a question to the user vector. At step 0 it is the mode `clean`."""

    def __init__(self, network: Isdsrec) -> None:
        super().__init__()
        self.network = network

    def forward(self, table: Tensor, items: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        answer = self.network(F.embedding(items, table), *inputs)
        return answer.users[:, 0], answer.attention[:, 0], answer.gate[:, 0], answer.retention


def build_network(trained: TrainedIsdsrec) -> Network:
    return PublishedIsdsrec(trained) if trained.is_published else Isdsrec(trained)


def graphs(network: Network) -> dict[str, TorchGraph]:
    if isinstance(network, Isdsrec):
        return {GRAPH: _user_graph(network)}
    return published_graphs(network)


def _user_graph(network: Isdsrec) -> TorchGraph:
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
    return TorchGraph(UserGraph(network), example, axes | {"table": ("catalog",)}, outputs)


def eager_scorer(
    network: Network, trained: TrainedIsdsrec, table: Floats, step: int
) -> IsdsrecScorer:
    """`one_pass` on plain torch and exact search, for a network that has not been exported."""
    graph = graphs(network)[GRAPH if isinstance(network, Isdsrec) else graph_name("one_pass")]
    return IsdsrecScorer(trained, step, ItemTable(table, ExactIndex(table)), graph)


def load_network(version: Version) -> Network:
    trained = TrainedIsdsrec.model_validate(version.manifest.models["isdsrec"].config)
    network = build_network(trained)
    network.load_state_dict(load_file(version.file(WEIGHTS)))
    return network.eval()


def load(version: Version) -> dict[str, TorchGraph]:
    return graphs(load_network(version))
