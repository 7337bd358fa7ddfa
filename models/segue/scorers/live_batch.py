"""What the live counts say of a batch of queries. Its items may be new to the bundle."""

from collections.abc import Sequence

import numpy as np

from segue.arrays import Floats, Ints
from segue.kernels import live as kernel
from segue.kernels.fold import ALL, FOLLOW_WINDOW, SPANS
from segue.live.counts import LiveCounts
from segue.scorers.batch import QueryBatch, Tally, lazy
from segue.scorers.counting import Voters
from segue.scorers.followers import newest
from segue.scorers.popular import PopularScorer
from segue.search.lists import NO_SCORES, Lists, flatten
from segue.search.query import NO_ITEMS, Query
from segue.search.selection import first_allowed


class LiveBatch(QueryBatch):
    def __init__(self, queries: Sequence[Query], live: LiveCounts, popular: PopularScorer) -> None:
        super().__init__(queries, live.catalog.size)
        self.live, self.popular = live, popular

    @lazy
    def groups(self) -> Ints:
        """[queries, context columns]: the group of each value, or -1."""
        return np.array([self.live.groups_of(query.context) for query in self.queries], np.int64)

    @lazy
    def votes(self) -> Tally:
        """What has lately followed each query's newest items, and shared visits with them."""
        tables, (starts, _, events, _, _) = self.live.tables, self.sequences
        pairs = tables.pair_rows, tables.pair_keys, tables.pair_counts
        return Tally(
            *kernel.votes(*pairs, tables.taken, tables.units, starts, events, self.scratch)
        )

    def voted(self, row: int) -> Lists:
        """The items that can be offered, by one row of `votes`."""
        offsets, items, votes = self.votes.by(row)
        is_kept = self.live.catalog.offered[items] & (votes > 0)
        return Lists(offsets, items, np.where(is_kept, votes, np.float32(-np.inf)))

    def voters(self) -> Voters:
        """For a batch of one query. The newest of its items that was followed by another wins."""
        tables, found = self.live.tables, Voters()
        for seed in newest(self, FOLLOW_WINDOW).items[::-1].tolist():
            if (row := tables.pair_rows[seed] - 1) >= 0:
                counts = (tables.pair_counts[row, :, :SPANS] / tables.units).max(axis=1)
                pairs = zip((tables.pair_keys[row] - 1).tolist(), counts.tolist(), strict=True)
                found |= {item: (seed, count) for item, count in pairs if count}
        return found

    def most_taken(self, span: int, counts: Ints) -> Lists:
        return first_allowed(self.live.order(ALL, span), counts, self.allowed, self.scratch)

    def most_taken_in_context(self, span: int, count: int) -> Lists:
        """That many items for each value of the context. They may repeat, or not be allowed."""
        orders = [
            [NO_ITEMS, *(self.live.order(group, span)[:count] for group in groups if group >= 0)]
            for groups in self.groups.tolist()
        ]
        return Lists(*flatten(list(map(np.concatenate, orders))), NO_SCORES)

    def fillers(self) -> list[Lists]:
        """Allowed items enough to fill each list: the most popular, and new ones."""
        return [
            self.popular.top(self, self.counts),
            first_allowed(self.new_items(), self.counts, self.allowed, self.scratch),
        ]

    def new_items(self) -> Ints:
        """Those that can be offered."""
        return self.live.catalog.offered_new

    def taken(self, items: Ints) -> Floats:
        """[SPANS, items]."""
        tables = self.live.tables
        return (tables.taken[items] / tables.units.astype(np.float32)).T

    def lifts(self, lists: Lists, groups: Ints) -> Floats:
        """[columns of `groups` × SPANS, items]: how much more each is taken in those groups."""
        tables = self.live.tables
        of_groups = tables.group_keys, tables.group_counts, tables.totals
        return kernel.lifts(*of_groups, tables.taken, tables.units, groups, *lists[:2])

    def popularity(self, items: Ints) -> Floats:
        """Each item's popularity in the bundle, as a share of the highest. A new item has 0."""
        popularity = self.popular.popularity
        own = popularity.take(items, mode="clip") * (items < len(popularity))
        return own / popularity[self.popular.order[0]]
