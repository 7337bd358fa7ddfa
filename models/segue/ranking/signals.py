"""What the blend knows about a batch of queries. Retrieval and the features both read it.

Each signal is computed when first asked for, so a bundle pays only for those that it lists.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels import retrieval
from segue.kernels.definitions import TREND_SCALE as TREND_SCALE
from segue.kernels.definitions import Stat as Stat
from segue.scorers import followers, together
from segue.scorers.batch import QueryBatch, Tally, lazy
from segue.scorers.counting import Neighbours
from segue.scorers.isdsrec.scorer import Found, IsdsrecScorer
from segue.scorers.popular import PopularScorer
from segue.search.item_table import ItemTable
from segue.search.lists import NO_SCORES, Lists
from segue.search.query import NO_ITEMS, Query, Scorer

TRENDS, TREND_TIMES = "blend/trends", "blend/trend_times"
"""[periods + 2, catalog]: popularity up to each of a series of times, then all events."""
ITEM_STATS, ALSO_BOUGHT = "blend/item_stats", "blend/also_bought"
FROM_NETWORK, FROM_PARTNER = 100, 50
HALF_LIVES = (0.1, 0.5, 2.0)
"""Short, medium and long, in popularity's half-lives. In a long log: 3, 15 and 60 days."""
SHARE_SMOOTHING = 0.1
"""This part of the mean share is added to each item's, so that chance moves rare items little."""


class Tables:
    """The counts that the blend reads. Fitting swaps in counts as they stood at earlier times."""

    def __init__(self, version: Version, popular: PopularScorer) -> None:
        data, size = version.manifest.data, len(popular.order)
        self.popular, self.half_life, self.by_day = popular, data.half_life, data.by_day
        self.followers = Neighbours.load(version, followers.FOLDER)
        self.trends, self.trend_times = version.table(TRENDS), version.table(TREND_TIMES)
        # Bundles of format 1 lack the rest, and list no feature or source that reads them.
        no_ties = Neighbours(np.zeros(1, np.int64), NO_ITEMS, np.zeros((0, 1))).as_ties()
        ties, self.item_stats = (no_ties, no_ties), np.zeros((size, len(Stat)), np.float32)
        if "together" in version.manifest.models:
            self.together = together.Cooccurrence(version, together.FOLDER)
            self.also_bought = together.Cooccurrence(version, ALSO_BOUGHT)
            ties = self.together.ties, self.also_bought.ties
        if "together" in version.manifest.models or f"{ITEM_STATS}.npy" in version.manifest.files:
            self.item_stats = version.table(ITEM_STATS)
        stats = self.item_stats
        self.has_drift = bool(stats[:, Stat.DRIFT].any())
        totals = stats[:, : Stat.REPEAT_RATE].sum(axis=0, dtype=np.float64)
        self.stat_units = np.ones(len(Stat), np.float32)
        """Counts are read against the mean item's, so that a busy season shifts nothing."""
        with_events = max(np.count_nonzero(stats[:, Stat.EVENTS]), 1)
        self.stat_units[: Stat.REPEAT_RATE] = totals / with_events + 1e-9

        _, medium, long = (times * data.half_life for times in HALF_LIVES)
        fading = data.by_day, medium, long, float(data.longest_absence or math.inf)
        counted = self.followers.as_ties(), *ties, stats, *fading
        self.tally = partial(retrieval.tallies, *counted)


@dataclass(frozen=True)
class Models:
    """The trained models that the blend draws on."""

    text: ItemTable
    network: IsdsrecScorer
    partner: Scorer | None = None


Columns = tuple[Ints, Ints, Floats]
"""The fields of a `Tally`."""


class Tallies(NamedTuple):
    """What the counts say of each query's user. None of it depends on what the query allows."""

    followers: Columns
    together: Columns
    """What has shared baskets with the cart or, with no cart, with the last visit."""
    also_bought: Columns
    """What else the buyers of the user's favourites bought."""
    own: Columns
    """The user's own items, by `Own`."""
    visits: Ints
    strengths: Floats
    """For each of the user's own items. The strongest are the favourites."""


class Signals(QueryBatch):
    def __init__(self, queries: Sequence[Query], tables: Tables, models: Models) -> None:
        self.queries, self.catalog_size = queries, models.text.size
        self.tables, self.models = tables, models

    @lazy
    def network(self) -> Found:
        counts = np.array([max(query.k, FROM_NETWORK) for query in self.queries], np.int64)
        return self.models.network.search(self, counts)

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
    def tallies(self) -> Tallies:
        sequences, shared = self.sequences[:-1], self.queries[0].shared
        if shared is None or len(self.queries) > 1:
            return Tallies(*self.tables.tally(*sequences, self.scratch))
        if (key := (self.tables, *[part.tobytes() for part in sequences])) not in shared:
            shared[key] = Tallies(*self.tables.tally(*sequences, self.scratch))
        return shared[key]

    @property
    def purchases(self) -> tuple[Tally, Ints]:
        """The user's own items, and each query's number of visits."""
        return Tally(*self.tallies.own), self.tallies.visits

    def favourites(self) -> Lists:
        stats = self.tables.item_stats
        return Lists(*retrieval.favourites(*self.tallies.own, stats, self.scratch)[1:])
