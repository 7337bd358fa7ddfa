"""Features by name, and computing a list of them for a batch's candidates."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.ranking.live_signals import LiveCandidates
from segue.ranking.signals import Signals, Stat
from segue.scorers.batch import Tally, lazy
from segue.search.lists import Lists


class Candidates:
    def __init__(self, signals: Signals, lists: Lists) -> None:
        self.signals, self.lists = signals, lists
        self.offsets, self.items, _ = lists

    @property
    def counts(self) -> Ints:
        """[queries]."""
        return np.diff(self.offsets)

    def look_up(self, tally: Tally) -> Floats:
        return self.signals.look_up(tally, self.lists)

    @lazy
    def drift(self) -> Floats:
        stats = self.signals.tables.item_stats
        return stats[np.minimum(self.items, len(stats) - 1), Stat.DRIFT] * (self.items < len(stats))


Compute = Callable[[Any], Floats]
"""From `Candidates`, or for the kind `live` from `LiveCandidates`, to [rows, candidates]."""
Kind = Literal["models", "counts", "other", "live"]
"""What a feature comes from. An item with no events has 0 in each one of `counts`."""


class Feature(NamedTuple):
    compute: Compute
    row: int
    kind: Kind


FEATURES: dict[str, Feature] = {}


def features(
    *names: str | None, kind: Kind = "other", first_row: int = 0
) -> Callable[[Compute], Compute]:
    """Name a function's rows. None skips one."""

    def register(compute: Compute) -> Compute:
        named = enumerate(names, first_row)
        FEATURES.update({name: Feature(compute, row, kind) for row, name in named if name})
        return compute

    return register


class FeatureList:
    """Computes these features, calling each function once."""

    def __init__(self, names: Sequence[str]) -> None:
        wanted = [FEATURES[name] for name in names]
        self._heights: dict[Compute, int] = {}
        for compute, row, _ in wanted:
            self._heights[compute] = max(self._heights.get(compute, 0), row + 1)
        firsts = dict(
            zip(self._heights, accumulate(self._heights.values(), initial=0), strict=False)
        )
        self.rows = np.array([firsts[compute] + row for compute, row, _ in wanted], np.int64)
        """Where each name is in `stacked`."""

    def __call__(self, candidates: Candidates | LiveCandidates) -> Floats:
        """[names, candidates]."""
        return self.stacked(candidates)[self.rows]

    def stacked(self, candidates: Candidates | LiveCandidates) -> Floats:
        """The functions' rows as they come, which saves putting them in order."""
        blocks = [compute(candidates)[:height] for compute, height in self._heights.items()]
        return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32))
