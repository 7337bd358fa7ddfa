"""The question that the causal form is asked after each event of a log, and its right answers."""

from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.bundle.manifest import Holdout
from segue.data.visits import Question, visit_starts
from segue.kernels.events import FIRST, UNKNOWN
from segue.scorers.isdsrec.events import QUESTIONS

MOST_ANSWERS = 32
"""Of a larger visit, a question is trained on this many items."""

WITHOUT_AT, WITH_AT, REST_OF_VISIT, VISIT_AFTER = range(4)
"""Ways of asking. The last skips the rest of a visit, as if only part of it had been bought.
Where a visit ends, all but the first ask about the next visit."""
BASKET_LOG_SHARES = (0.1, 0.05, 0.45, 0.4)
OTHER_LOG_SHARES = (0.8, 0.1, 0.1, 0.0)
"""How often each way is drawn. A log lies between the two, by its share of baskets."""


class Asked(NamedTuple):
    """One question for each event."""

    questions: Ints
    waits: Floats
    first_answers: Ints
    """Where its answers begin among the log's targets, which are in the order of the events."""
    answer_counts: Ints


class QuestionSampler:
    def __init__(
        self, pauses: Floats, times: Floats | None, by_day: bool, holdout: Holdout
    ) -> None:
        """For all users' events, laid end to end. With no times, only the next event is asked."""
        self._times = times
        is_first = pauses == FIRST
        self._user_ends = group_ends(is_first)
        # The next event may be any line of an invoice whose order is noise.
        self.tie_ends = group_ends((pauses != 0) | (not holdout.shuffle_ties))
        self._visit_ends = (
            self.tie_ends if times is None else group_ends(visit_starts(times, is_first, by_day))
        )
        baskets = holdout.basket_share
        self._shares = np.dot([baskets, 1 - baskets], [BASKET_LOG_SHARES, OTHER_LOG_SHARES])

    def draw(self, is_target: Bools, rng: np.random.Generator) -> Asked:
        """A question's answers are the targets in one range of the events that follow it."""
        count, visit_ends = len(is_target), self._visit_ends
        following = np.arange(1, count + 1, dtype=np.int32)
        goes_on, returns = following < visit_ends, visit_ends < self._user_ends
        # Drawn blind to what follows, or a missing `at` would itself say something about it.
        ways = rng.choice(np.arange(4, dtype=np.int8), count, p=self._shares)
        if self._times is None:
            ways[:] = WITHOUT_AT
        next_visit = returns & np.where(goes_on, ways == VISIT_AFTER, ways != WITHOUT_AT)
        basket = goes_on & ~next_visit & (ways >= REST_OF_VISIT)
        questions = np.zeros(count, np.int8)
        questions[next_visit] = QUESTIONS[Question.NEXT_VISIT]
        questions[basket] = QUESTIONS[Question.BASKET]

        starts = np.where(next_visit, visit_ends, following)
        first = np.minimum(starts, count - 1)
        ends = np.where(next_visit | basket, visit_ends[first], self.tie_ends[first])
        targets_before = np.append(False, is_target).cumsum(dtype=np.int32)
        counts = (targets_before[ends] - targets_before[starts]) * (starts < self._user_ends)

        waits = np.full(count, UNKNOWN, np.float32)
        waits[goes_on & (ways == WITH_AT)] = 0
        if self._times is not None:
            waits[next_visit] = self._times[first[next_visit]] - self._times[next_visit]
        return Asked(questions, waits, targets_before[starts], np.minimum(counts, MOST_ANSWERS))


def group_ends(is_start: Bools) -> Ints:
    """For each element, where its group ends."""
    edges = np.append(is_start.nonzero()[0], len(is_start)).astype(np.int32)
    return edges[1:].repeat(np.diff(edges))
