"""From item vectors to four slices, each with a codebook, and fitting those by OPQ."""

import warnings
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.linalg import orthogonal_procrustes
from torch import Tensor, nn

from segue.arrays import Floats
from segue.embedding.text import unit
from segue.kernels.definitions import POSITIONS

VQVAE_WIDTHS = (128, 512, 256, 128)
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
        self.encoder = nn.Sequential() if kind == "opq" else perceptron(VQVAE_WIDTHS)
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


def fit_opq(quantiser: Quantiser, vectors: Floats, seed: int) -> None:
    """Fit codebooks and rotate the vectors towards their codes, in turn (Ge et al., 2013).

    FAISS has this too, but on macOS it can't share a process with torch.
    """
    quantiser.mean.copy_(torch.tensor(unit(vectors).mean(axis=0)))
    inputs, rng = quantiser.inputs(vectors).numpy(), np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(inputs.shape[1],) * 2))[0].astype(np.float32)
    pick_codebooks(quantiser, inputs @ rotation, rng)
    for _ in range(ROTATIONS):
        quantised = k_means(quantiser, inputs @ rotation, STEPS_PER_ROTATION)
        rotation = orthogonal_procrustes(inputs, quantised)[0]
    k_means(quantiser, inputs @ rotation, LAST_STEPS)
    quantiser.matrix @= torch.tensor(rotation)


def pick_codebooks(quantiser: Quantiser, vectors: Floats, rng: np.random.Generator) -> None:
    """Start each position's codes at the slices of some of the vectors."""
    codebooks = quantiser.codebooks.detach().numpy()
    for codebook, slices in zip(codebooks, np.hsplit(vectors, POSITIONS), strict=True):
        codebook[:] = rng.choice(slices, len(codebook), replace=False)


def k_means(quantiser: Quantiser, vectors: Floats, steps: int) -> Floats:
    """Move the codebooks in place. Returns the vectors as their codes give them back."""
    codebooks, quantised = quantiser.codebooks.detach().numpy(), []
    for codebook, slices in zip(codebooks, np.hsplit(vectors, POSITIONS), strict=True):
        with warnings.catch_warnings(action="ignore"):  # A small catalog leaves codes unused.
            codebook[:], codes = kmeans2(
                np.ascontiguousarray(slices), codebook, steps, minit="matrix"
            )
        quantised.append(codebook[codes])
    return np.hstack(quantised)


def perceptron(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
