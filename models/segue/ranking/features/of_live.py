"""What has just been happening to a candidate. The live reranker reads these."""

import numpy as np

from segue.arrays import Floats
from segue.data.context import MOST_CONTEXT_COLUMNS
from segue.kernels import live_features as kernel
from segue.kernels.fold import SPANS
from segue.live.counts import SHORTEST
from segue.ranking.features.named import features
from segue.ranking.live_signals import LiveCandidates


def spans(*names: str) -> list[str]:
    """A name for each half-life, the shortest first."""
    return [f"{name}_{span}" for name in names for span in range(SPANS)]


@features(
    *spans("follows", "follows_last", "follows_share", "together_share"),
    # What the bundle alone made of the item: its place, and its score below the best.
    *("first_rank", "first_score", "in_first"),
    *("in_history", "is_recent"),
    kind="live",
)
def of_lists(c: LiveCandidates) -> Floats:
    """The item's place among the newest items' votes, in the first list and in the history."""
    signals, (starts, _, events, _, _) = c.signals, c.signals.sequences
    return kernel.of_lists(
        *c.lists, *signals.first, *signals.votes, starts, events, signals.scratch
    )


@features(
    # Each count against the highest, and its lift at the user's point in a visit.
    *spans("taken", "visit_lift"),
    # The item's share of events at training, and the time since it was first taken.
    *("trained_share", "item_age"),
    # These four shift no candidate alone, but change how the others count.
    *("events_so_far", "pace", "time_away", "opens_visit"),
    # `surge` is the share that it has surely gained since training. `since_last_event` compares its
    # age with the time away, as a user has had the chance to pass over an item that is older.
    *("is_untrained", "surge", "since_last_event"),
    kind="live",
)
def of_counts(c: LiveCandidates) -> Floats:
    live, (starts, cart_sizes, _, times, _) = c.signals.live, c.signals.sequences
    tables = live.tables
    of_groups = tables.group_keys, tables.group_counts, tables.totals
    of_items = tables.taken, tables.units, tables.leaders, tables.users, tables.first_met
    scales = live.trained_shares, live.trained_items, live.clock, float(live.half_lives[SHORTEST])
    asked = starts, cart_sizes, times, c.signals.ats
    counted = *of_groups, *of_items, *scales
    return kernel.of_counts(c.lists.offsets, c.lists.items, *counted, *asked)


@features(*spans(*(f"context{column}" for column in range(MOST_CONTEXT_COLUMNS))), kind="live")
def context_lifts(c: LiveCandidates) -> Floats:
    """For each column, how much more the item is taken where it has the request's value."""
    return np.log(c.signals.lifts(c.lists, c.signals.groups))
