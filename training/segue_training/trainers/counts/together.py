"""Counting which items share a basket, or a user."""

import numpy as np
from scipy import sparse

from segue.arrays import Bools, Ints, places
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.scorers.counting import Neighbours
from segue.scorers.together import FOLDER, damping
from segue_training.data.counted import CountedEvents
from segue_training.trainers.counts.pairs import write_pairs

MOST_NEIGHBOURS = 300
LARGEST_GROUP = 150
"""A group's pairs grow with the square of its size, so only its newest events are paired."""


def count(events: CountedEvents, old: Version | None, draft: Draft) -> None:
    count_groups(events, events.visits, FOLDER, MOST_NEIGHBOURS, old, draft)


def count_groups(
    events: CountedEvents, groups: Ints, folder: str, most: int, old: Version | None, draft: Draft
) -> None:
    """`groups` numbers each event's group, in order. A group counts size^-0.5 for each pair."""
    size, is_new = events.catalog_size, events.weights > 0
    weights = np.zeros(int(groups.max(initial=0)) + 1, np.float32)
    weights[groups[is_new]] = events.weights[is_new]
    has_new = weights[groups] > 0
    members = _members(events, groups, has_new, len(weights))
    if (counted := has_new & ~is_new).any():
        # A group that has grown since an earlier count takes back what it added then.
        members = sparse.vstack([members, _members(events, groups, counted, len(weights))], "csr")
        weights = np.append(weights, -weights)
    sizes = np.diff(members.indptr)
    totals = members.T @ weights
    if old is not None:
        totals = np.maximum(totals + events.carried_over(old.table(f"{folder}/totals")), 0)
    weighted = (members * (weights / np.sqrt(np.maximum(sizes, 1), dtype="f4"))[:, None]).T.tocsr()

    def rows(low: int, high: int) -> sparse.csr_array:
        block = weighted[low:high] @ members
        block.data[block.indices == np.arange(low, high).repeat(np.diff(block.indptr))] = 0
        return block

    factors = damping(totals)
    write_pairs(
        draft,
        folder,
        rows,
        work=np.minimum(members.T @ sizes, size),
        strength=lambda counts, neighbours: counts * factors[neighbours],
        most=most,
        old=Neighbours.load(old, folder) if old else None,
    )
    draft.save(f"{folder}/totals", totals.astype(np.float32))


def _members(events: CountedEvents, groups: Ints, chosen: Bools, count: int) -> sparse.csr_array:
    """[groups, catalog]: 1 for each item among a group's newest chosen events."""
    groups, items = groups[chosen], events.items[chosen]
    kept = np.bincount(groups)[groups] - places(groups) <= LARGEST_GROUP
    cells = np.ones(kept.sum(), np.float32), (groups[kept], items[kept])
    members = sparse.csr_array(cells, (count, events.catalog_size))
    members.data[:] = 1
    return members
