"""Laying the network's weights out for its compiled copy, `kernels/isdsrec.py`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from segue.arrays import Floats
from segue.bundle.opening import Version
from segue.kernels.compiling import read_only
from segue.kernels.isdsrec import Diffusion, TimeFeatures, Weights, forward
from segue.kernels.panels import pack_layers
from segue.runtimes import Graph
from segue.scorers.isdsrec.config import TrainedIsdsrec

WEIGHTS = "isdsrec/weights.safetensors"
SERVED_WEIGHTS = "isdsrec/served.safetensors"
"""The same without the item encoder's, so that a worker need not copy a row for each item."""
ITEM_ENCODER = "items."

Layer = tuple[Floats, Floats]


def load_compiled(version: Version, trained: TrainedIsdsrec) -> Graph:
    file = version.file(SERVED_WEIGHTS if version.has(SERVED_WEIGHTS) else WEIGHTS)
    return compiled_graph(_served(file), trained)


def served_weights(weights: Path) -> bytes:
    """The file `SERVED_WEIGHTS`, from the file `WEIGHTS`."""
    return save(_served(weights))


def _served(file: Path) -> dict[str, Floats]:
    with safe_open(file, framework="numpy") as stored:
        names = [name for name in stored.keys() if not name.startswith(ITEM_ENCODER)]  # noqa: SIM118
        return {name: stored.get_tensor(name) for name in names}


def compiled_graph(state: Mapping[str, Floats], trained: TrainedIsdsrec) -> Graph:
    """From `Isdsrec.state_dict()`. It takes and gives what the exported graph does."""
    config, scales = trained.settings, trained.scales
    floats = partial(read_only, kind=np.float32)
    blocks = [*(f"denoiser.{number}" for number in range(config.layers - 1)), "readout"]
    head_biases = [
        np.hstack([state[f"{block}.by_recency"][:, 0], state[f"{block}.by_distance"].T])
        for block in blocks
    ]
    weights = Weights(
        layers=pack_layers(_layers(state, blocks, config.heads)),
        item_gain=floats(state["item_norm.weight"]),
        types=floats(state.get("types.weight", np.zeros((1, 1))) + state["item_norm.bias"]),
        noise_level=floats(state["noise_level.weight"][:, 0]),
        head_biases=floats(np.vstack(head_biases)),
        heads=config.heads,
        recency_weight=float(state["recency_weight"]),
        fixed_gate=np.nan if config.fixed_gate is None else float(config.fixed_gate),
    )
    time = TimeFeatures(
        unit=float(scales.unit),
        gap_mean=float(scales.gap_mean),
        gap_std=float(scales.gap_std),
        typical_gap=float(scales.typical_gap),
        decay=config.recency_decay / scales.recency_std,
        log_mean_gap=config.log_mean_gap,
        behaviour=floats([scales.behaviour_mean, scales.behaviour_std]),
    )
    diffusion = Diffusion(
        betas=floats(np.linspace(trained.beta_start, config.beta_end, config.steps)),
        modulation=float(config.noise_modulation),
        cap=float(trained.beta_cap),
        is_matched=config.matched_noise,
        noise=floats(state["noise"] * config.inference_noise),
    )
    return partial(forward, weights, time, diffusion)


def _layers(state: Mapping[str, Floats], blocks: list[str], heads: int) -> list[Layer]:
    """In the order in which the compiled copy numbers them."""

    def layer(name: str, norm: str | None = None) -> Layer:
        weight = state[f"{name}.weight"].astype(np.float64)
        bias = state.get(f"{name}.bias", np.zeros(len(weight)))
        if norm is None:
            return weight, bias
        return weight * state[f"{norm}.weight"], bias + weight @ state[f"{norm}.bias"]

    weight, bias = layer("context")
    context = np.hstack([weight, state["question.weight"].T]), bias
    layers = [layer("gap.0"), layer("gap.2"), layer("head"), context]
    layers += map(layer, ("to_query", "relevance.0", "relevance.2", "gate"))
    for block in blocks:
        weight, bias = layer(f"{block}.queries", f"{block}.norm")
        dim, scale = len(bias), (len(bias) // heads) ** -0.5
        layers.append((weight * scale, bias * scale))
        weight, bias = layer(f"{block}.keys_values", f"{block}.norm")
        layers += [(weight[:dim], bias[:dim]), (weight[dim:], bias[dim:]), layer(f"{block}.out")]
        inner = f"{block}.feed_forward"
        layers += [layer(f"{inner}.1", f"{inner}.0"), layer(f"{inner}.3")]
    return layers
