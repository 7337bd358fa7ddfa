"""Pretraining the backbone to fill in masked codes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from segue.arrays import Ints
from segue.data.history import Windows
from segue.kernels.definitions import MASK
from segue.scorers.epic.graphs import Epic
from segue.scorers.epic.published.backbone import PublishedBackbone
from segue_training.loop.fit import Plan
from segue_training.trainers.epic.published.history_loss import HISTORY_WEIGHT, history_loss
from segue_training.trainers.epic.targets import mask_states
from segue_training.trainers.epic.training_data import (
    TrainingData,
    token_loss,
)


def backbone_losses(
    network: Epic, data: TrainingData, plan: Plan, rng: np.random.Generator
) -> Iterator[Tensor]:
    for batch in data.batches(plan, rng):
        losses = [_group_loss(network, data, rows, windows, rng) for rows, windows in batch]
        yield torch.stack(losses).sum() / sum(len(rows) for rows, _ in batch)


def _group_loss(
    network: Epic,
    data: TrainingData,
    rows: Ints,
    windows: Windows,
    rng: np.random.Generator,
) -> Tensor:
    """Cross-entropy of the masked codes, over the soft targets that agree with each state."""
    settings, soft_targets, tensor = data.settings.backbone, data.soft_targets, data.tensor
    weights = soft_targets.weights(rows, settings.distillation)
    drawn = data.sets.sids[soft_targets.draw(rows, weights, settings.states, rng)]
    states = tensor(mask_states(drawn, network.trained.resolve, rng))
    _, logits = data.propose(network, rows, windows, states)

    sids = data.sids[tensor(soft_targets.items[rows])][:, None]  # [rows, 1, items, 4]
    masked = (states == MASK)[:, :, None]
    agrees = ((sids == states[:, :, None]) | masked).all(-1) * tensor(weights)[:, None]
    shares = agrees / agrees.sum(-1, keepdim=True).clamp(min=1e-12)
    codes = sids.mT.expand(-1, settings.states, -1, -1)
    loss = token_loss(
        -(logits.log_softmax(-1).gather(-1, codes) * shares[:, :, None]).sum(-1), states
    )
    if isinstance(network.backbone, PublishedBackbone):
        on_history = history_loss(network.backbone, data, windows, drawn, rng)
        loss = loss + HISTORY_WEIGHT * len(rows) * on_history
    return loss
