"""What has been popular lately: the baseline, and the answer when nothing is known."""

from collections.abc import Sequence

from segue.arrays import Floats
from segue.bundle import Version
from segue.index import best_allowed
from segue.query import Query, Ranked, Scorer
from segue.runtimes import Runtime

TABLE = "popularity"


class PopularScorer:
    def __init__(self, popularity: Floats) -> None:
        self._popularity = popularity

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        return [best_allowed(self._popularity.copy(), query) for query in queries]


def scorers(version: Version, runtime: Runtime) -> dict[str | None, Scorer]:
    return {None: PopularScorer(version.table(TABLE))}
