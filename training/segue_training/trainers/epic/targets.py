"""What EPIC is asked to predict after each history, and the masked states that it is asked in."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from segue.arrays import Floats, Ints
from segue.kernels.definitions import MASK, POSITIONS
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.scorer import IsdsrecScorer
from segue_training.data.dataset import Dataset
from segue_training.data.examples import Examples
from segue_training.loop.run import Run

TEACHER_ITEMS = 32
CHUNK = 256
MOST_TAUGHT = 250_000
"""Examples that ISDSRec is asked about. Its answers are consistent, so more would add little."""
ALL_MASKED_SHARE = 1 / POSITIONS


@dataclass(frozen=True)
class SoftTargets:
    """The examples to train on, each with its next item and then the teacher's best guesses."""

    examples: Examples
    chances: Floats
    """[examples]: of being in an epoch."""
    items: Ints
    """[examples, 1 + guesses]."""
    beliefs: Floats
    """[examples, guesses], summing to 1."""
    users: Floats
    """[examples, dim]: the teacher's user vectors, in 16 bits."""

    @classmethod
    def untaught(cls, data: Dataset) -> Self:
        examples, nothing = data.examples, np.zeros((len(data.examples), 0), np.float32)
        return cls(examples, data.weights, examples.targets[:, None], nothing, nothing)

    @classmethod
    def taught(cls, data: Dataset, teacher: IsdsrecScorer, run: Run) -> Self:
        """As many examples as there is time for. One next item says little about 1,024 codes,
        and the teacher's list says much more.
        """
        rng = np.random.default_rng(run.seed)
        chosen = (rng.random(len(data.weights)) < data.weights).nonzero()[0]
        examples = data.examples[rng.permutation(chosen)[:MOST_TAUGHT]]
        items = np.repeat(examples.targets.astype(np.int32)[:, None], 1 + TEACHER_ITEMS, axis=1)
        beliefs = np.zeros((len(examples), TEACHER_ITEMS), np.float32)
        users = np.empty((len(examples), teacher.table.shape[1]), np.float16)
        trained = np.arange(len(data.catalog)) < data.summary.trained_items
        done = 0
        while done < len(examples) and (run.seconds_left() or not done):
            queries = data.queries(examples[done : done + CHUNK], TEACHER_ITEMS, among=trained)
            batch = QueryBatch(queries, len(trained))
            users[done : done + CHUNK], best, _ = teacher.search(batch, batch.counts)
            for row, ranked in enumerate(best.ranked(), done):
                odds = np.exp(ranked.scores - ranked.scores[:1])
                items[row, 1 : 1 + len(odds)] = ranked.items
                beliefs[row, : len(odds)] = odds / odds.sum()
            done += len(queries)
            run.reporter.progress("epic: asking ISDSRec", done / len(examples))
        return cls(examples[:done], np.ones(done), items[:done], beliefs[:done], users[:done])

    def weights(self, rows: Ints, distillation: float) -> Floats:
        """[rows, 1 + guesses]: the teacher has the share `distillation`, the next item the rest."""
        taught = self.beliefs[rows] * distillation
        return np.column_stack([1 - taught.sum(axis=1), taught])

    def draw(self, rows: Ints, weights: Floats, count: int, rng: np.random.Generator) -> Ints:
        """[rows, count]: items drawn by weight."""
        draws = rng.random((len(rows), count, 1))
        columns = (draws > weights.cumsum(axis=1)[:, None, :-1]).sum(axis=-1)
        return self.items[rows[:, None], columns].astype(np.int64)


def mask_states(sids: Ints, resolve: int, rng: np.random.Generator) -> Ints:
    """Hide codes of [rows, states, 4], leaving only states of the kinds that the search visits.

    With `resolve` at 3 and one state a row, the number masked is uniform in 1–4, as published.
    Of several states a row, the first is the all-masked one.
    """
    resolved = rng.integers(1, resolve + 1, sids.shape[:2])
    resolved[:, 0] *= (sids.shape[1] == 1) & (rng.random(len(sids)) >= ALL_MASKED_SHARE)
    turns = rng.random(sids.shape).argsort(axis=-1)
    return np.where(turns < resolved[..., None], sids, MASK).astype(np.int64)
