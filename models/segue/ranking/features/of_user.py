"""What this user has done with a candidate, and what the request is like."""

from segue.arrays import Floats
from segue.kernels import features as kernel
from segue.ranking.features.named import Candidates, features


@features(
    # These are 0 for an item that this user has not bought.
    *("is_own", "visit_share", "in_last_visit", "overdue_for_user", "overdue_for_item"),
    *("own_visits", "own_faded_medium", "own_faded_long", "own_faded_by_visit", "visits_since"),
    *("days_since", "own_interval", "times_seen", "is_last"),
    # These shift no candidate alone, but change how the others count.
    *("history_length", "last_gap", "visits", "visit_size", "days_away", "cart_size"),
    *("user_repeat_rate", "has_times", "has_at"),
)
def of_user(c: Candidates) -> Floats:
    signals = c.signals
    bought = *signals.tallies.own, signals.tallies.visits, signals.tables.item_stats
    asked = *signals.sequences[:-1], signals.ats
    return kernel.of_user(c.offsets, c.items, *bought, *asked, signals.scratch)
