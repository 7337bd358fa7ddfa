"""What the network reads of a history, and how it is told the question.

Training and serving share these rules. Time reaches the network only as pauses between events.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.data.history import similar_lengths
from segue.data.visits import Question
from segue.kernels.events import FIRST, UNKNOWN, newest_windows, not_reloads, pauses_of
from segue.scorers.batch import QueryBatch
from segue.scorers.isdsrec.config import TrainedIsdsrec
from segue.search.query import Query

QUESTIONS = {Question.NEXT_EVENT: 0, Question.NEXT_VISIT: 1, Question.BASKET: 2}
SCRAMBLE = 2_654_435_761
"""Multiplied into a catalog index, it gives an order that has nothing to do with the item."""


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


def read(
    batch: QueryBatch, trained: TrainedIsdsrec, in_groups: bool
) -> Iterator[tuple[Ints, Ints, Inputs]]:
    """Rows of the batch, with their items [rows, length] and inputs.

    `in_groups` divides the rows by length, which on a CPU saves more than the extra calls cost.
    """
    offsets, _, items, times, types = batch.sequences
    pauses, size = pauses_of(times, offsets[:-1]), len(batch.queries)
    questions, waits = np.zeros((size, 1), np.int64), np.empty((size, 1), np.float32)
    waits.fill(UNKNOWN)
    if trained.scales.timed:
        for row, query in enumerate(batch.queries):
            if len(query.cart) or query.at == query.at:
                asked = _ask(query, pauses[: offsets[row + 1]], trained.by_day)
                questions[row, 0], waits[row, 0] = asked
    else:
        np.minimum(pauses, UNKNOWN, out=pauses)

    events = _in_reading_order(Events(items, types, pauses), trained)
    items, types, pauses, present = newest_windows(offsets, *events, trained.settings.max_length)
    if size == 1 or not in_groups:
        yield np.arange(size), items, Inputs(types, pauses, present, questions, waits)
        return
    lengths = present.sum(axis=1)
    for rows in similar_lengths(lengths):
        own = rows, slice(lengths[rows[-1]])
        yield (
            rows,
            items[own],
            Inputs(types[own], pauses[own], present[own], questions[rows], waits[rows]),
        )


def _ask(query: Query, pauses: Floats, by_day: bool) -> tuple[int, float]:
    """The query's question and wait. `pauses` ends with its events, and the cart's are set."""
    question, wait = query.question(by_day), query.at - query.last_time
    wait = wait if wait >= 0 else UNKNOWN
    if question is Question.BASKET:
        pauses[-len(query.cart) :] = 0
        pauses[-len(query.cart)] = wait if len(query.history.times) else FIRST
        return QUESTIONS[question], UNKNOWN
    # Within a visit, the moment of a request says nothing of when the next event will come.
    return QUESTIONS[question], wait if question is Question.NEXT_VISIT else 0


def _in_reading_order(events: Events, trained: TrainedIsdsrec) -> tuple[Ints, Ints, Floats, Bools]:
    """The events, and which of them are read.

    Where ties are sets, they are put in a fixed order, so that the order of an invoice's lines
    can't change the answer.
    """
    items, types, pauses = events
    if not trained.unordered_ties:
        return *events, not_reloads(*events)
    order = np.lexsort((types, items * SCRAMBLE % 2**32, (pauses != 0).cumsum()))
    items, types = items[order], types[order]
    kept = not_reloads(items, types, pauses)
    if len(kept) > (most := most_tied(trained.settings.max_length)):
        kept[kept.copy()] = places_in_ties(pauses[kept]) < most
    return items, types, pauses, kept
