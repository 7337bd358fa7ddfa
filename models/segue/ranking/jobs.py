"""A request as it passes from resolving to ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from segue.arrays import Ints
from segue.data.visits import Question
from segue.ranking.cursors import Scroll
from segue.ranking.mistakes import Mistake
from segue.ranking.model_choice import ModelKey
from segue.ranking.planning import Plan
from segue.ranking.request import ListRequest
from segue.ranking.steering.pins import Placed
from segue.search.query import NO_ITEMS, Query, ScoreScale

NONE_PLACED = Placed()


@dataclass(slots=True)
class Job:
    """A checked request, ready for `Recommender.run`."""

    plan: Plan
    query: Query
    question: Question | None
    """None when asking for similar items."""
    model_key: ModelKey
    """What will answer: `popular` in place of the model asked for, if no item is known."""
    fell_back: bool
    unknown_items: list[str]
    unknown_places: Placed = NONE_PLACED
    """Of the unknown candidates that may be shown, with `candidate_weight`."""
    scroll: Scroll | None = None
    above: Ints = field(default_factory=lambda: NO_ITEMS)
    """The last items that the cursor's earlier pages showed."""
    unplaced_pins: Sequence[Mistake] = ()
    """Ranking sets it."""

    @property
    def request(self) -> ListRequest:
        return self.plan.request

    @property
    def mistakes(self) -> list[Mistake]:
        return [*self.plan.mistakes, *self.unplaced_pins]

    def first_query(self, scale: ScoreScale) -> Query:
        steering = self.plan.steering
        return steering.first_query(self.query, scale) if steering else self.query

    def without(self, items: Ints) -> "Job":
        """The same job, with these items excluded too."""
        return replace(self, query=replace(self.query, allowed=self.query.allowed.without(items)))

    def unknown_ids(self) -> list[str]:
        """Those of `unknown_places`."""
        return [self.plan.unknown_candidates[~item] for item in self.unknown_places.items.tolist()]

    def keep_unknown(self, is_kept: list[bool], shown: int = 0) -> None:
        """Drop the other unknown candidates. Those kept move up past `shown` earlier items."""
        positions, items = self.unknown_places.only(np.array(is_kept, np.bool_))
        self.unknown_places = Placed(
            np.maximum(positions - shown, np.arange(len(items)) + 1), items
        )
