"""Bought together: the items that have shared baskets with the cart's."""

from collections.abc import Mapping

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.kernels.compiling import Float32s, Float64s, Int32s, Int64s, Matrix, Scratch, compiled
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import Batch, Tally
from segue.scorers.counting import CountingScorer, Neighbours, Voters, most_neighbours
from segue.scorers.repeats import is_new_visit
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer
from segue.search.selection import sort_falling

FOLDER = "together"
MOST_SEEDS = 20
"""Of a larger cart or visit, this many items are looked up."""
SHRINKAGE = 5
"""Added to an item's total, so that two rare items that met once don't look inseparable."""


def damping(totals: Floats) -> Floats:
    """A pair's count is multiplied by this for each of its items, as in a cosine."""
    return (totals + SHRINKAGE) ** -0.5


class Cooccurrence:
    """How often two items were in one group: a basket, or a user's history."""

    def __init__(self, version: Version, folder: str) -> None:
        self._neighbours = Neighbours.load(version, folder)
        self._damping = damping(version.table(f"{folder}/totals"))

    def votes(self, seeds: Lists, scratch: Ints) -> Tally:
        """The mean of the seeds' votes, weighed by their scores, as a percentage. Then the sum of
        the squares of that mean's terms, which favours one strong tie.
        """
        room = most_neighbours(self._neighbours.offsets, seeds.items)
        return Tally(*_votes(*self._neighbours, self._damping, *seeds, room, scratch))

    def voters(self, seeds: Lists) -> Voters:
        return self._neighbours.voters(seeds.items, seeds.scores * self._damping[seeds.items])


def baskets(batch: Batch, by_day: bool) -> Lists:
    """Each query's cart or, where it has none, its last visit."""
    return Lists(*_baskets(*batch.sequences[:-1], by_day))


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    table, by_day = Cooccurrence(version, FOLDER), version.manifest.data.by_day
    scorer = CountingScorer(
        lambda batch: table.votes(baskets(batch, by_day), batch.scratch).by(0),
        lambda batch: table.voters(baskets(batch, by_day)),
        popular.find(others),
    )
    return {None: scorer}


@compiled
def _baskets(
    starts: Int64s, cart_sizes: Int64s, events: Int64s, times: Float64s, by_day: bool
) -> tuple[Ints, Ints, Floats]:
    offsets, items = np.zeros(len(starts), np.int64), np.empty(len(events), np.int64)
    for query, cart_size in enumerate(cart_sizes):
        last, start = starts[query + 1] - 1, offsets[query]
        size = cart_size or 1
        while not cart_size and last - size >= starts[query]:
            if is_new_visit(times[last - size], times[last - size + 1], by_day):
                break
            size += 1
        # In catalog order, so that the order of the events can't change which are looked up.
        basket, distinct = items[start : start + size], 0
        for at in range(size):
            basket[at] = -events[last - at]
        sort_falling(basket)
        for item in basket:
            if not distinct or basket[distinct - 1] != -item:
                basket[distinct] = -item
                distinct += 1
        end = start
        for at in range(0, distinct, distinct // (MOST_SEEDS + 1) + 1):
            items[end] = basket[at]
            end += 1
        offsets[query + 1] = end
    return offsets, items[: offsets[-1]], np.ones(offsets[-1], np.float32)


@compiled
def _votes(
    rows: Int64s,
    neighbours: Int32s,
    counts: Matrix,
    damping: Float32s,
    starts: Int64s,
    seeds: Int64s,
    weights: Float32s,
    room: int,
    slots: Scratch,
) -> tuple[Ints, Ints, Floats]:
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(room + 1, np.int64), 0
    columns = np.zeros((2, room), np.float32)
    for query in range(len(starts) - 1):
        total = 0.0
        for at in range(starts[query], starts[query + 1]):
            total += weights[at]
        for at in range(starts[query], starts[query + 1]):
            weight = np.float32(100 * weights[at] / total * damping[seeds[at]])
            for row in range(rows[seeds[at]], rows[seeds[at] + 1]):
                # Written without a branch on whether the item is new, which can't be predicted.
                items[end] = item = neighbours[row]
                is_new = slots[item] == 0
                end += is_new
                slots[item] = slot = slots[item] + is_new * end
                vote = weight * counts[row, 0] * damping[item]
                columns[0, slot - 1] += vote
                columns[1, slot - 1] += vote * vote
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns
