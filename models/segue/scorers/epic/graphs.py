"""The backbone and the adapter as the graphs that the decoder calls."""

import numpy as np
from safetensors.torch import load_file
from torch import Tensor, nn

from segue.bundle.opening import Version
from segue.kernels.definitions import POSITIONS
from segue.runtimes.modules import TorchGraph
from segue.scorers.epic.cached import CachedBackbone
from segue.scorers.epic.config import TrainedEpic
from segue.scorers.epic.network import Adapter, Backbone
from segue.scorers.epic.published.backbone import PublishedBackbone
from segue.scorers.epic.scorer import POSTERIOR, WEIGHTS

FORMS: dict[str, type[Backbone | PublishedBackbone | CachedBackbone]] = {
    "user_vector": Backbone,
    "bidirectional": PublishedBackbone,
    "cached": CachedBackbone,
}

Shape = tuple[str | int, ...]
"""A name is an axis whose size varies."""
Inputs = dict[str, tuple[str, Shape]]
"""Each input's dtype and shape."""


class Epic(nn.Module):
    def __init__(self, trained: TrainedEpic) -> None:
        super().__init__()
        self.trained = trained
        self.backbone = FORMS[trained.backbone.form](trained)
        self.adapter = Adapter(trained)

    def tuples(self, sids: Tensor, vectors: Tensor) -> Tensor:
        """The adapter's encoding of items, from the backbone's own code embeddings."""
        return self.adapter.tuples(self.backbone.codes(sids), vectors)

    def encode(self, *history: Tensor) -> tuple[Tensor]:
        assert not isinstance(self.backbone, Backbone)
        return (self.backbone.encode(*history),)

    def propose(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden, logits = self.backbone.propose(*inputs)
        return hidden, logits.log_softmax(-1)

    def summarise(self, *history: Tensor) -> tuple[Tensor]:
        return (self.adapter.summarise(*history),)

    def posterior(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.adapter.posterior(*inputs)

    def guide(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        log_posterior, logits, gate, attention = self.adapter(*inputs)
        return log_posterior, logits.log_softmax(-1), gate, attention


class Method(nn.Module):
    """One method of the network, as a module that can be exported."""

    def __init__(self, network: Epic, name: str) -> None:
        super().__init__()
        self.network, self.name = network, name

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return getattr(self.network, self.name)(*inputs)


def graphs(network: Epic) -> dict[str, TorchGraph]:
    trained = network.trained
    dim, recent, longest = trained.adapter.dim, trained.adapter.recent, trained.backbone.max_length
    sizes = {"batch": 2, "length": 2, "beams": 3, "recent": 2, "candidates": 7, "support": 5}
    limits = {"length": longest, "recent": min(recent, longest)}
    # An axis that can only ever be 1 long does not vary.
    length, seen = (name if limit > 1 else 1 for name, limit in limits.items())
    history, beams = ("batch", length), ("batch", "beams")
    support = (*beams, "support")
    cached = trained.backbone.form == "cached"
    memory = trained.backbone.dim * (2 * trained.backbone.layers + 1 if cached else POSITIONS)

    def graph(name: str, inputs: Inputs, **outputs: Shape) -> TorchGraph:
        example = {
            key: np.ones([sizes[axis] if isinstance(axis, str) else axis for axis in shape], dtype)
            for key, (dtype, shape) in inputs.items()
        }
        axes = {key: _varying(shape) for key, (_, shape) in inputs.items()}
        varying = {key: _varying(shape) for key, shape in outputs.items()}
        return TorchGraph(Method(network, name), example, axes, varying)

    encode: Inputs = {
        "vectors": ("f4", (*history, trained.vector_dim)),
        "sids": ("i8", (*history, POSITIONS)),
        "mask": ("?", history),
    }
    propose: Inputs = {
        "memory": ("f4", (*history, memory)),
        "mask": ("?", history),
        "state": ("i8", (*beams, POSITIONS)),
    }
    summarise: Inputs = {
        "recent": ("f4", ("batch", recent, dim)),
        "recent_mask": ("?", ("batch", recent)),
    }
    guide: Inputs = {
        "hidden": ("f4", (*beams, POSITIONS, trained.backbone.dim)),
        "log_p": ("f4", (*beams, POSITIONS, trained.codes)),
        "state": ("i8", (*beams, POSITIONS)),
        "summary": ("f4", ("batch", dim)),
        "recent": ("f4", ("batch", seen, dim)),
        "recent_mask": ("?", ("batch", seen)),
        "candidates": ("f4", ("batch", "candidates", dim)),
        "support": ("i8", support),
        "support_mask": ("?", support),
        "support_sids": ("i8", (*support, POSITIONS)),
        "ambiguity": ("f4", beams),
    }
    if trained.reads_users:
        propose = {"users": ("f4", ("batch", trained.vector_dim)), "state": propose["state"]}
        guide["scores"] = ("f4", ("batch", "candidates"))
    for_codes = "log_p", "state", "support_sids", "ambiguity"
    posterior = {name: kind for name, kind in guide.items() if name not in for_codes}
    own = {} if trained.reads_users else {"epic/encode": graph("encode", encode, memory=history)}
    return own | {
        "epic/propose": graph("propose", propose, hidden=beams, log_p=beams),
        "epic/summarise": graph("summarise", summarise, summary=("batch",)),
        POSTERIOR: graph("posterior", posterior, log_posterior=support, attention=(*beams, seen)),
        "epic/guide": graph(
            "guide",
            guide,
            log_posterior=support,
            guided=beams,
            gate=beams,
            attention=(*beams, seen),
        ),
    }


def _varying(shape: Shape) -> list[str | None]:
    return [axis if isinstance(axis, str) else None for axis in shape]


def load_network(version: Version) -> Epic:
    network = Epic(TrainedEpic.model_validate(version.manifest.models["epic"].config))
    network.load_state_dict(load_file(version.file(WEIGHTS)))
    return network.eval()


def load(version: Version) -> dict[str, TorchGraph]:
    return graphs(load_network(version))
