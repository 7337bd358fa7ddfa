"""Giving each item a tuple of codes that no other item has."""

import heapq
from collections.abc import Callable, Iterator
from itertools import chain, groupby

import numpy as np

from segue.arrays import Floats, Ints
from segue.errors import InputError
from segue.kernels.definitions import POSITIONS

ITEMS_PER_CODE = 8
SPARE_TUPLES = 16
"""There are at least this many tuples for each item, so that a free one is always near."""
OWN_WALKS = 16
CHUNK = 4_096

Sid = tuple[int, ...]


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
                walk = _nearest_first(row)
            if (sid := next((other for other in walk if other not in taken), None)) is None:
                raise InputError("Every semantic ID is taken. Train again with the new items.")
            taken.add(sid)
            sids[item] = sid
    return sids, len(movers)


def _nearest_first(distances: Floats) -> Iterator[Sid]:
    """Every tuple in order of its summed distance, from one item's [4, codes]."""
    codes = distances.argsort(axis=1, kind="stable").tolist()
    steps = np.diff(np.sort(distances, axis=1), axis=1).tolist()
    # Each tuple of ranks has one parent: it only ever advances at or after its last advance.
    heap = [(0.0, (0,) * POSITIONS, 0)]
    while heap:
        total, ranks, last = heapq.heappop(heap)
        yield tuple(codes[position][rank] for position, rank in enumerate(ranks))
        for position in range(last, POSITIONS):
            if (rank := ranks[position]) < len(steps[position]):
                advanced = (*ranks[:position], rank + 1, *ranks[position + 1 :])
                heapq.heappush(heap, (total + steps[position][rank], advanced, position))
