"""Fitting the quantiser as a VQ-VAE, as published."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from segue.arrays import Floats
from segue_training.config.settings import FitSettings
from segue_training.loop.distributed import own_share
from segue_training.loop.fit import Plan, fit
from segue_training.loop.run import Run
from segue_training.text.semantic import fit_reduction
from segue_training.trainers.epic.quantiser import (
    LAST_STEPS,
    VQVAE_WIDTHS,
    Quantiser,
    k_means,
    perceptron,
    pick_codebooks,
)

COMMITMENT = 0.25


def fit_vqvae(quantiser: Quantiser, vectors: Floats, epochs: int | None, run: Run) -> None:
    whitening = fit_reduction(vectors, VQVAE_WIDTHS[0], whitening=1)
    quantiser.mean.copy_(torch.tensor(whitening.mean))
    matrix = torch.tensor(whitening.matrix) * len(vectors) ** 0.5
    quantiser.matrix.copy_(F.pad(matrix, (0, VQVAE_WIDTHS[0] - matrix.shape[1])))
    inputs = quantiser.inputs(vectors)
    encoded = quantiser.encoder(inputs).detach().numpy()
    pick_codebooks(quantiser, encoded, np.random.default_rng(run.seed))
    k_means(quantiser, encoded, LAST_STEPS)
    inputs, decoder = inputs.to(run.device), perceptron(VQVAE_WIDTHS[::-1])
    settings = FitSettings(epochs=epochs, effort=300, learning_rate=1e-3)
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
