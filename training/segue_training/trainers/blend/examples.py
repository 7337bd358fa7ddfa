"""The reranker's training examples: held-out cases, run through the blend's own stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from segue.arrays import Array, Bools, Floats, Ints, owners, ranges
from segue.data.visits import Question, is_new_visit
from segue.ranking.blend import LARGEST_BATCH, Blend
from segue.ranking.features import Candidates
from segue.ranking.live_signals import LiveCandidates
from segue.search.lists import NO_SCORES, Lists, flatten
from segue.search.query import Query
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run

K = 10
FEWEST_CASES = 500
"""These are asked even if time is up, as it may be when the first of them compiles the kernels."""
VARIED = 0.25
"""This share of the cases is asked once more, with or without `at` and times."""


@dataclass(frozen=True)
class LabelledLists:
    """Candidate lists laid end to end."""

    features: Array
    """[candidates, features], in 16 bits."""
    is_right: Bools
    lengths: Ints
    users: Ints
    answers: Ints
    """How many right items each case has, whether among its candidates or not."""

    def __len__(self) -> int:
        return len(self.lengths)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def rows_of(self, lists: Ints) -> Ints:
        return ranges((self.lengths.cumsum() - self.lengths)[lists], self.lengths[lists])

    def select(self, lists: Ints) -> Self:
        rows = self.rows_of(lists)
        per_list = (self.lengths[lists], self.users[lists], self.answers[lists])
        return type(self)(self.features[rows], self.is_right[rows], *per_list)

    def answered(self, chosen: Bools | bool = True) -> Self:
        """Of the chosen lists, those that have a right item. The others teach nothing."""
        has_right = np.bincount(owners(self.lengths)[self.is_right], minlength=len(self)) > 0
        return self.select((has_right & chosen).nonzero()[0])


def gather(
    blend: Blend, data: Dataset, cases: Cases, most: int, run: Run
) -> Iterator[LabelledLists]:
    """Lists for the cases, a chunk at a time, until there are `most` or the time is up."""
    rng, asked = np.random.default_rng(run.seed), 0
    for chunk in cases.growing_chunks(LARGEST_BATCH):
        queries, chunk = varied(data.queries(chunk, K), chunk, data, rng)
        questions = np.array([query.question(data.summary.by_day) for query in queries])
        parts = []
        for question in np.unique(questions):
            rows = (questions == question).nonzero()[0]
            candidates, features = blend.gather([queries[row] for row in rows], Question(question))
            own = chunk[rows]
            parts.append(labelled(candidates, features, own.answers, own.users).answered())
        yield (lists := LabelledLists.join(parts))
        most, asked = most - len(lists), asked + len(chunk)
        if most <= 0 or (asked >= FEWEST_CASES and not run.seconds_left()):
            return


def labelled(
    candidates: Candidates | LiveCandidates,
    features: Floats,
    answers: Sequence[Ints] | Array,
    users: Ints,
) -> LabelledLists:
    right = Lists(*flatten([items[items >= 0] for items in answers]), NO_SCORES)
    is_right = candidates.signals.is_in(candidates.lists, right)
    totals = np.array([len(items) for items in answers])
    by_candidate = features.T.astype(np.float16, order="C")
    return LabelledLists(by_candidate, is_right, candidates.counts, users, totals)


def varied(
    queries: list[Query], cases: Cases, data: Dataset, rng: np.random.Generator
) -> tuple[list[Query], Cases]:
    """The queries and their cases, with some of them asked once more in another way."""
    again = ((rng.random(len(cases)) < VARIED) & (cases.ends > cases.starts)).nonzero()[0]
    more = [_varied(queries[row], cases[row : row + 1], data, rng) for row in again]
    return queries + more, cases[np.append(np.arange(len(cases)), again)]


def _varied(query: Query, case: Cases, data: Dataset, rng: np.random.Generator) -> Query:
    """The same question as a caller might also put it."""
    items, times, _ = query.history
    untimed = query.history._replace(times=np.full(len(items), np.nan))
    ways = [replace(query, history=untimed)]
    if case.question == Question.BASKET:
        ways += [replace(query, at=np.nan), replace(query, history=untimed, at=np.nan)]
    elif not is_new_visit(times[-1], case.times[0], data.summary.by_day):
        ways.append(replace(query, at=case.times[0]))
    return ways[rng.integers(len(ways))]
