"""Prefixes of a log with the item that came next: what is trained on, and what is scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from segue.arrays import Array, Ints, owners, ranges
from segue.catalog import Catalog
from segue.history import History, Timeline
from segue.logs.tables import EventLog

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


class MappedLog:
    """A log in a catalog's indices. As in a request, unknown items drop out of histories."""

    def __init__(self, log: EventLog, catalog: Catalog, event_types: tuple[str, ...]) -> None:
        self.items = catalog.lookup(log.item_ids)[log.items]
        self.users = owners(np.diff(log.offsets))
        codes = [event_types.index(n) + 1 if n in event_types else 0 for n in log.type_names]
        types = (
            np.zeros(len(self.items), np.int16) if log.types is None else np.array(codes)[log.types]
        )
        times = np.full(len(self.items), np.nan) if log.times is None else log.times
        known = self.items >= 0
        self.timeline = Timeline(History(self.items[known], times[known], types[known]))
        self._known_before = np.append(0, known.cumsum())
        self._offsets = log.offsets

    def cases(self, positions: Ints) -> Cases:
        starts = self._known_before[self._offsets[self.users[positions]]]
        ends = self._known_before[positions]
        return Cases(self.timeline, starts, ends, self.items[positions], positions)
