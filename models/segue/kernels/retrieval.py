"""The loops of the blend's retrieve stage: what the counts say of each user, and the candidates.

Each does a whole stage, by calling the smaller loops, as a call from Python costs more than most of
them do. A tally is offsets, items and columns, as `scorers.batch.Tally` is.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from segue.kernels.compiling import (
    Flags,
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    Masks,
    Matrix,
    Scratch,
    compilable,
    compiled,
)
from segue.kernels.definitions import WINDOW, Stat
from segue.kernels.lists import look_up, merge, newest
from segue.kernels.live import FOLLOWS_SHARE, TOGETHER_SHARE
from segue.kernels.neighbours import Count, count_followers, damped_votes
from segue.kernels.selection import best_allowed, best_of_lists, first_allowed
from segue.kernels.visits import Own, baskets, purchases

FAVOURITES = 40
COUNTED_SOURCES = "recent", "repeats", "together", "also_bought", "best_sellers", "followers"
RECENT, REPEATS, TOGETHER, ALSO_BOUGHT, BEST_SELLERS, FOLLOWERS = range(len(COUNTED_SOURCES))
LIVE_SOURCES = "trending", "trending", "live_followers", "live_followers", "fillers"
HOTTEST, HOT, FOLLOWING, SHARING, FILLERS = range(len(LIVE_SOURCES))
BELOW_FIRST = 1.0
"""An item that the first list lacks starts this far below that list's last."""


class Ties(NamedTuple):
    """A table of neighbours, and what each item's counts are multiplied by."""

    rows: Int64s
    neighbours: Int32s
    counts: Matrix
    damping: Float32s


@compiled
def favourites(
    offsets: Int64s, items: Int64s, own: Matrix, item_stats: Matrix, slots: Scratch
) -> tuple[Float32s, Int64s, Int64s, Float32s]:
    """From a tally of `purchases`: each item's strength, and the strongest with their weights."""
    strengths, counts = np.empty(len(items), np.float32), np.empty(len(offsets) - 1, np.int64)
    for at, item in enumerate(items):
        sales = item_stats[item, Stat.SALES_MEDIUM.value] if item < len(item_stats) else 0.0
        faded = own[Own.FADED_LONG.value, at] + own[Own.FADED_BY_VISIT.value, at]
        strengths[at] = faded + np.float32(0.1 * math.log1p(sales))
    for query in range(len(counts)):
        counts[query] = FAVOURITES
    starts, best, _ = best_of_lists(offsets, items, strengths, counts, True)
    weights = look_up(offsets, items, own, starts, best, slots)[Own.FADED_LONG.value]
    for at in range(len(weights)):
        weights[at] += np.float32(0.1)
    return strengths, starts, best, weights


@compilable
def _votes(ties: Ties, starts: Int64s, seeds: Int64s, weights: Float32s, slots: Scratch) -> Any:
    rows, neighbours, counts, damping = ties
    return damped_votes(rows, neighbours, counts, damping, starts, seeds, weights, slots)


@compiled
def tallies(
    followers: Ties,
    together: Ties,
    also_bought: Ties,
    item_stats: Matrix,
    by_day: bool,
    medium: float,
    long: float,
    longest_absence: float,
    starts: Int64s,
    cart_sizes: Int64s,
    events: Int64s,
    times: Float64s,
    slots: Scratch,
) -> Any:
    """The fields of `signals.Tallies`."""
    offsets, items, own, visits = purchases(
        starts, cart_sizes, events, times, by_day, medium, long, longest_absence, slots
    )
    strengths, ends, seeds, weights = favourites(offsets, items, own, item_stats, slots)
    of_favourites = _votes(also_bought, ends, seeds, weights, slots)
    ends, seeds, weights = baskets(starts, cart_sizes, events, times, by_day)
    of_basket = _votes(together, ends, seeds, weights, slots)
    ends, seeds, weights = newest(starts, events, WINDOW)
    rows, neighbours, counts, _ = followers
    of_newest = count_followers(rows, neighbours, counts, ends, seeds, weights, slots)
    return of_newest, of_basket, of_favourites, (offsets, items, own), visits, strengths


@compilable
def _each(count: int, queries: int) -> Int64s:
    counts = np.empty(queries, np.int64)
    for query in range(queries):
        counts[query] = count
    return counts


@compiled
def candidates(
    follower_offsets: Int64s,
    followers: Int64s,
    follower_counts: Matrix,
    together_offsets: Int64s,
    together: Int64s,
    together_votes: Matrix,
    also_offsets: Int64s,
    also_bought: Int64s,
    also_votes: Matrix,
    own_offsets: Int64s,
    own: Int64s,
    strengths: Float32s,
    starts: Int64s,
    events: Int64s,
    by_popularity: Int64s,
    given_offsets: Int64s,
    given: Int64s,
    wanted: Int64s,
    ks: Int64s,
    ends: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Float32s]:
    """The `given` items, and the `wanted` number from each of `COUNTED_SOURCES`.

    `followers` comes last. It adds its own number, and as many as the others wasted on duplicates
    or on items that aren't allowed.
    """
    offsets, items, scores = follower_offsets, followers, follower_counts[Count.EITHER.value]
    room = _each(wanted[FOLLOWERS], len(ks))
    if not wanted[FOLLOWERS]:
        offsets = np.zeros(len(starts), np.int64)
    for source in range(-1, FOLLOWERS):
        its_offsets, its_items, counts = given_offsets, given, _each(wanted[source], len(ks))
        if source == RECENT:
            its_offsets, its_items, _ = newest(starts, events, wanted[source])
        elif source == BEST_SELLERS:
            for query in range(len(ks) if wanted[source] else 0):
                counts[query] = max(counts[query], ks[query])  # So that a list is always full.
            its_offsets, its_items, _ = first_allowed(
                by_popularity, counts, ends, excluded, masks, rows, slots
            )
        elif source >= 0:
            its_offsets, its_items, votes = own_offsets, own, strengths
            if source == TOGETHER:
                its_offsets, its_items, votes = together_offsets, together, together_votes[0]
            elif source == ALSO_BOUGHT:
                its_offsets, its_items, votes = also_offsets, also_bought, also_votes[0]
            its_offsets, its_items, _ = best_allowed(
                its_offsets, its_items, votes, counts, False, ends, excluded, masks, rows, slots
            )
        for query in range(len(ks)):
            room[query] += its_offsets[query + 1] - its_offsets[query]
        offsets, items, scores = merge(
            offsets, items, scores, its_offsets, its_items, np.inf, slots
        )
    return best_allowed(offsets, items, scores, room, False, ends, excluded, masks, rows, slots)


@compiled
def live_candidates(
    first_offsets: Int64s,
    first: Int64s,
    first_scores: Float32s,
    vote_offsets: Int64s,
    voted: Int64s,
    votes: Matrix,
    offered: Flags,
    hottest: Int64s,
    hot: Int64s,
    by_popularity: Int64s,
    new: Int64s,
    given_offsets: Int64s,
    given: Int64s,
    wanted: Int64s,
    ks: Int64s,
    ends: Int64s,
    excluded: Int64s,
    masks: Masks,
    rows: Int64s,
    slots: Scratch,
) -> tuple[Int64s, Int64s, Float32s]:
    """The `first` and `given` items, and the `wanted` number from each of `LIVE_SOURCES`.

    The fillers are k of `by_popularity` and k of `new`, so that a list is always full.
    """
    offsets, items, scores = merge(
        first_offsets, first, first_scores, given_offsets, given, -np.inf, slots
    )
    for turn in range(FILLERS + 2):
        source = min(turn, FILLERS)
        if not wanted[source]:
            continue
        counts = ks if source == FILLERS else _each(wanted[source], len(ks))
        if source in (FOLLOWING, SHARING):
            row = FOLLOWS_SHARE + 1 if source == FOLLOWING else TOGETHER_SHARE + 2
            own = np.empty(len(voted), np.float32)
            for at, item in enumerate(voted):
                own[at] = votes[row, at] if offered[item] and votes[row, at] > 0 else -np.inf
            its_offsets, its_items, _ = best_allowed(
                vote_offsets, voted, own, counts, False, ends, excluded, masks, rows, slots
            )
        else:
            order = hottest if source == HOTTEST else hot if source == HOT else by_popularity
            its_offsets, its_items, _ = first_allowed(
                new if turn > FILLERS else order, counts, ends, excluded, masks, rows, slots
            )
        offsets, items, scores = merge(
            offsets, items, scores, its_offsets, its_items, -np.inf, slots
        )
    for query in range(len(ks)):
        has_first = first_offsets[query + 1] > first_offsets[query]
        floor = (first_scores[first_offsets[query + 1] - 1] if has_first else 0) - BELOW_FIRST
        for at in range(offsets[query], offsets[query + 1]):
            scores[at] = max(scores[at], floor)
    everything = _each(len(items), len(ks))
    return best_allowed(
        offsets, items, scores, everything, False, ends, excluded, masks, rows, slots
    )
