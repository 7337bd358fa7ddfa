"""A request's `pin`: items at fixed positions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Ints
from segue.ranking.mistakes import Mistake, quoted
from segue.ranking.promotions import Pin
from segue.ranking.steering.quotas import Room
from segue.search.query import NO_ITEMS, Allowed, Ranked


class Placed(NamedTuple):
    """Items with their positions in one reply, which rise from 1."""

    positions: Ints = NO_ITEMS
    items: Ints = NO_ITEMS

    def only(self, kept: Bools | Ints | slice) -> "Placed":
        return Placed(self.positions[kept], self.items[kept])

    def put_in(self, ranked: Ranked, k: int) -> Ranked:
        """A list of at most k. An item whose position the list doesn't reach goes last."""
        if not len(self.items):
            return ranked
        pairs = zip(ranked.items.tolist(), ranked.scores.tolist(), strict=True)
        rows = list(pairs)[: k - len(self.items)]
        for position, item in zip(self.positions.tolist(), self.items.tolist(), strict=True):
            # It borrows its neighbour's score, so that scores still fall down the list.
            score = rows[min(position, len(rows)) - 1][1] if rows else 0.0
            rows.insert(position - 1, (item, score))
        items, scores = zip(*rows, strict=True)
        return Ranked(np.array(items), np.array(scores, np.float32))


class Progress(NamedTuple):
    """How far an endless list has come."""

    shown: int
    left: int
    """How many items it may yet show, this page's included."""
    above: Ints = NO_ITEMS
    """The last items shown."""


class PinsOfPage(NamedTuple):
    placed: Placed = Placed()
    held: Ints = NO_ITEMS
    """The items that wait for their positions on later pages."""
    mistakes: Sequence[Mistake] = ()


def unplaced(pin: Pin, cause: str) -> Mistake:
    return Mistake("pin", f"{quoted(pin.item_id)} at position {pin.position} {cause}.")


def place_pins(
    pins: dict[int, Pin], allowed: Allowed, k: int, room: Room | None, progress: Progress | None
) -> PinsOfPage:
    """`pins` is by item, in order of position. Those that are placed use their quotas."""
    if not pins:
        return PinsOfPage()
    shown = progress.shown if progress else 0
    ahead = Placed(np.array([pin.position - shown for pin in pins.values()]), np.array([*pins]))
    ahead = ahead.only(ahead.positions > 0)
    is_allowed = allowed.keeps(ahead.items)
    cause = "is seen, disliked, in the cart or shown already"
    causes = dict.fromkeys(ahead.items[~is_allowed & (ahead.positions <= k)].tolist(), cause)
    positions, items = ahead.only(is_allowed)
    if progress:  # In an endless list that is too short for them, the pins come last.
        positions = np.minimum(positions, progress.left - np.arange(len(items))[::-1])
    placed, later = Placed(positions, items).only(positions <= k), items[positions > k]
    if not progress:
        causes |= dict.fromkeys(later.tolist(), f"is past the list's end, as k is {k}")
    if room:
        fitting = placed.only(room.take(placed.items, k))
        over = np.setdiff1d(placed.items, fitting.items).tolist()
        placed, causes = fitting, causes | dict.fromkeys(over, "is over a limit of max_per")
    mistakes = [unplaced(pins[item], cause) for item, cause in causes.items()]
    return PinsOfPage(placed, later if progress else NO_ITEMS, mistakes)
