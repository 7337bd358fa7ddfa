"""Which items have followed which: the strongest simple rule for the next event."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels.compiling import Float32s, Int32s, Int64s, Matrix, Scratch, compiled
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import Batch, Tally
from segue.scorers.counting import CountingScorer, Neighbours, Voters, most_neighbours
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer

FOLDER = "followers"
"""Its counts are how often the neighbour came after the item, and before it, by 1 / distance."""
WINDOW = 5
"""How many later events count as followers, and how many of a history's items are looked up."""


class Count(IntEnum):
    """The columns of `count`: how often an item came after, or before, the newest items."""

    AFTER = 0
    BEFORE = 1
    AFTER_LAST = 2
    BEFORE_LAST = 3
    AFTER_BY_RECENCY = 4
    EITHER = 5


def count(table: Neighbours, batch: Batch) -> Tally:
    seeds = newest(batch, WINDOW)
    room = most_neighbours(table.offsets, seeds.items)
    return Tally(*_count(*table, *seeds, room, batch.scratch))


def voters(table: Neighbours, batch: Batch, by_recency: bool) -> Voters:
    _, items, weights = newest(batch, WINDOW)
    return table.voters(items, weights**by_recency)


def newest(batch: Batch, most: int) -> Lists:
    """Each query's last items, newest first, scoring 1 / their place in that order."""
    return Lists(*_newest(batch.sequences.offsets, batch.sequences.items, most))


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    table = Neighbours.load(version, FOLDER)
    # Bundles of format 1 weigh the five items equally.
    by_recency = version.manifest.models["followers"].config.get("by_recency", False)
    column = Count.AFTER_BY_RECENCY if by_recency else Count.AFTER
    scorer = CountingScorer(
        lambda batch: count(table, batch).by(column),
        lambda batch: voters(table, batch, by_recency),
        popular.find(others),
    )
    return {None: scorer}


@compiled
def _newest(starts: Int64s, events: Int64s, most: int) -> tuple[Ints, Ints, Floats]:
    offsets, end = np.zeros(len(starts), np.int64), 0
    items, weights = np.empty(len(events), np.int64), np.empty(len(events), np.float32)
    for query in range(len(starts) - 1):
        for place in range(1, min(most, starts[query + 1] - starts[query]) + 1):
            items[end], weights[end] = events[starts[query + 1] - place], 1 / place
            end += 1
        offsets[query + 1] = end
    return offsets, items[:end], weights[:end]


@compiled
def _count(
    rows: Int64s,
    neighbours: Int32s,
    counts: Matrix,
    starts: Int64s,
    seeds: Int64s,
    weights: Float32s,
    room: int,
    slots: Scratch,
) -> tuple[Ints, Ints, Floats]:
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(room, np.int64), 0
    columns = np.zeros((Count.EITHER.value + 1, room), np.float32)
    for query in range(len(starts) - 1):
        for at in range(starts[query], starts[query + 1]):
            for row in range(rows[seeds[at]], rows[seeds[at] + 1]):
                item, after, before = neighbours[row], counts[row, 0], counts[row, 1]
                if not slots[item]:
                    items[end] = item
                    end += 1
                    slots[item] = end
                slot = slots[item] - 1
                columns[Count.AFTER.value, slot] += after
                columns[Count.BEFORE.value, slot] += before
                columns[Count.AFTER_BY_RECENCY.value, slot] += after * weights[at]
                columns[Count.EITHER.value, slot] += after + before
                if at == starts[query]:
                    columns[Count.AFTER_LAST.value, slot] = after
                    columns[Count.BEFORE_LAST.value, slot] = before
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns
