"""Which items have followed which: the strongest simple rule for the next event."""

from collections.abc import Mapping

from segue.bundle.opening import Version
from segue.kernels import lists
from segue.kernels.definitions import WINDOW as WINDOW
from segue.kernels.neighbours import Count as Count
from segue.kernels.neighbours import count_followers
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import QueryBatch, Tally
from segue.scorers.counting import CountingScorer, Neighbours, Voters
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer

FOLDER = "followers"
"""Its counts are how often the neighbour came after the item, and before it, by 1 / distance."""


def count(table: Neighbours, batch: QueryBatch) -> Tally:
    return Tally(*count_followers(*table, *newest(batch, WINDOW), batch.scratch))


def voters(table: Neighbours, batch: QueryBatch, by_recency: bool) -> Voters:
    _, items, weights = newest(batch, WINDOW)
    return table.voters(items, weights**by_recency)


def newest(batch: QueryBatch, most: int) -> Lists:
    """Each query's last items, newest first, scoring 1 / their place in that order."""
    return Lists(*lists.newest(batch.sequences.offsets, batch.sequences.items, most))


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    table = Neighbours.load(version, FOLDER)
    by_recency = version.manifest.models["followers"].config["by_recency"]
    column = Count.AFTER_BY_RECENCY if by_recency else Count.AFTER
    scorer = CountingScorer(
        lambda batch: count(table, batch).by(column),
        lambda batch: voters(table, batch, by_recency),
        popular.find(others),
    )
    return {None: scorer}
