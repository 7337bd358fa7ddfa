"""A log as the causal form trains on it: full rows of events, each with a question to answer.

All users' events are laid end to end and cut into rows, so a row may hold several short windows,
and a long history is cut at new places in each epoch. Nothing is padded but the last row.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints, owners, ranges
from segue.kernels.events import FIRST, UNKNOWN, not_reloads, pauses_of
from segue.scorers.isdsrec.events import Events, Inputs, most_tied, places_in_ties
from segue_training.config.settings import IsdsrecSettings
from segue_training.data.dataset import Dataset
from segue_training.loop.distributed import own_share, world_size
from segue_training.trainers.isdsrec.questions import Asked, QuestionSampler

LONGEST_SEEN = 500
"""How far before a window training looks for the items that its user has already met."""
HALF_LIFE = 0.12
"""A target's extra weight halves with each such share of the log's events that is newer."""


class TrainingBatch(NamedTuple):
    items: Ints
    """[rows, length], newest first."""
    inputs: Inputs
    """With a question after every event. Windows are numbered from 1 across the batch."""
    weights: Floats
    """[rows × length]: each question's part in the loss. 0 where there is no answer."""
    answers: tuple[Ints, Ints]
    """Each (question, item) that is right."""
    seen: tuple[Ints, Ints]
    """Each (window, item) that its user met before that window began."""


class _Epoch(NamedTuple):
    events: Events
    asked: Asked
    targets: Ints
    """The items of the events that may be answers."""
    positions: Ints
    """The events to read, in order."""
    weights: Floats
    """Of the question after each of those."""


class TrainingWindows:
    def __init__(self, data: Dataset, settings: IsdsrecSettings, timed: bool) -> None:
        self._settings, self._unordered = settings, data.unordered_ties
        self._tie_noise = max(data.holdout.tie_noise, self._unordered)
        self.mask_seen = data.exclude_seen if settings.mask_seen is None else settings.mask_seen
        items, times, types = data.events()
        firsts = np.diff(data.training_events.users, prepend=-1).nonzero()[0]
        pauses = pauses_of(times, firsts)
        is_read = not_reloads(items.astype(np.int64), types.astype(np.int64), pauses)
        events = Events(items.astype(np.int32), types.astype(np.int16), pauses)
        weights = np.zeros(len(items), np.float32)
        weights[data.event_positions.searchsorted(data.examples.positions)] = data.weights
        kept = (is_read | (weights > 0)).nonzero()[0]
        self._events, self._weights, times = events.take(kept), weights[kept], times[kept]

        pauses = self._events.pauses
        if not timed:
            np.minimum(pauses, UNKNOWN, out=pauses)
        self._user_starts = (pauses == FIRST).nonzero()[0]
        self._users = (pauses == FIRST).cumsum(dtype=np.int32) - 1
        self._questions = QuestionSampler(
            pauses, times if timed else None, data.summary.by_day, data.holdout
        )
        self._read = np.ones(len(pauses), np.bool_)
        self._emphasis = np.ones(len(pauses), np.float32)
        if self._unordered:
            places, most = places_in_ties(pauses), most_tied(settings.max_length)
            self._read = places < most
            # A large invoice is followed by many questions, but it is still only one visit.
            lines = self._questions.tie_ends - np.arange(len(pauses)) + places
            self._emphasis /= np.sqrt(np.minimum(lines, most))
        self._read_before = self._read.cumsum(dtype=np.int32)
        self._freshness = _freshness(times, settings.oldest_weight if timed else None)
        self.events_per_epoch = len(self._epoch(np.random.default_rng(0)).positions)

    def batches(self, steps: int, rows: int, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        """One epoch, as `steps` batches of `rows` rows."""
        epoch, length = self._epoch(rng), self._settings.max_length
        order = rng.permutation(math.ceil(len(epoch.positions) / length))
        totals = np.add.reduceat(epoch.weights, np.arange(0, len(epoch.weights), length))
        for chosen in np.resize(order, (steps, rows)):
            slots = own_share(chosen)[:, None] * length + np.arange(length)[::-1]
            batch = self._batch(epoch, slots, rng)
            # Gradients are averaged over processes, so their weights average to 1.
            total = max(totals[chosen].sum() / world_size(), 1e-9)
            yield batch._replace(weights=batch.weights / total)

    def _epoch(self, rng: np.random.Generator) -> _Epoch:
        (items, types, pauses), weights = self._events, self._weights
        if self._tie_noise:
            ties = (pauses != 0).cumsum()
            is_shuffled = (rng.random(ties[-1] + 1) < self._tie_noise)[ties]
            order = (ties + is_shuffled * rng.random(len(items)) / 2).argsort(kind="stable")
            items, types, weights = items[order], types[order], weights[order]
        targets = (weights > 0).nonzero()[0]
        asked = self._questions.draw(weights > 0, rng)
        first_answers = targets.take(asked.first_answers, mode="clip")
        weights = weights[first_answers] * (asked.answer_counts > 0)
        positions, chances = self._choose(weights, rng)
        emphasis = (weights * self._freshness[first_answers] * self._emphasis)[positions]
        events = Events(items, types, pauses)
        return _Epoch(events, asked, items[targets], positions, emphasis / chances)

    def _choose(self, weights: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """The events of this epoch, with users in a new order, and the chance that each had.

        Each history is divided into stretches of a window's length, counted from its last
        question. A stretch is read with the chance of its weightiest question, so a warm start
        reads all that hold new events, and a share of the others.
        """
        positions = self._read.nonzero()[0]
        users, weights = self._users[positions], weights[positions]
        last_asked = np.full(len(self._user_starts), -1)
        np.maximum.at(last_asked, users[weights > 0], (weights > 0).nonzero()[0])
        stretches = (last_asked[users] - np.arange(len(users))) // self._settings.max_length
        is_start = (np.diff(users, prepend=-1) != 0) | (np.diff(stretches, prepend=0) != 0)
        chances = np.maximum.reduceat(weights, is_start.nonzero()[0])
        stretch_of = is_start.cumsum() - 1
        chosen = (rng.random(len(chances)) < chances)[stretch_of].nonzero()[0]
        if not len(chosen):
            chosen = (stretch_of == chances.argmax()).nonzero()[0]
        counts = np.bincount(users[chosen])
        order = rng.permutation(len(counts))
        chosen = chosen[ranges((counts.cumsum() - counts)[order], counts[order])]
        return positions[chosen], chances[stretch_of[chosen]]

    def _batch(self, epoch: _Epoch, slots: Ints, rng: np.random.Generator) -> TrainingBatch:
        """slots: [rows, length], places in the epoch's order of events."""
        present = slots < len(epoch.positions)
        slots = slots * present
        positions = epoch.positions[slots]
        items, types, pauses = epoch.events.take(positions)
        # A window ends with its row, with its user's history, and where a stretch was left out.
        users, read_before = self._users[positions], self._read_before[positions]
        is_newest = np.ones(slots.shape, np.bool_)
        is_newest[:, 1:] = (np.diff(users) != 0) | (np.diff(read_before) != -1)
        windows = is_newest.cumsum().reshape(slots.shape)

        # Requests may come without times or types, so some windows do too. A cart's items are
        # known to be together even then.
        share = self._settings.detail_dropout
        no_times, no_types, no_gaps = (rng.random((3, windows.max() + 1)) < share)[:, windows]
        no_gaps &= self._unordered
        pauses[(no_times & (pauses >= 0)) | (no_gaps & (pauses > 0))] = UNKNOWN
        questions, waits, first_answers, counts = Asked._make(c[positions] for c in epoch.asked)
        waits[no_times] = UNKNOWN

        weights = (epoch.weights[slots] * present).ravel()
        counts = counts.ravel() * (weights > 0)
        answers = owners(counts), epoch.targets[ranges(first_answers.ravel(), counts)]
        oldest = np.minimum.reduceat(positions.ravel(), is_newest.ravel().nonzero()[0])
        earlier = np.minimum(oldest - self._user_starts[self._users[oldest]], LONGEST_SEEN)
        earlier *= self.mask_seen
        seen = owners(earlier) + 1, epoch.events.items[ranges(oldest - earlier, earlier)]
        types, questions = (types * ~no_types).astype(np.int64), questions.astype(np.int64)
        inputs = Inputs(types, pauses, windows, questions, waits)
        return TrainingBatch(items, inputs, weights, answers, seen)


def _freshness(times: Floats, oldest_weight: float | None) -> Floats:
    """Each event's weight as a target, from 1 for the newest down to `oldest_weight`."""
    if oldest_weight is None:
        return np.broadcast_to(np.float32(1), times.shape)
    newer = 1 - np.sort(times).searchsorted(times, "right") / len(times)
    return (oldest_weight + (1 - oldest_weight) * 0.5 ** (newer / HALF_LIFE)).astype(np.float32)
