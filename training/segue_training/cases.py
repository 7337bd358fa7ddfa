"""Prefixes of a log with the item that came next: what is trained on, and what is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from segue.arrays import Array, Ints, owners, ranges
from segue.history import History, Timeline
from segue.mapped_log import MappedLog

LONGEST_SEEN = 500
"""How far back training looks for the items that a user has already met."""


@dataclass(frozen=True)
class Cases:
    """Case `i` has the history `starts[i]:ends[i]` of the timeline."""

    timeline: Timeline
    starts: Ints
    ends: Ints
    targets: Ints
    """The next item, or -1 if the catalog lacks it."""
    positions: Ints
    """Where that next event is in the log."""

    @classmethod
    def at(cls, log: MappedLog, positions: Ints) -> Self:
        return cls(log.timeline, *log.before(positions), log.items[positions], positions)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Array | slice) -> Self:
        columns = (self.starts, self.ends, self.targets, self.positions)
        return type(self)(self.timeline, *(column[rows] for column in columns))

    def histories(self) -> list[History]:
        return list(map(self.timeline.history, self.starts.tolist(), self.ends.tolist()))

    def chunks(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def sample(self, most: int, seed: int = 0) -> Self:
        """At most `most` cases, in random order, so that any first few are a fair sample."""
        return self[np.random.default_rng(seed).permutation(len(self))[:most]]

    def seen(self) -> tuple[Ints, Ints]:
        """Each (case, item) of the histories, but for items that are that case's target."""
        counts = np.minimum(self.ends - self.starts, LONGEST_SEEN)
        rows, items = owners(counts), self.timeline.events.items[ranges(self.ends - counts, counts)]
        other = items != self.targets[rows]
        return rows[other], items[other]
