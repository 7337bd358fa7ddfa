"""Measuring the scales of ISDSRec's time features, on training prefixes alone.

Both forms define those features alike, and the published one has them in NumPy.
"""

import numpy as np

from segue.arrays import Floats
from segue.kernels.definitions import DAY
from segue.scorers.isdsrec.config import IsdsrecConfig, TimeScales
from segue.scorers.isdsrec.published.inputs import ages, features
from segue_training.data.examples import Examples

MOST_PREFIXES = 20_000
VALIDITY = 3
"""The one behavioural statistic that is a flag, and is left as it is."""


def fit_scales(examples: Examples, config: IsdsrecConfig) -> TimeScales:
    windows = examples.sample(MOST_PREFIXES).windows(config.max_length)
    has_gap = np.arange(1, windows.mask.shape[1] + 1) < windows.lengths[:, None]
    seconds = -np.diff(windows.times)[has_gap]
    apart = seconds[seconds > 0]
    if len(apart):
        # In days, as in the paper, the gaps of a browsing session would all be about zero.
        unit = config.time_unit or float(np.clip(np.median(apart), 1, DAY))
        gaps = np.log1p(seconds / unit)
        scales = TimeScales(timed=True, unit=unit, gap_mean=gaps.mean(), gap_std=_spread(gaps))
    else:
        scales = TimeScales(timed=False, unit=DAY)

    recency = np.log1p(ages(windows, scales)[0][:, :-1][windows.mask])
    scales = scales.model_copy(update={"recency_std": _spread(recency)})
    behaviour = features(windows, config, scales).behaviour.astype(np.float64).T
    mean, std = behaviour.mean(axis=1).tolist(), [_spread(column) for column in behaviour]
    mean[VALIDITY], std[VALIDITY] = 0.0, 1.0
    return scales.model_copy(update={"behaviour_mean": tuple(mean), "behaviour_std": tuple(std)})


def _spread(values: Floats) -> float:
    """A feature that never varied in training must not blow up when a request varies it."""
    return std if (std := float(values.std())) > 1e-2 else 1.0
