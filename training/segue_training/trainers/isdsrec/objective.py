"""ISDSRec's joint loss (Eq. 27, 36 and 37), over every question of a batch."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from segue.arrays import Floats, Ints
from segue.scorers.isdsrec.network import Isdsrec
from segue.scorers.layers import MASKED
from segue_training.config.settings import IsdsrecSettings
from segue_training.data.dataset import Dataset
from segue_training.loop.distributed import world_size
from segue_training.loop.fit import Plan
from segue_training.loop.run import tensors_on
from segue_training.loop.softmax import ROWS_AT_ONCE, Targets, table_cross_entropy
from segue_training.trainers.isdsrec.items import BatchItems, ItemSampler
from segue_training.trainers.isdsrec.noise import NoiseTable
from segue_training.trainers.isdsrec.windows import TrainingBatch, TrainingWindows


def extra_passes(events_per_item: float, events_per_user: float) -> float:
    """A factor on the epochs. Rare items' IDs overfit within a few, and common items' don't.

    Nor do long histories, which each epoch cuts into new windows.
    """
    return float(np.clip(max(events_per_item / 10, events_per_user / 20) ** (1 / 3), 1, 3))


def with_eased_dropout(settings: IsdsrecSettings, events_per_item: float) -> IsdsrecSettings:
    """Dropout keeps rare items' IDs from overfitting. Where items are common, it only slows."""
    share = float(np.clip((settings.dropout_events or math.inf) / events_per_item, 1 / 4, 1))
    rates = {"dropout": share * settings.dropout, "input_dropout": share * settings.input_dropout}
    return settings.model_copy(update=rates)


class Objective:
    def __init__(
        self, network: Isdsrec, data: Dataset, semantic: Floats, settings: IsdsrecSettings
    ) -> None:
        self._network, self._settings = network, settings
        self._tensor = tensors_on(network.noise.device)
        self._windows = TrainingWindows(data, settings, network.timed)
        self._items = ItemSampler(network.items, data, semantic, settings)
        self._noise = NoiseTable(settings, network.noise.device)
        events = self._windows.events_per_epoch
        count, summary = len(data.examples), data.summary
        effort = settings.effort * extra_passes(
            count / summary.trained_items, count / summary.users
        )
        plan = Plan.of(settings.model_copy(update={"effort": effort}), events, scale=2)
        self._rows = max(1, round(plan.batch_size / settings.max_length / world_size()))
        self._rows *= world_size()
        size = self._rows * settings.max_length
        self.plan = replace(plan, batch_size=size, steps_per_epoch=math.ceil(events / size))

    def epoch(self, rng: np.random.Generator) -> Iterator[Tensor]:
        for batch in self._windows.batches(self.plan.steps_per_epoch, self._rows, rng):
            yield self.loss(batch, rng)

    def loss(self, batch: TrainingBatch, rng: np.random.Generator) -> Tensor:
        settings, tensor, windows = self._settings, self._tensor, batch.inputs.windows
        items = self._items(batch.answers[1], batch.items, rng)
        vectors = F.embedding(tensor(items.row_of[batch.items]), items.table.float())
        steps = rng.integers(1, settings.steps + 1, windows.max() + 1)[windows]
        steps *= settings.training_noise
        noise = self._noise.draw(windows.shape, rng)
        answer = self._network(vectors, *map(tensor, batch.inputs), tensor(steps), noise)
        loss = self._ranking_loss(answer.users.flatten(0, 1), batch, items)
        if settings.diffusion_weight:
            loss = loss + settings.diffusion_weight * F.mse_loss(answer.predicted_noise, noise)
        return loss

    def _ranking_loss(self, users: Tensor, batch: TrainingBatch, items: BatchItems) -> Tensor:
        """Cross-entropy of each question's right answers, which share its weight equally."""
        tensor, windows = self._tensor, batch.inputs.windows.ravel()
        # Leave out the events with no question, but for enough to keep to a few shapes.
        count = (
            math.ceil(max(1, int(np.count_nonzero(batch.weights))) / ROWS_AT_ONCE) * ROWS_AT_ONCE
        )
        asked = np.sort((batch.weights == 0).argsort(kind="stable")[:count])
        questions, answers = batch.answers[0], items.row_of[batch.answers[1]]
        weights = batch.weights[questions] / np.bincount(questions)[questions]
        weights = weights.astype(np.float32)
        targets = Targets(tensor(asked.searchsorted(questions)), tensor(answers), tensor(weights))

        offsets = np.tile(items.offsets, (windows.max() + 1, 1))
        offsets[items.in_softmax_only(*batch.seen)] = MASKED
        # A window's own answers are in the softmax for certain, so they stand for no other item.
        offsets[windows[questions], answers] = 0
        rows, columns = items.in_softmax_only(*self._seen_in_window(batch, asked))
        width = len(items.offsets)
        wrong = np.isin(asked[rows] * width + columns, questions * width + answers, invert=True)
        return table_cross_entropy(
            users[tensor(asked)],
            items.table[:width],
            targets,
            (tensor(rows[wrong]), tensor(columns[wrong])),
            (tensor(offsets), tensor(windows[asked])),
        )

    def _seen_in_window(self, batch: TrainingBatch, asked: Ints) -> tuple[Ints, Ints]:
        """Each (question, item) that the question's own window shows, if those are masked."""
        windows, length = batch.inputs.windows, batch.items.shape[1]
        rows, places = np.divmod(asked if self._windows.mask_seen else asked[:0], length)
        shown = (windows[rows] == windows[rows, places, None]) & (
            np.arange(length) >= places[:, None]
        )
        return shown.nonzero()[0], batch.items[rows][shown]
