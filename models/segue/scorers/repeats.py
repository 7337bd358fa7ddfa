"""Buy it again: a user's own items, by how often and how lately. It needs no table."""

import math
from collections import Counter
from collections.abc import Mapping

from segue.arrays import Ints
from segue.bundle.opening import Version
from segue.kernels import visits
from segue.kernels.visits import Own as Own
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import QueryBatch, Tally
from segue.scorers.counting import TIE_BREAK, CountingScorer, Voters
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer


def purchases(
    batch: QueryBatch,
    by_day: bool,
    medium: float,
    long: float,
    longest_absence: float | None = None,
) -> tuple[Tally, Ints]:
    """Each whole history by item, and its number of visits. The half-lives are in seconds.

    An item counts once in a visit. Without times, every age is 0 and every event is a visit.
    """
    absence = longest_absence or math.inf
    found = visits.purchases(*batch.sequences[:-1], by_day, medium, long, absence, batch.scratch)
    return Tally(*found[:-1]), found[-1]


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    data = version.manifest.data
    half_life = version.manifest.models["repeats"].config["half_life"]

    def votes(batch: QueryBatch) -> Lists:
        own, _ = purchases(batch, data.by_day, half_life, half_life, data.longest_absence)
        offsets, items, faded = own.by(Own.FADED_LONG)
        # However long ago, an own item stays above those that popularity fills the list with.
        return Lists(offsets, items, faded + 2 * TIE_BREAK)

    def voters(batch: QueryBatch) -> Voters:
        counts = Counter(batch.queries[0].history.items.tolist())
        return {item: (item, count) for item, count in counts.items()}

    return {None: CountingScorer(votes, voters, popular.find(others))}
