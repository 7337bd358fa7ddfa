"""Counting which items follow which."""

import numpy as np
from scipy import sparse

from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.scorers.counting import Neighbours
from segue.scorers.followers import FOLDER, WINDOW
from segue_training.data.counted import CountedEvents
from segue_training.trainers.counts.pairs import write_pairs

MOST_NEIGHBOURS = 200
DISTANCES = np.array([*range(-WINDOW, 0), *range(1, WINDOW + 1)])


def count(events: CountedEvents, old: Version | None, draft: Draft) -> None:
    items, size = events.items, events.catalog_size

    def rows(low: int, high: int) -> sparse.csr_array:
        """The real part counts the neighbour after the item, and the imaginary part before."""
        own = ((items >= low) & (items < high)).nonzero()[0]
        here, there = own.repeat(2 * WINDOW), np.add.outer(own, DISTANCES).ravel()
        exists = (there >= 0) & (there < len(items))
        here, there = here[exists], there[exists]
        same_user = events.users[here] == events.users[there]
        here, there = here[same_user], there[same_user]
        # A pair is new if either of its events is: a late one also precedes counted ones.
        weights = np.maximum(events.weights[here], events.weights[there]) / abs(there - here)
        cells = (weights * np.where(there > here, 1, 1j)).astype(np.complex64)
        return sparse.csr_array((cells, (items[here] - low, items[there])), (high - low, size))

    write_pairs(
        draft,
        FOLDER,
        rows,
        work=2.0 * WINDOW * np.bincount(items, minlength=size),
        strength=lambda counts, _: counts.real + counts.imag / 2,
        most=MOST_NEIGHBOURS,
        old=Neighbours.load(old, FOLDER) if old else None,
    )
