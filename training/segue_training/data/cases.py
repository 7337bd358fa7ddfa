"""Held-out events as the three questions: each case is a request, with its right answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from segue.arrays import Array, Bools, Floats, Ints, places
from segue.data.event_log import EventLog
from segue.data.history import History, Timeline
from segue.data.mapped_log import MappedLog
from segue.data.visits import Question, visit_starts
from segue.search.query import NO_ITEMS
from segue_training.data.examples import growing_slices

LARGEST_CART = 5
"""A case's cart is a random half of its basket, up to this many items."""
MOST_PER_USER = 10
"""Caps one user's part in a figure."""


@dataclass(frozen=True)
class Cases:
    """Case `i` has the history `starts[i]:ends[i]` of the timeline."""

    question: Question
    timeline: Timeline
    starts: Ints
    ends: Ints
    users: Ints
    times: Floats
    """When the first right answer happened."""
    at: Floats
    """The request's `at`. A case of the next event has none, as in the papers."""
    carts: Array
    """Each case's sorted items."""
    answers: Array
    """Each case's right items. One that the catalog lacks is -1, and can't be found."""
    contexts: Array
    """Each case's `context`, which is that of its first right answer."""

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)[2:]})

    def histories(self) -> list[History]:
        return list(map(self.timeline.history, self.starts.tolist(), self.ends.tolist()))

    def sample(self, most: int, seed: int = 0) -> Self:
        """At most `most` cases, in random order, so that any first few are a fair sample."""
        return self[np.random.default_rng(seed).permutation(len(self))[:most]]

    def growing_chunks(self, largest: int = 256) -> Iterator[Self]:
        return (self[rows] for rows in growing_slices(len(self), largest))


class Questioner:
    """Turns events of one log into cases."""

    def __init__(self, log: MappedLog, of: EventLog, targets: Bools, by_day: bool) -> None:
        """`of` is the log that was mapped. `targets` marks its events of the types to predict."""
        self._log, self._targets, self._context, times = log, targets, of.context, of.times
        self._times = np.full(len(targets), np.nan) if times is None else times
        starts = visit_starts(self._times, np.diff(log.users, prepend=-1) != 0, by_day)
        self.visit_bounds = np.append(starts.nonzero()[0], len(starts))
        self._timed = times is not None

    def ask(
        self,
        next_events: Ints,
        held: Bools,
        most: int,
        per_user: int = MOST_PER_USER,
        seed: int = 0,
        with_visits: bool = True,
    ) -> dict[Question, Cases]:
        """At most `most` cases of each question that has any, in random order.

        `next_events` are the positions to ask the next event at. The visits are those with a
        `held` event, and only those events are right answers. Without `with_visits`, only the next
        event is asked.
        """
        rng, log, bounds = np.random.default_rng(seed), self._log, self.visit_bounds
        firsts = self._some(next_events, most, per_user, rng)
        carts = [NO_ITEMS] * len(firsts)
        asked = [self._cases(Question.NEXT_EVENT, firsts, carts, list(log.items[firsts, None]))]
        if self._timed and with_visits:
            right = held & self._targets
            has_answer = np.add.reduceat(right, bounds[:-1], dtype=np.int64) > 0
            starts, ends = log.before(bounds[:-1])
            returns = has_answer & held[bounds[:-1]] & (ends > starts)
            firsts = self._some(bounds[:-1][returns], most, per_user, rng)
            answers = [self._distinct(log.items[v][right[v]]) for v in self._visits(firsts)]
            carts = [NO_ITEMS] * len(firsts)
            asked.append(self._cases(Question.NEXT_VISIT, firsts, carts, answers))
            firsts = self._some(
                bounds[:-1][has_answer & (np.diff(bounds) > 1)], most, per_user, rng
            )
            asked.append(self._baskets(firsts, held, rng))
        return {cases.question: cases for cases in asked if len(cases)}

    def openings(self, held: Bools, most: int, seed: int = 0) -> Cases:
        """Returning users' visits. The right answers are only what each one opens with."""
        firsts, returns = self._held_visits(held, seed)
        return self._openings(firsts[returns & self._targets[firsts]][:most])

    def strangers(self, held: Bools, most: int, seed: int = 0) -> Cases:
        """Openings as if by users with no history.

        Users' first visits come first, and later ones make up the number.
        """
        firsts, returns = self._held_visits(held, seed)
        cases = self._openings(firsts[returns.argsort(kind="stable")[:most]])
        return replace(cases, ends=cases.starts)

    def _held_visits(self, held: Bools, seed: int) -> tuple[Ints, Bools]:
        """Their first events, in random order, and whether each has a history before it."""
        firsts, rng = self.visit_bounds[:-1], np.random.default_rng(seed)
        firsts = self._some(firsts[held[firsts]], len(firsts), MOST_PER_USER, rng)
        starts, ends = self._log.before(firsts)
        return firsts, ends > starts

    def _openings(self, firsts: Ints) -> Cases:
        answers = [
            self._distinct(self._log.items[visit][self._times[visit] == self._times[visit.start]])
            for visit in self._visits(firsts)
        ]
        return self._cases(Question.NEXT_VISIT, firsts, [NO_ITEMS] * len(firsts), answers)

    def _baskets(self, firsts: Ints, held: Bools, rng: np.random.Generator) -> Cases:
        kept, carts, answers = [], [], []
        for visit in self._visits(firsts):
            # Where a holdout cuts a visit in two, what follows the held events stays hidden.
            visit = slice(visit.start, visit.start + held[visit].nonzero()[0][-1] + 1)
            items, wanted = self._log.items[visit], self._targets[visit]
            learned = rng.permutation(np.unique(items[wanted & ~held[visit]]))
            fresh = np.setdiff1d(items[wanted & held[visit]], learned)
            basket = np.concatenate([learned, rng.permutation(fresh)])
            cart = basket[basket >= 0][: min(len(basket) // 2, LARGEST_CART)]
            rest = items[wanted & held[visit] & ~np.isin(items, [*cart, *learned])]
            if len(cart) and len(rest):
                kept.append(visit.start)
                carts.append(np.sort(cart))
                answers.append(self._distinct(rest))
        return self._cases(Question.BASKET, np.array(kept, np.int64), carts, answers)

    def _visits(self, firsts: Ints) -> list[slice]:
        ends = self.visit_bounds[self.visit_bounds.searchsorted(firsts, "right")]
        return list(map(slice, firsts.tolist(), ends.tolist()))

    def _some(self, positions: Ints, most: int, per_user: int, rng: np.random.Generator) -> Ints:
        shuffled = rng.permutation(positions)
        by_user = self._log.users[shuffled].argsort(kind="stable")
        kept = by_user[places(self._log.users[shuffled][by_user]) < per_user]
        return shuffled[np.sort(kept)[:most]]

    @staticmethod
    def _distinct(items: Ints) -> Ints:
        """Unknown items can't be told apart, so each of their events stays an answer."""
        return np.concatenate([items[items < 0], np.unique(items[items >= 0])])

    def _cases(
        self, question: Question, firsts: Ints, carts: Sequence[Ints], answers: Sequence[Ints]
    ) -> Cases:
        times = self._times[firsts]
        starts, ends = self._log.before(firsts)
        rows = [{}] * len(firsts) if self._context is None else self._context[firsts].to_dicts()
        contexts = ({name: value for name, value in row.items() if value} for row in rows)
        return Cases(
            question,
            self._log.timeline,
            starts,
            ends,
            users=self._log.users[firsts],
            times=times,
            at=np.full(len(firsts), np.nan) if question == Question.NEXT_EVENT else times,
            carts=np.fromiter(carts, object, len(carts)),
            answers=np.fromiter(answers, object, len(answers)),
            contexts=np.fromiter(contexts, object, len(firsts)),
        )
