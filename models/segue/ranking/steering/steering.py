"""Steering, step by step:

    the candidates' order ──▶ boosts ──▶ diversity and max_per ──▶ pins

Filters, exclusions and availability are not here. They apply inside every search.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from segue.arrays import Ints
from segue.ranking.mistakes import Mistake
from segue.ranking.promotions import Pin
from segue.ranking.steering.boosts import FEWEST_BOOSTED, FIRST_ITEMS, Boosts
from segue.ranking.steering.candidates import CandidateOrder
from segue.ranking.steering.diversity import FEWEST_DIVERSIFIED, Diversifier
from segue.ranking.steering.pins import Placed, Progress, ending_with, place_pins
from segue.ranking.steering.quotas import HEADROOM, Room, fill, take_in_order
from segue.ranking.steering.search import Prefetched, Search
from segue.search.query import NO_ITEMS, Boosting, Explanation, Query, Ranked, ScoreScale


@dataclass(slots=True)
class Steering:
    """One request's steps. Each is None or empty unless the request asks for it."""

    order: CandidateOrder | None
    boosts: Boosts | None
    new_diversifier: Callable[[Ints], Diversifier] | None
    """It is given the items above the list."""
    new_room: Callable[[], Room] | None
    pins: dict[int, Pin]
    """By item, in order of position."""
    index_takes_boosts: bool
    """Whether ISDSRec's index can add boosts to its scores."""

    def first_query(self, query: Query, scale: ScoreScale) -> Query:
        """What to ask the model for, so that it is seldom asked again."""
        if self.order:  # A list that comes short is known to be whole.
            return query.searching(len(self.order.items) + 1, query.allowed)
        choice, pins = self._choice(query.k), len(self.pins)
        depth = choice + pins if choice > query.k else choice
        if not self.boosts:
            return query.searching(depth, query.allowed)
        # A model that applies the boosts needs no plain list. For any other, a long one is a bound.
        is_applied = scale.takes_boosts and self.index_takes_boosts and query.has_items
        first = query.searching(1 if is_applied else max(choice, FIRST_ITEMS) + pins, query.allowed)
        first.boosts = Boosting(self.boosts.logs, max(depth, FEWEST_BOOSTED))
        return first

    def apply(
        self,
        query: Query,
        model: Prefetched,
        scale: ScoreScale,
        progress: Progress | None,
        unknown: Placed,
    ) -> tuple[Ranked, Sequence[Mistake]]:
        """The final list, and the pins that it lacks. `unknown` are candidates with places."""
        room = self.new_room() if self.new_room else None
        pinned, held, mistakes = place_pins(self.pins, query.allowed, query.k, room, progress)
        allowed = query.allowed.without(pinned.items).without(held)
        rest = query.searching(query.k - len(pinned.items), allowed)
        above = np.concatenate([progress.above, pinned.items]) if progress else pinned.items
        ranked = self._choose(rest, model, scale, room, above)
        if len(unknown.items):
            due = max(np.count_nonzero(unknown.positions <= rest.k), rest.k - len(ranked.items))
            ranked = unknown.only(slice(due)).put_in(ranked, rest.k)
        # Quotas may cut a page short while items are left.
        has_run_out = len(ranked.items) < (min(1, rest.k) if room else rest.k)
        ranked = pinned.put_in(ranked, query.k)
        if has_run_out and len(held):
            ranked = ending_with(held, ranked, query.k, room)
        if query.explain:
            depth = max(self._choice(query.k), FIRST_ITEMS) if self.boosts else 0
            depth = max(depth, self.first_query(query, scale).k)
            by_model = model(query.searching(depth, query.allowed))
            pins = np.append(pinned.items, held)
            moves = self._moves(query.k, by_model.items, ranked.items, pins, room)
            reasons = (model.answer if model.boosted else by_model).explanation
            ranked.explanation = (reasons or {}) | {"rules": moves}
        return ranked, mistakes

    def _choice(self, k: int) -> int:
        """How many items the k are chosen from."""
        if self.new_diversifier:
            return max(k * HEADROOM, FEWEST_DIVERSIFIED)
        return k * HEADROOM if self.new_room else k

    def _choose(
        self, query: Query, model: Prefetched, scale: ScoreScale, room: Room | None, above: Ints
    ) -> Ranked:
        """The items that have no fixed position."""
        if not query.k:
            return Ranked(NO_ITEMS, np.zeros(0, np.float32))
        rescores = self.order or self.boosts or self.new_diversifier
        search = self._in_logs(query, model, scale) if rescores else model
        depth = self._choice(query.k)
        diversifier = self.new_diversifier(above) if self.new_diversifier else None
        if room:
            take = diversifier.take if diversifier else take_in_order
            ranked = fill(query, depth, search, room, take)
        elif diversifier:
            ranked = diversifier.take(search(query.searching(depth, query.allowed)), query.k, None)
        else:
            ranked = search(query)
        scores = scale.from_log(ranked.scores) if rescores else ranked.scores
        return Ranked(ranked.items, scores.astype(np.float32, copy=False))

    def _in_logs(self, query: Query, model: Prefetched, scale: ScoreScale) -> Search:
        """A search by log-likelihood, with the candidates' order and the boosts."""
        if model.boosted:
            return model.boosted
        search: Search = partial(_rescaled, model, scale)
        if self.order:
            search = self.order.rescored(search, query)
        return partial(self.boosts.search, search) if self.boosts else search

    def _moves(
        self, k: int, by_model: Ints, final: Ints, pinned: Ints, room: Room | None
    ) -> list[Explanation]:
        """Which step moved an item of the model's own top k, or of the final list.

        A position is null where the item is not in that list.
        """
        was, now = ({i: n for n, i in enumerate(own.tolist(), 1)} for own in (by_model, final))
        fits = room.fits() if room else None
        moves: list[Explanation] = []
        for item in dict.fromkeys([*now, *by_model[:k].tolist()]):
            move = {"item": item, "from": was.get(item), "to": now.get(item)}
            if item < 0:
                moves.append(move | {"rule": "candidate_weight"})
            elif item in pinned:
                moves.append(move | {"rule": "pin"})
            elif fits is not None and item not in now and not fits[item]:
                moves.append(move | {"rule": "max_per"})
            elif self.boosts and (log := float(self.boosts.logs[item])):
                factor = float(f"{np.exp(min(log, 700)):.5g}")
                moves.append(move | {"rule": "boost", "factor": factor})
            elif move["from"] != move["to"] and (self.order or self.new_diversifier):
                moves.append(move | {"rule": "candidate_weight" if self.order else "diversity"})
        return moves


def _rescaled(model: Search, scale: ScoreScale, query: Query) -> Ranked:
    ranked = model(query)
    return Ranked(ranked.items, scale.to_log(ranked.scores))
