"""Counting what has been popular lately."""

import numpy as np

from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.scorers.popular import TABLE
from segue_training.data.counted import LEAST_KEPT, CountedEvents


def count(events: CountedEvents, old: Version | None, draft: Draft) -> None:
    half_life = events.summary.half_life
    popularity = events.per_item(half_life) + LEAST_KEPT * events.per_item()
    if old is not None:
        popularity += events.carried_over(old.table(TABLE), half_life)
    draft.save(TABLE, popularity.astype(np.float32))
