"""Bought together: the items that have shared baskets with the cart's."""

from collections.abc import Mapping

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels import visits
from segue.kernels.neighbours import damped_votes
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import QueryBatch, Tally
from segue.scorers.counting import CountingScorer, Neighbours, Voters
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer

FOLDER = "together"
SHRINKAGE = 5
"""Added to an item's total, so that two rare items that met once don't look inseparable."""


def damping(totals: Floats) -> Floats:
    """A pair's count is multiplied by this for each of its items, as in a cosine."""
    return (totals + SHRINKAGE) ** -0.5


class Cooccurrence:
    """How often two items were in one group: a basket, or a user's history."""

    def __init__(self, version: Version, folder: str) -> None:
        self._neighbours = Neighbours.load(version, folder)
        self.ties = self._neighbours.as_ties(damping(version.table(f"{folder}/totals")))

    def votes(self, seeds: Lists, scratch: Ints) -> Tally:
        """The mean of the seeds' votes, weighed by their scores, as a percentage. Then the sum of
        the squares of that mean's terms, which favours one strong tie.
        """
        return Tally(*damped_votes(*self.ties, *seeds, scratch))

    def voters(self, seeds: Lists) -> Voters:
        weights = seeds.scores * self.ties.damping.take(seeds.items, mode="clip")
        return self._neighbours.voters(seeds.items, weights)


def baskets(batch: QueryBatch, by_day: bool) -> Lists:
    """Each query's cart or, where it has none, its last visit."""
    return Lists(*visits.baskets(*batch.sequences[:-1], by_day))


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    table, by_day = Cooccurrence(version, FOLDER), version.manifest.data.by_day
    scorer = CountingScorer(
        lambda batch: table.votes(baskets(batch, by_day), batch.scratch).by(0),
        lambda batch: table.voters(baskets(batch, by_day)),
        popular.find(others),
    )
    return {None: scorer}
