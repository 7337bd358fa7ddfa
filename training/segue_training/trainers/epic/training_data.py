"""What both of EPIC's stages train on, and the token loss that they share."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from segue.arrays import Floats, Ints, rows_of
from segue.data.history import Windows
from segue.kernels.definitions import MASK
from segue.scorers.epic.feasible import FeasibleSets
from segue.scorers.epic.graphs import Epic
from segue.scorers.epic.network import Backbone
from segue.scorers.epic.top_candidates import TopCandidates
from segue_training.config.settings import EpicSettings
from segue_training.loop.fit import Plan
from segue_training.loop.run import tensors_on
from segue_training.trainers.epic.targets import SoftTargets

HistoryGroups = list[tuple[Ints, Windows]]
"""Groups of examples of similar length: their rows, and their histories."""


class TrainingData:
    def __init__(
        self,
        soft_targets: SoftTargets,
        sets: FeasibleSets,
        vectors: Floats,
        table: Floats,
        settings: EpicSettings,
        device: torch.device,
    ) -> None:
        """`sets` and `vectors` cover the trained items only. `table` is ISDSRec's own."""
        self.soft_targets, self.sets, self.table, self.settings = (
            soft_targets,
            sets,
            table,
            settings,
        )
        self.top_candidates = TopCandidates(sets.sids, sets.codes)
        self.tensor = tensors_on(device)
        self.sids = self.tensor(sets.sids.astype(np.int64))
        self.vectors = torch.tensor(vectors, device=device)

    def batches(self, plan: Plan, rng: np.random.Generator) -> Iterator[HistoryGroups]:
        settings, examples = self.settings, self.soft_targets.examples
        if settings.backbone.form == "user_vector":  # Only the adapter reads the history.
            lengths = np.full(len(examples), settings.adapter.recent)
        else:
            longest = settings.backbone.max_length
            lengths = examples.reading_lengths(longest, settings.mean_length, rng)
        for batch in plan.batches(self.soft_targets.chances, lengths, rng):
            yield [(rows, examples[rows].windows(lengths[rows].max())) for rows in batch]

    def users(self, rows: Ints) -> Floats:
        return rows_of(self.soft_targets.users, rows)

    def propose(
        self, network: Epic, rows: Ints, windows: Windows, states: Tensor
    ) -> tuple[Tensor, Tensor]:
        backbone = network.backbone
        if isinstance(backbone, Backbone):
            return backbone.propose(self.tensor(self.users(rows)), states)
        items, mask = self.tensor(windows.items), self.tensor(windows.mask)
        return backbone.propose(
            backbone.encode(self.vectors[items], self.sids[items], mask), mask, states
        )


def negative_log_likelihood(logits: Tensor, codes: Tensor) -> Tensor:
    return -logits.log_softmax(-1).gather(-1, codes[..., None])[..., 0]


def token_loss(code_losses: Tensor, states: Tensor) -> Tensor:
    """The mean over each example's states and their masked positions, summed over examples."""
    masked = states == MASK
    return ((code_losses * masked).sum(-1) / masked.sum(-1)).mean(-1).sum()
