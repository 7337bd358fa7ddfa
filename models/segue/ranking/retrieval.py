"""The blend's retrieve stage: each source proposes items, and their union is the candidates."""

from collections.abc import Callable, Mapping

import numpy as np

from segue.ranking.signals import Signals
from segue.scorers.followers import Count, newest
from segue.search.lists import Lists, flatten

Source = Callable[[Signals, int], Lists]
"""About that many items for each query. Items that aren't allowed are dropped later."""


def _popular(signals: Signals, count: int) -> Lists:
    offsets, items = flatten([signals.tables.popular.order[:count]] * len(signals.queries))
    return Lists(offsets, items, signals.tables.popular.popularity[items])


SOURCES: dict[str, Source] = {
    "isdsrec": lambda s, _: s.network.best,
    "epic": lambda s, _: s.partner_best,
    "recent": newest,
    "popular": _popular,
    # At least k allowed items, so that a list is always full.
    "best_sellers": lambda s, count: s.tables.popular.top(s, np.maximum(s.counts, count)),
    "repeats": lambda s, count: s.best(s.own_by_strength, s.each(count)),
    "together": lambda s, count: s.best(s.together.by(0), s.each(count)),
    "also_bought": lambda s, count: s.best(s.also_bought.by(0), s.each(count)),
    "followers": lambda s, _: s.followers.by(Count.EITHER),
}


def retrieve(signals: Signals, sources: Mapping[str, int]) -> Lists:
    """Each query's distinct candidates. `sources` says how many each may propose.

    `followers` comes last. It adds its own number, and as many as the others wasted on duplicates
    or on items that aren't allowed.
    """
    proposed = {name: SOURCES[name](signals, count) for name, count in sources.items()}
    followers = proposed.pop("followers")
    totals = np.add.reduce([lists.offsets for lists in proposed.values()])
    room = totals[1:] - totals[:-1] + sources["followers"]
    return signals.best(signals.merge(followers, list(proposed.values()), np.inf), room)
