"""What the published network reads of a history: time features, and a noise schedule.

These are ISDSRec's Eq. 7–8, 11–12, 14–19 and 31–32.
"""

from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats, Ints
from segue.data.history import Windows
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales, TrainedIsdsrec

EPSILON = 1e-8
OBSERVED, BOUNDARY, UNTIMED = range(3)
"""What is known of the gap before an event."""


class Features(NamedTuple):
    """The network's inputs beside the item vectors. [batch, length], newest first."""

    types: Ints
    gaps: Floats
    gap_kinds: Ints
    prior: Floats
    mask: Bools
    behaviour: Floats
    """[batch, 6]."""


def ages(windows: Windows, scales: TimeScales) -> tuple[Floats, Bools]:
    """Each event's distance from the newest (Eq. 12), and which histories have times.

    A history without times is spaced at the log's typical gap, so order stands in for recency.
    """
    times = windows.times
    timed = (times[:, 0] == times[:, 0]) & scales.timed
    # Subtract in 64 bits: Unix times in 32 are wrong by minutes.
    distances = (times[:, :1] - times) / scales.unit
    if not timed.all():
        back = np.minimum(np.arange(times.shape[1]), windows.lengths[:, None] - 1)
        distances = np.where(timed[:, None], distances, back * scales.typical_gap)
    return distances, timed


def features(windows: Windows, config: IsdsrecConfig, scales: TimeScales) -> Features:
    mask = windows.mask
    distances, timed = ages(windows, scales)
    recency = distances[:, :-1]

    # Gaps come from the whole history: only its true first event is a boundary (Eq. 7–10).
    gaps = (np.log1p(distances[:, 1:] - recency) - scales.gap_mean) / (scales.gap_std + EPSILON)
    is_first = np.arange(1, mask.shape[1] + 1) == windows.lengths[:, None]
    gap_kinds = np.where(is_first, BOUNDARY, np.where(timed, OBSERVED, UNTIMED)[:, None])

    prior = np.exp(np.log1p(recency) * (-config.recency_decay / (scales.recency_std + EPSILON)))

    count = np.minimum(windows.lengths, mask.shape[1])
    span = recency[:, -1]  # Padding repeats the oldest event.
    mean_gap = span / np.maximum(count - 1, 1)
    prior_mean = (prior * mask).sum(axis=1) / count
    prior_variance = (np.square(prior - prior_mean[:, None]) * mask).sum(axis=1) / count
    behaviour = np.array(
        [
            np.log1p(count),
            np.log1p(span),
            np.log1p(mean_gap) if config.log_mean_gap else mean_gap,
            timed & (count > 1),
            prior_mean,
            np.sqrt(prior_variance),
        ]
    ).T
    return Features(
        types=windows.types.astype(np.int64, copy=False),
        gaps=gaps.astype(np.float32),
        gap_kinds=gap_kinds,
        prior=prior.astype(np.float32),
        mask=mask,
        behaviour=((behaviour - scales.behaviour_mean) / scales.behaviour_std).astype("f4", "C"),
    )


class Schedule:
    """A noise schedule for each event: the older it is, the faster it loses its signal."""

    def __init__(self, trained: TrainedIsdsrec) -> None:
        config = trained.settings
        self._config, self._cap = config, trained.beta_cap
        self._betas = np.linspace(trained.beta_start, config.beta_end, config.steps, dtype="f4")

    def retention(self, prior: Floats, steps: Ints) -> Floats:
        """The share of each event's variance that is still signal (ISDSRec, Eq. 16–19).

        prior: [batch, length]. steps: [batch], from 0 to T. Returns [batch, length].
        """
        last = steps.max()
        betas = self._betas[:last, None]
        if len(steps) > 1:
            betas = betas * (np.arange(last)[:, None] < steps)
        rates = betas[:, :, None] * (1 + self._config.noise_modulation * (1 - prior))
        return (1 - np.minimum(rates, self._cap)).prod(axis=0)
