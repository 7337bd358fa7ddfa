"""What has just been happening to a candidate. The live reranker reads these."""

import numpy as np

from segue.arrays import Floats
from segue.data.context import MOST_CONTEXT_COLUMNS
from segue.kernels.fold import ALL, INSIDE, OPENING, SPANS
from segue.live.counts import LONGEST, SHORTEST
from segue.ranking.features.named import features, log1p
from segue.ranking.live_signals import LiveCandidates
from segue.scorers.batch import Tally

RARE = 0.2
"""Added to a count before its log is taken."""


def spans(*names: str) -> list[str]:
    """A name for each half-life, the shortest first."""
    return [f"{name}_{span}" for name in names for span in range(SPANS)]


@features("first_score", "first_rank", "in_first", kind="live")
def first(c: LiveCandidates) -> Floats:
    """What the bundle alone made of the item: its score below the best, and its place."""
    offsets, items, scores = c.signals.first
    starts = offsets[:-1].repeat(np.diff(offsets))
    ranks = np.log(np.diff(offsets).repeat(np.diff(offsets)) / (np.arange(len(items)) - starts + 1))
    columns = c.look_up(Tally(offsets, items, np.array([scores, ranks, ranks >= 0], np.float32)))
    columns[0] = c.lists.scores - c.signals.first_range[1].repeat(c.counts)
    return columns


@features(*spans("taken"), kind="live")
def taken(c: LiveCandidates) -> Floats:
    """Each count, against the highest."""
    tables = c.signals.live.tables
    leaders = (tables.leaders / tables.units + RARE).astype(np.float32)
    return np.log((c.taken + RARE) / leaders[:, None])


@features("trained_share", "is_untrained", "surge", kind="live")
def since_training(c: LiveCandidates) -> Floats:
    """The item's share of events at training, and what it has surely gained on that."""
    tables, shares = c.signals.live.tables, c.signals.live.trained_shares[c.lists.items]
    totals = (tables.totals[ALL] / tables.units + 1).astype(np.float32)[:LONGEST, None]
    surely = c.taken[:LONGEST] - 2 * np.sqrt(c.taken[:LONGEST])
    surge = np.maximum((surely / totals).max(axis=0) - shares, 0)
    return np.array([log1p(shares * len(c.signals.live.catalog)), shares == 0, surge])


@features("item_age", "since_last_event", kind="live")
def age(c: LiveCandidates) -> Floats:
    """The time since the item was first taken, and how that compares with the user's time away.

    A user has had the chance to pass over an item that was there when they last were.
    """
    live = c.signals.live
    met = np.where(live.tables.users[c.lists.items], live.tables.first_met[c.lists.items], np.inf)
    ages = np.log1p(np.fmax(live.clock - met, 0) / live.half_lives[SHORTEST])
    return np.array([ages, np.tanh(c.signals.away.repeat(c.counts) - ages)], np.float32)


@features(*spans("follows", "follows_last", "follows_share", "together_share"), kind="live")
def votes(c: LiveCandidates) -> Floats:
    found = c.look_up(c.signals.votes)
    found[2 * SPANS :] *= 100  # The shares, as percentages.
    return log1p(found)


@features(*spans("visit_lift"), kind="live")
def visit_lift(c: LiveCandidates) -> Floats:
    """How much more the item is taken to open a visit or inside one, whichever the user is at."""
    groups = np.where(c.signals.opens_visit, OPENING, INSIDE)[:, None]
    return np.log(c.signals.lifts(c.lists, groups))


@features(*spans(*(f"context{column}" for column in range(MOST_CONTEXT_COLUMNS))), kind="live")
def context_lifts(c: LiveCandidates) -> Floats:
    """For each column, how much more the item is taken where it has the request's value."""
    return np.log(c.signals.lifts(c.lists, c.signals.groups))


@features("in_history", "is_recent", kind="live")
def in_history(c: LiveCandidates) -> Floats:
    offsets, _, items, *_ = c.signals.sequences
    places = offsets[1:].repeat(np.diff(offsets)) - np.arange(len(items))
    # Of an item's events, the newest is looked up.
    return c.look_up(Tally(offsets, items, np.array([places > 0, 1 / places], np.float32)))


@features("events_so_far", "time_away", "opens_visit", "pace", kind="live")
def moment(c: LiveCandidates) -> Floats:
    """These shift no candidate alone, but change how the others count."""
    signals, tables = c.signals, c.signals.live.tables
    lengths = np.log1p(np.diff(signals.sequences.offsets))
    pace = np.full(len(lengths), np.log1p(tables.leaders[SHORTEST] / tables.units[SHORTEST]))
    columns = np.array([lengths, signals.away, signals.opens_visit, pace], np.float32)
    return columns.repeat(c.counts, axis=1)
