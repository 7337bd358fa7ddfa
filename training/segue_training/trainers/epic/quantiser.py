"""From item vectors to four slices, each with a codebook: by OPQ, or by a VQ-VAE as published."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn
from torch.nn import functional as F

from segue.arrays import Floats
from segue.kernels.definitions import POSITIONS
from segue_training.config.settings import SidSettings
from segue_training.loop.distributed import own_share
from segue_training.loop.fit import Plan, fit
from segue_training.loop.run import Run
from segue_training.text.semantic import Reduction, unit

MOST_FITTED = 65_536
VQVAE_WIDTHS = (128, 512, 256, 128)
COMMITMENT = 0.25
ROTATIONS = 12
STEPS_PER_ROTATION, LAST_STEPS = 3, 15
"""Of k-means."""


class Quantiser(nn.Module):
    """The bundle keeps it, so that a new item gets a semantic ID like its neighbours'."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, kind: str, dim: int, codes: int) -> None:
        super().__init__()
        self.normalises = kind == "opq"
        width = -(-dim // POSITIONS) * POSITIONS if kind == "opq" else VQVAE_WIDTHS[0]
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("matrix", torch.eye(dim, width))
        self.encoder = nn.Sequential() if kind == "opq" else _perceptron(VQVAE_WIDTHS)
        self.codebooks = nn.Parameter(torch.zeros(POSITIONS, codes, width // POSITIONS))

    @classmethod
    def restore(cls, kind: str, weights: dict[str, Tensor]) -> Self:
        quantiser = cls(kind, len(weights["mean"]), weights["codebooks"].shape[1])
        quantiser.load_state_dict(weights)
        return quantiser

    def inputs(self, vectors: Floats) -> Tensor:
        # OPQ reads directions: the length of ISDSRec's vectors mostly tells of popularity.
        rows = torch.tensor(unit(vectors) if self.normalises else vectors, device=self.mean.device)
        return (rows - self.mean) @ self.matrix

    def slices(self, inputs: Tensor) -> Tensor:
        """[4, items, width]."""
        return self.encoder(inputs).float().unflatten(-1, (POSITIONS, -1)).transpose(0, 1)

    @torch.inference_mode()
    def distances(self, vectors: Floats) -> Floats:
        """[items, 4, codes], squared."""
        distances = torch.cdist(self.slices(self.inputs(vectors)), self.codebooks).square()
        return distances.transpose(0, 1).cpu().numpy()


def fit_quantiser(vectors: Floats, codes: int, settings: SidSettings, run: Run) -> Quantiser:
    torch.manual_seed(run.seed)
    quantiser = Quantiser(settings.quantiser, vectors.shape[1], codes)
    # k-means needs at least as many points as codes, and gains little from very many.
    rows = np.resize(
        np.random.default_rng(run.seed).permutation(len(vectors)), max(len(vectors), codes)
    )
    sample = vectors[rows[:MOST_FITTED]]
    if settings.quantiser == "opq":
        _fit_opq(quantiser, sample, run.seed)
    else:
        _fit_vqvae(quantiser, sample, settings, run)
    return quantiser.cpu().eval().requires_grad_(False)


def _fit_opq(quantiser: Quantiser, vectors: Floats, seed: int) -> None:
    """Fit codebooks and rotate the vectors towards their codes, in turn (Ge et al., 2013).

    FAISS has this too, but it can't share a process with torch.
    """
    quantiser.mean.copy_(torch.tensor(unit(vectors).mean(axis=0)))
    inputs, rng = quantiser.inputs(vectors).numpy(), np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(inputs.shape[1],) * 2))[0].astype(np.float32)
    _pick_codebooks(quantiser, inputs @ rotation, rng)
    for _ in range(ROTATIONS):
        quantised = _k_means(quantiser, inputs @ rotation, STEPS_PER_ROTATION)
        rotation = orthogonal_procrustes(inputs, quantised)[0]
    _k_means(quantiser, inputs @ rotation, LAST_STEPS)
    quantiser.matrix @= torch.tensor(rotation)


def _fit_vqvae(quantiser: Quantiser, vectors: Floats, settings: SidSettings, run: Run) -> None:
    whitening = Reduction.fit(vectors, VQVAE_WIDTHS[0], whitening=1)
    quantiser.mean.copy_(torch.tensor(whitening.mean))
    matrix = torch.tensor(whitening.matrix) * len(vectors) ** 0.5
    quantiser.matrix.copy_(F.pad(matrix, (0, VQVAE_WIDTHS[0] - matrix.shape[1])))
    inputs = quantiser.inputs(vectors)
    encoded = quantiser.encoder(inputs).detach().numpy()
    _pick_codebooks(quantiser, encoded, np.random.default_rng(run.seed))
    _k_means(quantiser, encoded, LAST_STEPS)
    inputs, decoder = inputs.to(run.device), _perceptron(VQVAE_WIDTHS[::-1])
    plan = Plan.of(settings, len(inputs))

    losses = partial(_vqvae_losses, quantiser, decoder, inputs, plan)
    fit(
        "epic-vqvae", nn.ModuleList([quantiser, decoder]), losses, lambda: None, plan, settings, run
    )


def _vqvae_losses(
    quantiser: Quantiser, decoder: nn.Module, inputs: Tensor, plan: Plan, rng: np.random.Generator
) -> Iterator[Tensor]:
    for batch in np.array_split(rng.permutation(len(inputs)), plan.steps_per_epoch):
        rows = own_share(batch)
        slices = quantiser.slices(inputs[rows])
        nearest = torch.cdist(slices, quantiser.codebooks).argmin(-1, keepdim=True)
        codes = quantiser.codebooks.take_along_dim(nearest, dim=1)
        straight_through = (slices + (codes - slices).detach()).transpose(0, 1).flatten(1)
        yield (
            F.mse_loss(decoder(straight_through).float(), inputs[rows])
            + F.mse_loss(codes, slices.detach())
            + COMMITMENT * F.mse_loss(slices, codes.detach())
        )


def _pick_codebooks(quantiser: Quantiser, vectors: Floats, rng: np.random.Generator) -> None:
    """Start each position's codes at the slices of some of the vectors."""
    codebooks = quantiser.codebooks.detach().numpy()
    for codebook, slices in zip(codebooks, np.hsplit(vectors, POSITIONS), strict=True):
        codebook[:] = rng.choice(slices, len(codebook), replace=False)


def _k_means(quantiser: Quantiser, vectors: Floats, steps: int) -> Floats:
    """Move the codebooks in place. Returns the vectors as their codes give them back."""
    codebooks, quantised = quantiser.codebooks.detach().numpy(), []
    for codebook, slices in zip(codebooks, np.hsplit(vectors, POSITIONS), strict=True):
        with warnings.catch_warnings(action="ignore"):  # A small catalog leaves codes unused.
            codebook[:], codes = kmeans2(
                np.ascontiguousarray(slices), codebook, steps, minit="matrix"
            )
        quantised.append(codebook[codes])
    return np.hstack(quantised)


def _perceptron(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
