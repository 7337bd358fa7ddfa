"""What has been counted of a candidate, over all users."""

from segue.arrays import Floats
from segue.kernels import features as kernel
from segue.ranking.features.named import Candidates, features


@features("is_new", first_row=13)
@features(
    *(
        f"{of}_{span}"
        for of in ("sales", "baskets", "returners")
        for span in ("short", "medium", "long")
    ),
    *(None, "buyers", "repeat_rate", "item_interval", None, "trend", "trend_now", "events"),
    kind="counts",
)
def item_counts(c: Candidates) -> Floats:
    """The item's statistics; its popularity at the last event and at `at`; and all its events."""
    tables, (starts, _, _, times, _) = c.signals.tables, c.signals.sequences
    counted = tables.item_stats, tables.stat_units, tables.trends, tables.trend_times
    return kernel.item_counts(c.offsets, c.items, *counted, starts, times, c.signals.ats)


@features(
    *("after_recent", "before_recent", "after_last", "before_last", "after_by_recency"),
    *("together", "together_peak", "also_bought"),
    kind="counts",
)
def neighbour_counts(c: Candidates) -> Floats:
    """How often the item came next to the newest items, the basket's and the user's favourites."""
    followers, together, also_bought, *_ = c.signals.tallies
    return kernel.neighbour_counts(
        c.offsets, c.items, *followers, *together, *also_bought, c.signals.scratch
    )
