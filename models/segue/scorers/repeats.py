"""Buy it again: a user's own items, by how often and how lately. It needs no table."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version
from segue.data import visits
from segue.data.visits import DAY
from segue.kernels.compiling import Float64s, Int64s, Scratch, compilable, compiled
from segue.runtimes import Runtime
from segue.scorers import popular
from segue.scorers.batch import Batch, Tally
from segue.scorers.counting import TIE_BREAK, CountingScorer, Voters
from segue.search.lists import Lists
from segue.search.query import Modes, Scorer

is_new_visit = compilable(visits.is_new_visit)
KEPT_EACH_VISIT = 0.8


class Own(IntEnum):
    """The columns of `purchases`."""

    VISITS = 0
    FADED_MEDIUM = 1
    FADED_LONG = 2
    FADED_BY_VISIT = 3
    VISITS_AGO = 4
    LAST_AGE = 5
    """Days from the item's last purchase to the history's last event."""
    FIRST_AGE = 6


def purchases(batch: Batch, by_day: bool, medium: float, long: float) -> tuple[Tally, Ints]:
    """Each whole history by item, and its number of visits. The half-lives are in seconds.

    An item counts once in a visit. Without times, every age is 0 and every event is a visit.
    """
    found = _purchases(*batch.sequences[:-1], by_day, medium, long, batch.scratch)
    return Tally(*found[:-1]), found[-1]


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    half_life = version.manifest.models["repeats"].config["half_life"]

    def votes(batch: Batch) -> Lists:
        own, _ = purchases(batch, version.manifest.data.by_day, half_life, half_life)
        offsets, items, faded = own.by(Own.FADED_LONG)
        # However long ago, an own item stays above those that popularity fills the list with.
        return Lists(offsets, items, faded + 2 * TIE_BREAK)

    def voters(batch: Batch) -> Voters:
        return {item: item for item in batch.queries[0].history.items.tolist()}

    return {None: CountingScorer(votes, voters, popular.find(others))}


@compiled
def _purchases(
    starts: Int64s,
    cart_sizes: Int64s,
    events: Int64s,
    times: Float64s,
    by_day: bool,
    medium: float,
    long: float,
    slots: Scratch,
) -> tuple[Ints, Ints, Floats, Ints]:
    offsets, items, end = np.zeros(len(starts), np.int64), np.empty(len(events), np.int64), 0
    columns = np.zeros((Own.FIRST_AGE.value + 1, len(events)), np.float32)
    counts, counted_in = np.zeros(len(cart_sizes), np.int64), np.empty(len(events), np.int64)
    for query in range(len(cart_sizes)):
        last, visits_ago, by_visit = starts[query + 1] - cart_sizes[query] - 1, 0, 1.0
        for at in range(last, starts[query] - 1, -1):
            if at < last and is_new_visit(times[at], times[at + 1], by_day):
                visits_ago, by_visit = visits_ago + 1, by_visit * KEPT_EACH_VISIT
            counts[query] = visits_ago + 1
            age = times[last] - times[at] if times[last] > times[at] else 0.0
            slot = slots[events[at]] - 1
            if slot < 0:
                slot, items[end] = end, events[at]
                end += 1
                slots[events[at]] = end
                columns[Own.VISITS_AGO.value, slot] = visits_ago
                columns[Own.LAST_AGE.value, slot] = age / DAY
            elif counted_in[slot] == visits_ago:
                continue
            counted_in[slot] = visits_ago
            columns[Own.VISITS.value, slot] += 1
            columns[Own.FADED_MEDIUM.value, slot] += np.exp2(-age / medium)
            columns[Own.FADED_LONG.value, slot] += np.exp2(-age / long)
            columns[Own.FADED_BY_VISIT.value, slot] += by_visit
            columns[Own.FIRST_AGE.value, slot] = age / DAY
        for item in items[offsets[query] : end]:
            slots[item] = 0
        offsets[query + 1] = end
    return offsets, items[:end], columns, counts
