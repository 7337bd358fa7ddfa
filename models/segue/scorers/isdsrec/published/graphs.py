"""The published network as the graphs that are served."""

import numpy as np
from torch import Tensor, nn

from segue.arrays import Array
from segue.runtimes.modules import TorchGraph
from segue.scorers.isdsrec.published.encoding import graph_name
from segue.scorers.isdsrec.published.network import PublishedIsdsrec


class PublishedUserGraph(nn.Module):
    """From item vectors to the user's (Eq. 39): `one_pass` if given a step, else `clean`."""

    def __init__(self, network: PublishedIsdsrec) -> None:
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


def published_graphs(network: PublishedIsdsrec) -> dict[str, TorchGraph]:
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
    module = PublishedUserGraph(network)
    return {
        graph_name("clean"): TorchGraph(module, clean, axes, outputs),
        graph_name("one_pass"): TorchGraph(module, one_pass, axes, outputs),
    }
