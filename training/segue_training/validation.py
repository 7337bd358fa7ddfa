"""The figure that training steers by, taken through the same scorers that are served."""

import numpy as np

from segue.query import Allowed, Query, Scorer
from segue_training.cases import Cases
from segue_training.dataset import Dataset
from segue_training.evaluation.metrics import ndcg, ranks
from segue_training.run import Run

K = 10
CHUNK = 250


def queries(data: Dataset, cases: Cases, k: int, exclude_seen: bool | None = None) -> list[Query]:
    mask = None if data.rankable.all() else data.rankable
    excludes = data.exclude_seen if exclude_seen is None else exclude_seen
    return [
        Query(history, k, Allowed(history.items if excludes else history.items[:0], mask))
        for history in cases.histories()
    ]


class Validator:
    """Ranks the same validation events each time, so that its figures can be compared."""

    def __init__(self, data: Dataset, most: int, run: Run, time_share: float = 0.02) -> None:
        self._data = data
        self._cases = data.validation.sample(most)
        self._run = run
        self._seconds: float | None = run.seconds_left() * time_share

    def __call__(self, scorer: Scorer) -> float | None:
        """NDCG@10. Under a time limit, the first call settles how many events each one ranks."""
        gains: list[float] = []
        began = self._run.clock()
        for chunk in self._cases.chunks(CHUNK):
            gains += ndcg(
                ranks(scorer.rank(queries(self._data, chunk, K)), chunk.targets), K
            ).tolist()
            if self._seconds is not None and self._run.clock() - began > self._seconds:
                break
        self._cases, self._seconds = self._cases[: len(gains)], None
        return float(np.mean(gains)) if gains else None
