"""The published form's joint loss on one batch (Eq. 27, 36 and 37)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from segue.arrays import Floats
from segue.data.history import Windows
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.scorers.isdsrec.published.inputs import Schedule, features
from segue.scorers.isdsrec.published.network import PublishedIsdsrec
from segue_training.config.settings import IsdsrecSettings
from segue_training.data.dataset import Dataset
from segue_training.data.examples import Examples
from segue_training.loop.fit import Plan
from segue_training.loop.run import tensors_on
from segue_training.loop.softmax import Targets, sampled_cross_entropy, table_cross_entropy
from segue_training.trainers.isdsrec.items import ItemSampler
from segue_training.trainers.isdsrec.noise import NoiseTable


class PublishedObjective:
    def __init__(
        self,
        network: PublishedIsdsrec,
        data: Dataset,
        semantic: Floats,
        settings: IsdsrecSettings,
        trained: TrainedIsdsrec,
    ) -> None:
        self._network, self._settings, self._scales = network, settings, trained.scales
        self._data = data
        self._schedule = Schedule(trained)
        self._tensor = tensors_on(network.noise.device)
        self._items = ItemSampler(network.items, data, semantic, settings)
        self._noise = NoiseTable(settings, network.noise.device)
        self._mask_seen = data.exclude_seen if settings.mask_seen is None else settings.mask_seen
        self.plan = Plan.of(settings, data.weights.sum())

    def epoch(self, rng: np.random.Generator) -> Iterator[Tensor]:
        examples, settings = self._data.examples, self._settings
        lengths = examples.reading_lengths(settings.max_length, settings.mean_length, rng)
        for batch in self.plan.batches(self._data.weights, lengths, rng):
            groups = [self._windows(examples[rows], lengths[rows].max(), rng) for rows in batch]
            yield self.loss(examples[np.concatenate(batch)], groups, rng)

    def loss(self, batch: Examples, groups: list[Windows], rng: np.random.Generator) -> Tensor:
        """`groups` holds the batch's histories, in its order."""
        settings, tensor = self._settings, self._tensor
        read = np.concatenate([windows.items.ravel() for windows in groups])
        items = self._items(batch.targets, read, rng)
        vectors = F.embedding(tensor(items.row_of[read]), items.table.float()).split(
            [windows.mask.size for windows in groups]
        )
        encoded = [self._encode(*group, rng) for group in zip(groups, vectors, strict=True)]
        users = torch.cat([users for users, _ in encoded])
        events = sum(int(windows.mask.sum()) for windows in groups)
        diffusion_loss = sum(error for _, error in encoded) / (events * settings.dim)

        rows, seen = items.in_softmax_only(*(batch if self._mask_seen else batch[:0]).seen())
        hidden, answers = (tensor(rows), tensor(seen)), tensor(items.row_of[batch.targets])
        table = items.table[: len(items.offsets)]
        if settings.negatives:
            loss = sampled_cross_entropy(users, table, answers, hidden, settings.negatives)
        else:
            examples = tensor(np.arange(len(batch)))
            targets = Targets(examples, answers, torch.ones_like(examples) / len(batch))
            offsets = tensor(items.offsets[None]), torch.zeros_like(examples)
            loss = table_cross_entropy(users, table, targets, hidden, offsets)
        return loss + settings.diffusion_weight * diffusion_loss

    def _windows(self, cases: Examples, length: int, rng: np.random.Generator) -> Windows:
        windows = cases.windows(length)
        # Requests may come without times or types, so some examples do too.
        no_times, no_types = rng.random((2, len(cases), 1)) < self._settings.detail_dropout
        times = np.where(no_times, np.nan, windows.times)
        return replace(windows, times=times, types=windows.types * ~no_types)

    def _encode(
        self, windows: Windows, vectors: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """One group's user vectors, and the summed squared error of its predicted noise."""
        network, settings, tensor = self._network, self._settings, self._tensor
        inputs = features(windows, settings, self._scales)
        types, gaps, gap_kinds, prior, mask, behaviour = map(tensor, inputs)
        steps = rng.integers(1, settings.steps + 1, len(mask))
        retention = tensor(self._schedule.retention(inputs.prior, steps))
        noise = self._noise.draw(mask.shape, rng)

        clean = network.inputs(vectors.view(*mask.shape, -1), types, gaps, gap_kinds, mask)
        states, predicted = network.one_pass(clean, noise, retention, tensor(steps), prior, mask)
        error = (F.mse_loss(predicted, noise, reduction="none").sum(-1) * mask).sum()
        return network.preference(states, prior, mask, behaviour)[0], error
