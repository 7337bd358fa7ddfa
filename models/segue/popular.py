"""What has been popular lately: the baseline, and the answer when nothing is known."""

from collections.abc import Mapping, Sequence

from segue.arrays import Floats
from segue.bundle import Version
from segue.index import best_allowed
from segue.query import Modes, Query, Ranked, Scorer
from segue.runtimes import Runtime

TABLE = "popularity"


class PopularScorer:
    def __init__(self, popularity: Floats) -> None:
        self._popularity = popularity

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        return [best_allowed(self._popularity.copy(), query) for query in queries]


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    return {None: PopularScorer(version.table(TABLE))}
