"""The published backbone's second loss, on masked codes of the history."""

import numpy as np
from torch import Tensor

from segue.arrays import Ints
from segue.data.history import Windows
from segue.kernels.definitions import MASK
from segue.scorers.epic.published.backbone import PublishedBackbone
from segue_training.trainers.epic.training_data import TrainingData, negative_log_likelihood

HISTORY_WEIGHT = 3.5


def history_loss(
    backbone: PublishedBackbone,
    data: TrainingData,
    windows: Windows,
    targets: Ints,
    rng: np.random.Generator,
) -> Tensor:
    """A second pass, which masks the history's codes and shows the target's."""
    sids, tensor = data.sets.sids[windows.items].astype(np.int64), data.tensor
    hides = (rng.random(sids.shape) < rng.random((len(sids), 1, 1))) & windows.mask[..., None]
    memory = backbone.codes(tensor(np.where(hides, MASK, sids))).flatten(2)
    hidden = backbone.read(memory, tensor(windows.mask), tensor(targets[:, :1]).long())
    code_losses = negative_log_likelihood(backbone.logits(hidden[:, 0, 1:]), tensor(sids))
    return (code_losses * tensor(hides)).sum() / max(1, hides.sum())
