"""What a rating says about its item. Logs and live events share this meaning."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from segue.arrays import Floats
from segue.data.event_types import Meaning

Scale = tuple[float, float]
"""The lowest and the highest rating. A number outside them, such as 0 or -1, is no rating."""

DEFAULT_SCALE = (0.0, 5.0)
"""The scale of a bundle whose log had no ratings."""
LOW_SHARE = 0.4
"""A rating in this bottom share of its scale means seen but not liked."""
LOW_RATING_TYPE = "dislike"
"""The event type under which a low rating is kept."""

_USUAL_HIGHEST = (1, 5, 10, 20, 100)


@dataclass(frozen=True)
class RatingMeanings:
    scale: Scale = DEFAULT_SCALE
    min_rating: float | None = None
    """Where interest starts, if not just above the low ratings."""
    keep_all: bool = False

    @classmethod
    def from_options(cls, reading: Mapping[str, Any]) -> Self:
        """`reading` is a manifest's `reading`, or the fields of a `ReadOptions`."""
        lowest, highest = reading.get("rating_scale") or DEFAULT_SCALE
        return cls((lowest, highest), reading.get("min_rating"), bool(reading.get("keep_all")))

    def of(self, rating: float | None) -> Meaning:
        """An event with no rating is interest, unless its type says otherwise."""
        if rating is None or (self.min_rating is not None and rating >= self.min_rating):
            return Meaning.INTEREST
        if self.scale[0] <= rating <= highest_low_rating(self.scale) and not self.keep_all:
            return Meaning.DISLIKE
        return Meaning.INTEREST if self.min_rating is None else Meaning.IGNORED

    def affirms(self, rating: float | None) -> bool:
        """Whether a rating is a like, which undoes an earlier dislike of its item."""
        is_high = rating is not None and rating > highest_low_rating(self.scale)
        return is_high and self.of(rating) is Meaning.INTEREST


def highest_low_rating(scale: Scale) -> float:
    """2 for five stars and 4 for ten, whether the scale starts at 0, a half or 1."""
    start = 0 if 0 <= scale[0] <= 1 else scale[0]
    return start + LOW_SHARE * (scale[1] - start)


def find_scale(ratings: Floats) -> Scale | None:
    """The usual scale that a log's ratings fit. None if they fit none, as counts of plays don't."""
    if not ratings.any():
        return None
    # A slip such as 55 for 5 doesn't stretch the scale.
    least = np.quantile(ratings, 0.005, method="lower")
    most = np.quantile(np.abs(ratings), 0.995, method="higher")
    if not (highest := float(next((top for top in _USUAL_HIGHEST if most <= top), 0))):
        return None
    if least < (-1 if highest > 1 else 0):
        return -highest, highest
    # Book and film sites write 0 for "not rated", which is then commoner than the low ratings.
    low = (ratings > 0) & (ratings <= LOW_SHARE * highest)
    if highest > 1 and len(ratings) >= 20 and low.mean() > 2 / 3:
        return None  # Ratings lean high. Weights, such as 1 for a view and 3 for a sale, lean low.
    return 0.5 if highest > 1 and (ratings == 0).sum() > low.sum() else 0.0, highest
