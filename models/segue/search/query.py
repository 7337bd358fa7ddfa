"""The seam between the recommender and its models. Items here are catalog indices.

Nothing changes an `Allowed` or a `Query`. They are not frozen only because that is slow to build.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from segue.arrays import Bools, Floats, Ints, is_in
from segue.data.history import History
from segue.data.visits import Question, question_of

Explanation = dict[str, Any]
"""Plain JSON, except that every key `item` holds a catalog index, to be replied as `item_id`."""


@dataclass(slots=True)
class Allowed:
    """The items that one query may return: those in `mask`, less `excluded`."""

    excluded: Ints
    mask: Bools | None = None
    """[catalog], or None for every item. Queries share it, so it is never written to."""

    def has(self, item: int) -> bool:
        return bool(self.mask is None or self.mask[item]) and item not in self.excluded

    def keeps(self, items: Ints) -> Bools:
        kept = ~is_in(items, np.sort(self.excluded))
        return kept if self.mask is None else kept & self.mask[items]

    def within(self, mask: Bools) -> "Allowed":
        return Allowed(self.excluded, mask if self.mask is None else self.mask & mask)

    def without(self, items: Ints) -> "Allowed":
        if not len(items):
            return self
        return Allowed(
            np.concatenate([self.excluded, items]) if len(self.excluded) else items, self.mask
        )

    def as_mask(self, size: int) -> Bools:
        """A new mask over a catalog of `size` items."""
        mask = np.ones(size, np.bool_) if self.mask is None else self.mask.copy()
        mask[self.excluded] = False
        return mask


NO_ITEMS: Ints = np.zeros(0, np.int64)
EVERYTHING = Allowed(NO_ITEMS)


class Boosting(NamedTuple):
    """Asks for a second list: the k best by log-likelihood plus `logs`."""

    logs: Floats
    """[catalog], in 32 bits."""
    k: int

    def best(self, items: Ints, scores: Floats) -> "Ranked":
        return Ranked.best(items, scores + self.logs[items], self.k)


@dataclass(slots=True)
class Query:
    history: History
    k: int
    allowed: Allowed
    explain: bool = False
    at: float = math.nan
    """The moment that the list is for, in Unix seconds. No event of the history is later."""
    cart: Ints = field(default_factory=lambda: NO_ITEMS)
    """Distinct and sorted. A bundle's own models are given a history, a cart or both."""
    context: Mapping[str, str] = field(default_factory=dict)
    shared: dict[Hashable, Any] | None = None
    """Where the searches of one request keep work for each other, such as the user's vector.

    A request that searches more than once gives all its queries the same new dictionary.
    """
    boosts: Boosting | None = None
    """A model may pass them over. Steering then finds the boosted items by further searches."""

    def searching(self, k: int, allowed: Allowed) -> "Query":
        """Another search for the same user. It is several times quicker than `replace`."""
        user = self.at, self.cart, self.context, self.shared
        return Query(self.history, k, allowed, self.explain, *user, self.boosts)

    @property
    def has_items(self) -> bool:
        return bool(len(self.history.items) or len(self.cart))

    @property
    def last_time(self) -> float:
        """Of the history's last event, or NaN."""
        return float(self.history.times[-1]) if len(self.history.times) else math.nan

    def question(self, by_day: bool) -> Question:
        return question_of(self.last_time, self.at, len(self.cart) > 0, by_day)

    def sequence(self) -> History:
        """The history and then the cart, for a model that reads one list of events."""
        if not len(self.cart):
            return self.history
        items, times, types = self.history
        last = self.last_time  # A history with no times leaves its cart with none.
        now = self.at if not len(times) or self.at > last else last
        return History(
            np.concatenate([items, self.cart]),
            np.concatenate([times, np.full(len(self.cart), now)]),
            np.concatenate([types, np.zeros(len(self.cart), types.dtype)]),
        )


@dataclass(slots=True)
class Ranked:
    """Distinct allowed items, best first: k of them, or all there are."""

    items: Ints
    scores: Floats
    explanation: Explanation | None = None
    boosted: "Ranked | None" = None
    """The list that `Query.boosts` asks for, if the model can make it. The other may be empty."""

    def with_boosted(self) -> list[int]:
        """The items of both lists."""
        return [*self.items.tolist(), *(self.boosted.items.tolist() if self.boosted else ())]

    @classmethod
    def best(cls, items: Ints, scores: Floats, k: int) -> "Ranked":
        """The k of these items that score highest. Of equals, the one listed first."""
        order = (-scores).argsort(kind="stable")[:k]
        return cls(items[order], scores[order])


class ScoreScale(NamedTuple):
    """How a model's scores relate to likelihoods, so that a boost means the same with each."""

    temperature: float = 1.0
    """The scores are log-likelihoods times this, up to a constant."""
    smoothing: float | None = None
    """If set, the scores are counts, and a likelihood is in proportion to a count plus this."""
    takes_boosts: bool = False
    """Whether the model applies `Query.boosts` for a user that it knows, if its index can."""

    def to_log(self, scores: Floats) -> Floats:
        scores = scores.astype(np.float64)
        if self.smoothing is None:
            return scores / self.temperature
        return np.log(scores + self.smoothing)

    def from_log(self, logs: Floats) -> Floats:
        if self.smoothing is None:
            return logs * self.temperature
        return np.exp(np.minimum(logs, 80)) - self.smoothing  # More would overflow 32 bits.


class Scorer(Protocol):
    """One model in one mode. A query's answer never depends on the others in its batch."""

    def rank(self, queries: Sequence[Query]) -> list[Ranked]: ...


Modes = Mapping[str | None, Scorer]
"""A model's scorer for each of its modes. A model without modes has the one key None."""
