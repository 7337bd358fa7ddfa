"""The half-lives at which live counts fade, in seconds."""

import numpy as np

from segue.kernels.definitions import SPANS


def half_lives_between(shortest: float, longest: float) -> list[float]:
    """`SPANS` half-lives in even ratios, of at least 2."""
    longest = max(longest, shortest * 2 ** (SPANS - 1))
    return np.geomspace(shortest, longest, SPANS).round().tolist()


def default_half_lives(of_popularity: float) -> list[float]:
    """For a bundle that has no log to find the pace from."""
    return half_lives_between(max(of_popularity / 100, 60), 2 * of_popularity)
