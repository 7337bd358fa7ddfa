"""Features by name, and computing a list of them for a batch's candidates."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.ranking.live_signals import LiveCandidates
from segue.ranking.signals import Signals
from segue.scorers.batch import Tally, lazy
from segue.search.lists import Lists


class Candidates:
    def __init__(self, signals: Signals, lists: Lists) -> None:
        self.signals, self.lists = signals, lists
        self.counts = lists.offsets[1:] - lists.offsets[:-1]
        """[queries]."""

    def look_up(self, tally: Tally) -> Floats:
        return self.signals.look_up(tally, self.lists)

    @lazy
    def stats(self) -> Floats:
        """[candidates, Stat]."""
        return self.signals.tables.item_stats.take(self.lists.items, axis=0)


Compute = Callable[[Any], Floats]
"""From `Candidates`, or for the kind `live` from `LiveCandidates`, to [rows, candidates]."""
Kind = Literal["models", "counts", "other", "live"]
"""What a feature comes from. An item with no events has 0 in each one of `counts`."""


class Feature(NamedTuple):
    compute: Compute
    row: int
    kind: Kind


FEATURES: dict[str, Feature] = {}


def features(*names: str | None, kind: Kind = "other") -> Callable[[Compute], Compute]:
    """Name a function's rows. None skips one."""

    def register(compute: Compute) -> Compute:
        FEATURES.update({name: Feature(compute, at, kind) for at, name in enumerate(names) if name})
        return compute

    return register


class FeatureList:
    """Computes these features, calling each function once."""

    def __init__(self, names: Sequence[str]) -> None:
        rows: dict[Compute, list[tuple[int, int]]] = defaultdict(list)
        for place, name in enumerate(names):
            rows[FEATURES[name].compute].append((FEATURES[name].row, place))
        self._size = len(names)
        self._steps = [
            (compute, _as_index([row for row, _ in pairs]), _as_index([to for _, to in pairs]))
            for compute, pairs in rows.items()
        ]

    def __call__(self, candidates: Candidates | LiveCandidates) -> Floats:
        """[names, candidates]."""
        columns = np.empty((self._size, len(candidates.lists.items)), np.float32)
        for compute, rows, places in self._steps:
            columns[places] = compute(candidates)[rows]
        return columns


def _as_index(rows: Sequence[int]) -> slice | Ints:
    """A slice where one will do, as it copies nothing."""
    is_run = list(rows) == list(range(rows[0], rows[-1] + 1))
    return slice(rows[0], rows[-1] + 1) if is_run else np.array(rows)


def log1p(values: Floats) -> Floats:
    """In place. On most CPUs NumPy's own is several times slower than its `log`."""
    values += 1
    return np.log(values, out=values)
