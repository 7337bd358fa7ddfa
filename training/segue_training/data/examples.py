"""Prefixes of a log with the item that came next: what is trained on, and what is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from segue.arrays import Array, Ints, owners, ranges
from segue.data.history import History, Timeline, Windows
from segue.data.mapped_log import MappedLog

LONGEST_SEEN = 500
"""How far back training looks for the items that a user has already met."""


@dataclass(frozen=True)
class Examples:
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

    def windows(self, length: int) -> Windows:
        return self.timeline.windows(self.starts, self.ends, length)

    def reading_lengths(self, longest: int, mean: int | None, rng: np.random.Generator) -> Ints:
        """How much of each history one epoch reads: some in full and the rest cut short.

        Every event stays a target, yet an epoch on long histories costs what it does on short ones.
        """
        full = np.minimum(self.timeline.lengths(self.starts, self.ends), longest)
        if mean is None or full.mean() <= mean:
            return full
        short = np.minimum(full, max(1, mean * 2 // 3))
        share_in_full = (mean - short.mean()) / (full.mean() - short.mean())
        return np.where(rng.random(len(self)) < share_in_full, full, short)

    def sample(self, most: int, seed: int = 0) -> Self:
        """At most `most` cases, in random order, so that any first few are a fair sample."""
        return self[np.random.default_rng(seed).permutation(len(self))[:most]]

    def seen(self) -> tuple[Ints, Ints]:
        """Each (case, item) of the histories, but for items that are that case's target."""
        counts = np.minimum(self.ends - self.starts, LONGEST_SEEN)
        rows, items = owners(counts), self.timeline.events.items[ranges(self.ends - counts, counts)]
        other = items != self.targets[rows]
        return rows[other], items[other]


def growing_slices(count: int, largest: int = 256, first: int = 1) -> Iterator[slice]:
    """Small at first, so that a time limit is noticed early even with a slow model."""
    start = 0
    while start < count:
        yield slice(start, start := start + min(largest, first + start // 2))
