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
from segue.ranking.steering.boosts import Boosts
from segue.ranking.steering.candidates import CandidateOrder
from segue.ranking.steering.diversity import Diversifier
from segue.ranking.steering.pins import Placed, Progress, place_pins
from segue.ranking.steering.quotas import HEADROOM, Room, fill, take_in_order
from segue.ranking.steering.search import Search
from segue.search.query import NO_ITEMS, Explanation, Query, Ranked, ScoreScale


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

    def depth(self, k: int, scale: ScoreScale) -> int:
        """How many items to ask the model for, so that it is seldom asked again."""
        if self.order:
            return len(self.order.items) + 1  # A list that comes short is known to be whole.
        depth = max(self._choice(k, scale), scale.boost_depth if self.boosts else 0)
        return depth + len(self.pins) if depth > k else k

    def apply(
        self,
        query: Query,
        model: Search,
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
        due = max(int(np.count_nonzero(unknown.positions <= rest.k)), rest.k - len(ranked.items))
        ranked = unknown.only(slice(due)).put_in(ranked, rest.k)
        ranked = pinned.put_in(ranked, query.k)
        if query.explain:
            by_model = model(query.searching(self.depth(query.k, scale), query.allowed))
            moves = self._moves(query.k, by_model.items, ranked.items, pinned.items, room)
            ranked.explanation = (by_model.explanation or {}) | {"rules": moves}
        return ranked, mistakes

    def _choice(self, k: int, scale: ScoreScale) -> int:
        """How many items the k are chosen from."""
        if self.new_diversifier:
            return max(k * HEADROOM, scale.boost_depth)
        return k * HEADROOM if self.new_room else k

    def _choose(
        self, query: Query, model: Search, scale: ScoreScale, room: Room | None, above: Ints
    ) -> Ranked:
        """The items that have no fixed position."""
        if not query.k:
            return Ranked(NO_ITEMS, np.zeros(0, np.float32))
        rescores = self.order or self.boosts or self.new_diversifier
        search = partial(_in_logs, model, scale) if rescores else model
        if self.order:
            search = self.order.rescored(search, query)
        if self.boosts:
            search = partial(self.boosts.search, search, scale.boost_depth)
        depth = self._choice(query.k, scale)
        diversifier = self.new_diversifier(above) if self.new_diversifier else None
        if room:
            take = diversifier.take if diversifier else take_in_order
            ranked = fill(query, depth, search, room, take)
        elif diversifier:
            ranked = diversifier.take(search(query.searching(depth, query.allowed)), query.k, None)
        else:
            ranked = search(query)
        scores = scale.from_log(ranked.scores) if rescores else ranked.scores
        return Ranked(ranked.items, scores.astype(np.float32))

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


def _in_logs(model: Search, scale: ScoreScale, query: Query) -> Ranked:
    ranked = model(query)
    return Ranked(ranked.items, scale.to_log(ranked.scores))
