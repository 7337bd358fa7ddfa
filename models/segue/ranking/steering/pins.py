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
    placed, held, mistakes = dict[int, int](), list[int](), []
    for item, pin in pins.items():
        if (position := pin.position - shown) <= 0:
            continue
        if position > k and progress:
            held += [item] if allowed.has(item) else []
        elif position > k:
            mistakes.append(unplaced(pin, f"is past the list's end, as k is {k}"))
        elif not allowed.has(item):
            mistakes.append(unplaced(pin, "is seen, disliked, in the cart or shown already"))
        elif room and not len(room.take(np.array([item]), 1)):
            mistakes.append(unplaced(pin, "is over a limit of max_per"))
        else:
            placed[item] = position
    positions, items, later = (
        np.array([*own], np.int64) for own in (placed.values(), placed, held)
    )
    return PinsOfPage(Placed(positions, items), later, mistakes)


def ending_with(held: Ints, ranked: Ranked, k: int, room: Room | None) -> Ranked:
    """An endless list that has run out before these pins' positions ends with them."""
    most = k - len(ranked.items)
    last = held[room.take(held, most)] if room else held[:most]
    return Placed(np.full(len(last), k), last).put_in(ranked, k)
