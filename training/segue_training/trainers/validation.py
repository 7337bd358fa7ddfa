"""The figure that training steers by, taken through the same scorers that are served."""

import math

import numpy as np
import torch

from segue.bundle.opening import Version
from segue.ranking.loading import open_runtime
from segue.ranking.model_choice import bundle_scorers
from segue.runtimes import Runtime
from segue.search.query import Scorer
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.evaluation.metrics import ndcg_of
from segue_training.loop.run import Run

K = 10


def serving_scorers(version: Version, run: Run) -> dict[str, Scorer]:
    """The models that have already been written into the version, as they will be served."""
    return bundle_scorers(version, serving_runtime(version, run))


def serving_runtime(version: Version, run: Run) -> Runtime:
    if run.device.type == "cpu":
        return open_runtime(version, threads=torch.get_num_threads())
    return open_runtime(version, str(run.device), "torch")


class Validator:
    """Ranks the same validation cases each time, so that its figures can be compared."""

    def __init__(self, data: Dataset, most: int, run: Run, time_share: float = 0.02) -> None:
        """The questions that the holdout can judge share `most` cases, and the time, equally."""
        self._data, self._run = data, run
        asked = list(data.validation_questions(most).values())
        self._questions = [cases[: math.ceil(most / len(asked))] for cases in asked]
        self._seconds = run.seconds_left() * time_share / max(1, len(asked))

    def __call__(self, scorer: Scorer) -> float | None:
        """NDCG@10, averaged over the questions.

        Under a time limit, the first call settles how many cases each call ranks.
        """
        gains = [self._gains(scorer, cases) for cases in self._questions]
        ranked = zip(self._questions, gains, strict=True)
        self._questions, self._seconds = [cases[: len(own)] for cases, own in ranked], math.inf
        return float(np.mean([np.mean(own) for own in gains])) if gains else None

    def _gains(self, scorer: Scorer, cases: Cases) -> list[float]:
        gains: list[float] = []
        began = self._run.clock()
        for chunk in cases.growing_chunks():
            gains += ndcg_of(scorer.rank(self._data.queries(chunk, K)), chunk.answers).tolist()
            if self._run.clock() - began > self._seconds:
                break
        return gains
