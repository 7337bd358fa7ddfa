"""The blend's retrieve stage: each source proposes items, and their union is the candidates."""

from collections.abc import Callable, Mapping

import numpy as np

from segue.kernels.retrieval import COUNTED_SOURCES, candidates
from segue.ranking.signals import Signals
from segue.search.lists import Lists, flatten

Source = Callable[[Signals, int], Lists]
"""About that many items for each query. Items that aren't allowed are dropped later."""


def _popular(signals: Signals, count: int) -> Lists:
    offsets, items = flatten([signals.tables.popular.order[:count]] * len(signals.queries))
    return Lists(offsets, items, signals.tables.popular.popularity[items])


SOURCES: dict[str, Source] = {
    "isdsrec": lambda s, _: s.network.best,
    "epic": lambda s, _: s.partner_best,
    "popular": _popular,
}
"""Beside `COUNTED_SOURCES`, which are compiled."""


class Retriever:
    def __init__(self, sources: Mapping[str, int]) -> None:
        """`sources` says how many items each may propose."""
        self._wanted = np.array([sources.get(name, 0) for name in COUNTED_SOURCES], np.int64)
        self._others = [
            (SOURCES[name], count) for name, count in sources.items() if name in SOURCES
        ]

    def __call__(self, signals: Signals, *more: Lists) -> Lists:
        """Each query's distinct, allowed candidates, with those of `more`."""
        proposed = [source(signals, n) for source, n in self._others]
        given = Lists.side_by_side([*proposed, *more], signals.queries)
        followers, together, also_bought, own, _, strengths = signals.tallies
        starts, _, events, _, _ = signals.sequences
        counted = *followers, *together, *also_bought, own[0], own[1], strengths, starts, events
        asked = given.offsets, given.items, self._wanted, signals.counts, *signals.allowed
        return Lists(*candidates(*counted, signals.tables.popular.order, *asked, signals.scratch))
