"""The item vectors that one batch needs: those in its softmax, and those in its histories."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from torch import Tensor

from segue.arrays import Bools, Floats, Ints
from segue.scorers.isdsrec.network import ItemEncoder
from segue_training.config.settings import IsdsrecSettings
from segue_training.data.dataset import Dataset
from segue_training.loop.fit import ROUND
from segue_training.loop.run import tensors_on

FEWEST_SAMPLED, MOST_SAMPLED = 2_000, 8_000
SAMPLED_SHARE = 1 / 6


class BatchItems(NamedTuple):
    table: Tensor
    """[rows, dim]. The softmax's items come first."""
    row_of: Ints
    """[catalog]: where an item is in `table`, if it is there."""
    in_softmax: Bools
    """[catalog]."""
    offsets: Floats
    """For each item of the softmax, minus the log of its chance to be there (logQ correction)."""

    def in_softmax_only(self, groups: Ints, items: Ints) -> tuple[Ints, Ints]:
        """The (group, item) pairs whose item is in the softmax, with its row for the item."""
        there = self.in_softmax[items]
        return groups[there], self.row_of[items[there]]


def hiding_chances(counts: Floats, semantic: Floats, strength: float) -> Floats:
    """The share of batches in which each item hides its ID.

    Rare items hide it most, so the row for unknown IDs comes to mean "a rare item". Items with the
    same text split one chance between them, as only their IDs tell them apart. An item with no
    text has nothing but its ID, and never hides it.
    """
    chances = strength / (strength + counts) * semantic.any(axis=1)
    if not semantic.size:
        return chances
    texts = [hash(row.tobytes()) for row in semantic]
    _, text_of, sharing = np.unique(texts, return_inverse=True, return_counts=True)
    return chances / sharing[text_of]


class ItemSampler:
    def __init__(
        self, encoder: ItemEncoder, data: Dataset, semantic: Floats, settings: IsdsrecSettings
    ) -> None:
        self._encoder = encoder
        self._tensor = tensors_on(encoder.ids.weight.device)
        counts = data.counts()[: data.summary.trained_items]
        with warnings.catch_warnings(action="ignore"):  # Of a read-only table, which is only read.
            self._semantic = self._tensor(semantic[: len(counts)])
        self._hides_id = hiding_chances(counts, semantic[: len(counts)], settings.id_dropout)
        usual = np.clip(SAMPLED_SHARE * len(counts), FEWEST_SAMPLED, MOST_SAMPLED)
        wanted = settings.negatives or settings.sampled_items or usual
        self._samples = len(counts) > (settings.negatives or settings.softmax_items)
        if settings.negatives and settings.form == "bidirectional":
            self._samples = False  # There each example draws its own, from the whole table.
        self._chances = np.minimum(1, wanted * counts**0.5 / (counts**0.5).sum())
        self._shares = counts / counts.sum()

    def __call__(self, targets: Ints, read: Ints, rng: np.random.Generator) -> BatchItems:
        count, tensor = len(self._chances), self._tensor
        if not self._samples:
            items, chosen = np.arange(count), np.ones(count, np.bool_)
            table = self._encoder(tensor(self._ids(items, rng)), self._semantic.float())
            return BatchItems(table, items, chosen, np.zeros(count, np.float32))

        draws = rng.random(count) / self._chances
        draws[targets] = -1
        distinct_targets = np.count_nonzero(draws < 0)
        size = min(math.ceil((draws < 1).sum() / ROUND) * ROUND, count)
        chosen = draws <= np.partition(draws, size - 1)[size - 1]
        candidates = chosen.nonzero()[0]
        items = np.concatenate([candidates, np.unique(read[~chosen[read]])])
        row_of = np.zeros(count, np.int64)
        row_of[items] = np.arange(len(items))
        items = np.pad(items, (0, -len(items) % ROUND))
        table = self._encoder(tensor(self._ids(items, rng)), self._semantic[tensor(items)].float())
        # An item gets in by the draw, or as the target of another example.
        missed = (1 - self._chances[candidates]) * np.exp(
            -distinct_targets * self._shares[candidates]
        )
        return BatchItems(table, row_of, chosen, -np.log1p(-missed).astype(np.float32))

    def _ids(self, items: Ints, rng: np.random.Generator) -> Ints:
        hidden = rng.random(len(items)) < self._hides_id[items]
        return np.where(hidden, self._encoder.unknown_id, items)
