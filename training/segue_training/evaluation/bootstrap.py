"""How sure a figure is. Users are resampled, not events, as one user's events are alike."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from segue.arrays import Floats, Ints

RESAMPLES = 1_000
BOUNDS = (0.025, 0.975)


class Difference(NamedTuple):
    """The first figure less the second, on the same cases."""

    difference: float
    low: float
    high: float
    p_value: float
    relative: float | None
    """As a share of the second figure, if that is not zero."""
    relative_margin: float | None


class Bootstrap:
    """Draws the same resamples for every figure, which pairs them."""

    def __init__(self, users: Ints) -> None:
        distinct, self._users = np.unique(users, return_inverse=True)
        self._count = len(distinct)

    def means(self, values: Floats) -> Floats:
        """values: [figures, cases]. Returns each resample's means, [figures, RESAMPLES]."""
        rows = (*values, np.ones(len(self._users)))
        sums = np.array([np.bincount(self._users, row, self._count) for row in rows])
        totals = np.array([sums @ draws for draws in self._draws(RESAMPLES)]).T
        return totals[:-1] / totals[-1]

    def coverage(self, lists: Ints, catalog_size: int) -> tuple[float, Floats]:
        """The share of the catalog in `lists`, [cases, k] with -1 for none, and its interval.

        A resample always has fewer distinct items, so the interval is moved onto the figure.
        """

        def share(rows: Ints) -> float:
            return np.count_nonzero(np.bincount(rows.ravel() + 1)[1:]) / catalog_size

        draws = self._draws(RESAMPLES // 10)
        resampled = np.array([share(lists[drawn[self._users] > 0]) for drawn in draws])
        return share(lists), np.clip(share(lists) + interval(resampled) - resampled.mean(), 0, 1)

    def _draws(self, resamples: int) -> Iterator[Ints]:
        """How many times each user is in each resample."""
        rng = np.random.default_rng(0)
        for _ in range(resamples):
            yield np.bincount(rng.integers(self._count, size=self._count), minlength=self._count)


def interval(resampled: Floats) -> Floats:
    return np.quantile(resampled, BOUNDS)


def compare(figures: tuple[float, float], resampled: tuple[Floats, Floats]) -> Difference:
    """A two-sided paired test, centred on no difference."""
    difference, differences = figures[0] - figures[1], resampled[0] - resampled[1]
    low, high = interval(differences).tolist()
    as_extreme = int((abs(differences - difference) >= abs(difference)).sum())
    p_value = (as_extreme + 1) / (len(differences) + 1)
    if not resampled[1].all():
        return Difference(difference, low, high, p_value, None, None)
    margin = float(np.ptp(interval(differences / resampled[1]))) / 2
    return Difference(difference, low, high, p_value, difference / figures[1], margin)
