"""Histories as model input. Training, evaluation and serving all cut their windows here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Bools, Floats, Ints

NO_LATER_RUN = np.array([2**62])


class History(NamedTuple):
    """One user's events, oldest first, with catalog items only."""

    items: Ints
    times: Floats
    """Unix seconds in 64 bits. All NaN if the history has no times."""
    types: Ints
    """1 + the position in the bundle's event types, or 0 for an unknown type."""

    def take(self, events: Ints | Bools | slice) -> "History":
        return History(self.items[events], self.times[events], self.types[events])


@dataclass(frozen=True, slots=True)
class Windows:
    """The newest events of several histories: newest first, padded on the right."""

    items: Ints
    """[batch, width]."""
    types: Ints
    """[batch, width]."""
    times: Floats
    """[batch, width + 1]: the extra event gives the oldest one its gap."""
    mask: Bools
    """[batch, width]: true where there is an event."""
    lengths: Ints
    """[batch]: each history's length before it was cut to the window."""


class Timeline:
    """Many histories laid end to end.

    A history, or any prefix of one, is a range `start:end` of it. So the prefixes of a log cost
    two integers each, not a padded copy.
    """

    def __init__(self, events: History) -> None:
        self.events = events
        # A run of one item reaches a model as its last event only.
        self._run_ends = np.concatenate(
            [(events.items[:-1] != events.items[1:]).nonzero()[0], NO_LATER_RUN]
        )

    @classmethod
    def join(cls, histories: Sequence[History]) -> tuple[Self, Ints, Ints]:
        """The timeline of these histories, with where each starts and ends."""
        lengths = np.array([len(history.items) for history in histories])
        ends = lengths.cumsum()
        return (
            cls(History(*map(np.concatenate, zip(*histories, strict=True)))),
            ends - lengths,
            ends,
        )

    def history(self, start: int, end: int) -> History:
        items, times, types = self.events
        return History(items[start:end], times[start:end], types[start:end])

    def lengths(self, starts: Ints, ends: Ints) -> Ints:
        """How many events each range has, once its runs are collapsed."""
        return self._run_ends.searchsorted(ends - 1) - self._run_ends.searchsorted(starts) + 1

    def windows(self, starts: Ints, ends: Ints, length: int) -> Windows:
        """The newest `length` events of each range. No range may be empty."""
        newest = self._run_ends.searchsorted(ends - 1)
        lengths = newest - self._run_ends.searchsorted(starts) + 1
        back = np.arange(min(length, lengths.max()) + 1)
        # Padding repeats the oldest event, so whatever is derived from it stays finite.
        runs = newest[:, None] - np.minimum(back, lengths[:, None] - 1)
        positions = np.minimum(self._run_ends[runs], ends[:, None] - 1)
        items, times, types = self.events
        return Windows(
            items=items[positions[:, :-1]],
            types=types[positions[:, :-1]],
            times=times[positions],
            mask=back[:-1] < lengths[:, None],
            lengths=lengths,
        )


def similar_lengths(lengths: Ints, call_cost: int = 24) -> list[Ints]:
    """Group rows so that little of each padded batch is padding.

    A group is split wherever that saves more padded events than one more call costs.
    """
    groups: list[Ints] = []
    waiting = [lengths.argsort(kind="stable")]
    while waiting:
        rows = waiting.pop()
        saved = np.arange(1, len(rows) + 1) * (lengths[rows[-1]] - lengths[rows])
        cut = saved.argmax()
        if saved[cut] > call_cost:
            waiting += [rows[: cut + 1], rows[cut + 1 :]]
        else:
            groups.append(rows)
    return groups
