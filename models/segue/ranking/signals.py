"""What the blend knows about a batch of queries. Retrieval and the features both read it.

Each signal is computed when first asked for, so a bundle pays only for those that it lists.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.scorers import followers, repeats, together
from segue.scorers.batch import QueryBatch, Tally, lazy
from segue.scorers.counting import Neighbours
from segue.scorers.isdsrec.scorer import Found, IsdsrecScorer
from segue.scorers.popular import PopularScorer
from segue.scorers.repeats import Own
from segue.search.lists import NO_SCORES, Lists
from segue.search.query import NO_ITEMS, Query, Scorer
from segue.search.selection import best_of_lists

TRENDS, TREND_TIMES = "blend/trends", "blend/trend_times"
"""[periods + 2, catalog]: popularity up to each of a series of times, then all events."""
TREND_SCALE = 16
"""The trends hold log(1 + count) in bytes, as this many steps a unit."""
ITEM_STATS, ALSO_BOUGHT = "blend/item_stats", "blend/also_bought"
FROM_NETWORK, FROM_PARTNER, FAVOURITES = 100, 50, 40
HALF_LIVES = (0.1, 0.5, 2.0)
"""Short, medium and long, in popularity's half-lives. In a long log: 3, 15 and 60 days."""
SHARE_SMOOTHING = 0.1
"""This part of the mean share is added to each item's, so that chance moves rare items little."""


class Stat(IntEnum):
    """The columns of `ITEM_STATS`."""

    SALES_SHORT = 0
    SALES_MEDIUM = 1
    SALES_LONG = 2
    BASKETS_SHORT = 3
    """Sales, with a line of a large basket counting for less."""
    BASKETS_MEDIUM = 4
    BASKETS_LONG = 5
    RETURNERS_SHORT = 6
    """Sales to users who had visited before, with a frequent visitor counting for less."""
    RETURNERS_MEDIUM = 7
    RETURNERS_LONG = 8
    EVENTS = 9
    BUYERS = 10
    REPEAT_RATE = 11
    """The share of an item's buyers who bought it again."""
    INTERVAL = 12
    """The typical days between one user's purchases of it, or 0 if that is unknown."""
    IS_NEW = 13
    """1 for an item that `segue refresh` added, until its first event is counted."""
    DRIFT = 14
    """The log of the item's share of popularity now ÷ at training. `refresh --log` sets it, but
    only for a blend with no live half.
    """


class Tables:
    """The counts that the blend reads. Fitting swaps in counts as they stood at earlier times."""

    def __init__(self, version: Version, popular: PopularScorer) -> None:
        self.popular, self.half_life = popular, version.manifest.data.half_life
        self.by_day = version.manifest.data.by_day
        self.longest_absence = version.manifest.data.longest_absence
        self.followers = Neighbours.load(version, followers.FOLDER)
        self.trends, self.trend_times = version.table(TRENDS), version.table(TREND_TIMES)
        if "together" in version.manifest.models:  # Bundles of format 1 lack these.
            self.together = together.Cooccurrence(version, together.FOLDER)
            self.also_bought = together.Cooccurrence(version, ALSO_BOUGHT)
        self.has_drift = False
        if "together" in version.manifest.models or f"{ITEM_STATS}.npy" in version.manifest.files:
            self.item_stats = stats = version.table(ITEM_STATS)
            self.has_drift = bool(stats[:, Stat.DRIFT].any())
            totals = stats[:, : Stat.REPEAT_RATE].sum(axis=0, dtype=np.float64)
            mean = totals / np.count_nonzero(stats[:, Stat.EVENTS])
            self.stat_units = np.ones(len(Stat), np.float32)
            """Counts are read against the mean item's, so that a busy season shifts nothing."""
            self.stat_units[: Stat.REPEAT_RATE], self.stat_units[Stat.DRIFT] = mean + 1e-9, np.inf


@dataclass(frozen=True)
class Models:
    """The trained models that the blend draws on."""

    text: Floats
    network: IsdsrecScorer
    partner: Scorer | None = None


class Signals(QueryBatch):
    def __init__(self, queries: Sequence[Query], tables: Tables, models: Models) -> None:
        super().__init__(queries, len(models.text))
        self.tables, self.models = tables, models

    @lazy
    def network(self) -> Found:
        return self.models.network.search(self, np.maximum(self.counts, FROM_NETWORK))

    @lazy
    def partner_best(self) -> Lists:
        if self.models.partner is None:
            return Lists(np.zeros(len(self.queries) + 1, np.int64), NO_ITEMS, NO_SCORES)
        queries = [
            replace(query, history=self.sequences.history(row), k=FROM_PARTNER, explain=False)
            for row, query in enumerate(self.queries)
        ]
        return Lists.of(self.models.partner.rank(queries))

    @lazy
    def followers(self) -> Tally:
        return followers.count(self.tables.followers, self)

    @lazy
    def purchases(self) -> tuple[Tally, Ints]:
        """The user's own items, by `Own`, and each query's number of visits."""
        _, medium, long = HALF_LIVES
        tables = self.tables
        half_lives = medium * tables.half_life, long * tables.half_life
        return repeats.purchases(self, tables.by_day, *half_lives, tables.longest_absence)

    @lazy
    def own_by_strength(self) -> Lists:
        """What picks a user's favourites."""
        own, _ = self.purchases
        offsets, items, faded = own.by(Own.FADED_LONG)
        sales = self.tables.item_stats[items, Stat.SALES_MEDIUM]
        strength = faded + own.by(Own.FADED_BY_VISIT).scores + 0.1 * np.log1p(sales)
        return Lists(offsets, items, strength)

    @lazy
    def favourites(self) -> Lists:
        offsets, items, _ = best = best_of_lists(self.own_by_strength, self.each(FAVOURITES))
        return Lists(offsets, items, self.look_up(self.purchases[0], best)[Own.FADED_LONG] + 0.1)

    @lazy
    def basket(self) -> Lists:
        return together.baskets(self, self.tables.by_day)

    @lazy
    def together(self) -> Tally:
        return self.tables.together.votes(self.basket, self.scratch)

    @lazy
    def also_bought(self) -> Tally:
        """What else the buyers of the user's favourites bought."""
        return self.tables.also_bought.votes(self.favourites, self.scratch)

    @lazy
    def at(self) -> Floats:
        return np.array([query.at for query in self.queries], np.float64)

    @lazy
    def last_times(self) -> Floats:
        return np.array([query.last_time for query in self.queries])
