"""Giving each item a tuple of codes that no other item has."""

from collections.abc import Callable
from itertools import chain, groupby

import numpy as np

from segue.arrays import Floats, Ints
from segue.embedding.semantic_ids import ALL_TAKEN, Sid, nearest_first
from segue.errors import InputError
from segue.kernels.definitions import POSITIONS

ITEMS_PER_CODE = 8
SPARE_TUPLES = 16
"""There are at least this many tuples for each item, so that a free one is always near."""
OWN_WALKS = 16
CHUNK = 4_096


def code_count(trained_items: int, items: int, most: int) -> int:
    """A power of two: `most`, or fewer for a small catalog."""
    codes = 4
    while (2 * codes <= min(most, trained_items / ITEMS_PER_CODE)) or (
        codes**POSITIONS < SPARE_TUPLES * items
    ):
        codes *= 2
    return codes


def assign(
    vectors: Floats, distances: Callable[[Floats], Floats], existing: Ints
) -> tuple[Ints, int]:
    """The `existing` semantic IDs, then one for each vector; and how many of those collided.

    Of the items that have one nearest tuple, the first gets it. The others each move to their
    nearest free one.
    """
    wanted = np.empty((len(vectors), POSITIONS), np.int16)
    for start in range(0, len(vectors), CHUNK):
        wanted[start : start + CHUNK] = distances(vectors[start : start + CHUNK]).argmin(axis=-1)
    sids = np.concatenate([existing.astype(np.int16), wanted])
    distinct, owners, crowds = np.unique(sids, axis=0, return_index=True, return_inverse=True)
    taken: set[Sid] = set(map(tuple, distinct.tolist()))
    # Crowd by crowd, so that only one walk is in memory at a time.
    movers = crowds.argsort(kind="stable")
    movers = movers[owners[crowds[movers]] != movers]
    rows = chain.from_iterable(
        distances(vectors[movers[start : start + CHUNK] - len(existing)])
        for start in range(0, len(movers), CHUNK)
    )
    for _, crowd in groupby(zip(movers, rows, strict=True), lambda mover: crowds[mover[0]]):
        for place, (item, row) in enumerate(crowd):
            # Items with one text all start here. They share a walk, or it would be quadratic.
            if place < OWN_WALKS:
                walk = nearest_first(row)
            if (sid := next((other for other in walk if other not in taken), None)) is None:
                raise InputError(ALL_TAKEN)
            taken.add(sid)
            sids[item] = sid
    return sids, len(movers)
