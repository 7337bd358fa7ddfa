"""What the network reads of a history, and how it is told the question.

Training and serving share these rules. Time reaches the network only as pauses between events.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.data.history import similar_lengths
from segue.data.visits import Question
from segue.kernels.definitions import BASKET, NEXT_EVENT, NEXT_VISIT
from segue.kernels.events import read_windows
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.config import TrainedIsdsrec

QUESTIONS = {
    Question.NEXT_EVENT: NEXT_EVENT,
    Question.NEXT_VISIT: NEXT_VISIT,
    Question.BASKET: BASKET,
}


class Events(NamedTuple):
    """Events of many histories, laid end to end, oldest first."""

    items: Ints
    types: Ints
    pauses: Floats
    """Seconds since the event before, or UNKNOWN, or FIRST."""

    def take(self, positions: Ints) -> "Events":
        return Events(self.items[positions], self.types[positions], self.pauses[positions])


class Inputs(NamedTuple):
    """The served graph's inputs beside the items and the step."""

    types: Ints
    """[batch, length], newest first."""
    pauses: Floats
    """[batch, length]."""
    windows: Ints
    """[batch, length]: 0 for padding. Events see each other only if they have the same number."""
    questions: Ints
    """[batch, 1]: a value of QUESTIONS."""
    waits: Floats
    """[batch, 1]: seconds from the newest event to the moment asked about, or UNKNOWN."""


def places_in_ties(pauses: Floats) -> Ints:
    """How many events of the same time come before each one."""
    positions = np.arange(len(pauses))
    return positions - np.maximum.accumulate(positions * (pauses != 0))


def most_tied(max_length: int) -> int:
    """The lines read of one invoice, so that a window always reaches the invoices before it."""
    return max(1, max_length // 2)


def read(batch: QueryBatch, trained: TrainedIsdsrec) -> tuple[Ints, Inputs]:
    """The batch's items [batch, length], and the other inputs."""
    longest = trained.settings.max_length
    tied = most_tied(longest) if trained.unordered_ties else 0
    rules = trained.scales.timed, trained.by_day, longest, tied
    items, *inputs = read_windows(*batch.sequences, batch.ats, *rules)
    return items, Inputs._make(inputs)


def in_groups(items: Ints, inputs: Inputs) -> Iterator[tuple[Sequence[int], Ints, Inputs]]:
    """Rows of similar length, as a graph on a CPU spends more on padding than on further calls."""
    lengths = inputs.windows.sum(axis=1)
    for rows in similar_lengths(lengths):
        own = rows, slice(lengths[rows[-1]])
        yield rows.tolist(), items[own], Inputs._make(part[own] for part in inputs)
