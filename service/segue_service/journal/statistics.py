"""Intervals over users, a test that may be looked at any number of times, and sample sizes.

The test is the mixture sequential probability ratio test, with a normal mixture over the true
difference. Its intervals hold at every look at once, as far as the arms' means are normal.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Floats

ALPHA = 0.05
"""The most often that an experiment with equal arms may ever name a winner."""
POWER = 0.9
MIN_USERS = 30
"""With fewer in an arm, its mean is too far from normal to test."""
MIXTURE_SCALE = 0.2
"""The mixture's standard deviation, as a share of the mean: the lift that is found soonest."""
SHARES_ALPHA = 0.001
CAP_QUANTILE = 0.99


class Sample(NamedTuple):
    """One metric over the users of one arm."""

    users: int
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        count = len(values)
        mean = float(values.mean()) if count else 0.0
        return cls(count, mean, float(values.var(ddof=1)) if count > 1 else 0.0)

    def margin(self) -> float | None:
        """Half of an ordinary 95% interval of the mean."""
        if self.users < 2:
            return None
        return _z(ALPHA / 2) * math.sqrt(self.variance / self.users)


def cap(values: Floats) -> float:
    """The most that one user may count for, given the figures of all arms' users together.

    The quantile is of the users whose figure is not zero. Over all users it would be an ordinary
    order where 2% of them buy, and zero where under 1% do.
    """
    active = values[values > 0]
    if len(active) < MIN_USERS:
        return math.inf
    return float(np.quantile(active, CAP_QUANTILE, method="lower"))


def pooled(samples: Sequence[Sample]) -> Sample:
    users = sum(sample.users for sample in samples)
    mean = sum(sample.users * sample.mean for sample in samples) / max(users, 1)
    squares = sum((s.users - 1) * s.variance + s.users * (s.mean - mean) ** 2 for s in samples)
    return Sample(users, mean, squares / max(users - 1, 1))


def sequential_margin(a: Sample, b: Sample, arms: int) -> float | None:
    """Half of the always-valid interval of `a.mean - b.mean`. None while there is too little."""
    both = pooled([a, b])
    if min(a.users, b.users) < MIN_USERS or not both.variance:
        return None
    # A small arm that has yet to see a rare large value understates its own variance.
    variance = max(
        a.variance / a.users + b.variance / b.users, both.variance * (1 / a.users + 1 / b.users)
    )
    return _boundary(variance, both, arms) * math.sqrt(variance)


def beaten_by(samples: Mapping[str, Sample], arm: str) -> list[str]:
    """The arms that are shown to be better than this one."""
    own = samples[arm]
    return [
        name
        for name, other in samples.items()
        if name != arm
        and other.mean - own.mean > (sequential_margin(other, own, len(samples)) or math.inf)
    ]


def winner(samples: Mapping[str, Sample]) -> str | None:
    """The arm that is shown to be better than every other."""
    best, *others = sorted(samples, key=lambda arm: -samples[arm].mean)
    return best if others and all(best in beaten_by(samples, arm) for arm in others) else None


def users_needed(overall: Sample, shares: Sequence[float], lift: float) -> int | None:
    """About how many users in all it takes to find this relative lift between any two arms."""
    if overall.mean <= 0 or not overall.variance or len(shares) < 2:
        return None
    smallest, second, *_ = sorted(shares)
    # If the lift is real it is in the overall mean already, and the worse arm's mean is lower.
    difference = lift * overall.mean / (1 + lift / 2)
    unit_variance = overall.variance * (1 / smallest + 1 / second)
    users = MIN_USERS / smallest
    while True:
        variance = unit_variance / users
        standard_errors = _boundary(variance, overall, len(shares)) + _z(1 - POWER)
        if standard_errors * math.sqrt(variance) <= difference:
            return math.ceil(users)
        users *= 1.02


def sizes_match_shares(users: Sequence[int], shares: Sequence[float]) -> bool:
    """False if chance can't explain an arm's size, which is known as a sample ratio mismatch."""
    total, limit = sum(users), _z(SHARES_ALPHA / (2 * len(users)))
    return all(
        abs(count - total * share) <= limit * math.sqrt(total * share * (1 - share)) + 1
        for count, share in zip(users, shares, strict=True)
    )


def _boundary(variance: float, overall: Sample, arms: int) -> float:
    """The standard errors at which the mixture's likelihood ratio reaches 1 / alpha."""
    alpha = ALPHA / math.comb(arms, 2)
    scale = MIXTURE_SCALE * (abs(overall.mean) or math.sqrt(overall.variance))
    ratio = scale**2 / variance
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(alpha)))


def _z(tail: float) -> float:
    return -NormalDist().inv_cdf(tail)
