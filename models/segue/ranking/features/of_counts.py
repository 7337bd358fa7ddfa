"""What has been counted of a candidate, over all users."""

from typing import Annotated

import numpy as np
from numba import types

from segue.arrays import Floats, Ints
from segue.kernels.compiling import Int64s, array, compiled
from segue.ranking.features.named import Candidates, features, log1p
from segue.ranking.signals import TREND_SCALE, Stat


@features("trend", "trend_now", "events", kind="counts")
def trends(c: Candidates) -> Floats:
    """Popularity as it stood at the last event and at `at`, and all of an item's events.

    An unknown time means the log's end.
    """
    tables, sequences = c.signals.tables, c.signals.sequences
    times = np.array([sequences.times[sequences.offsets[1:] - 1], c.signals.at])
    return _trends(*c.lists[:2], tables.trends, tables.trend_times.searchsorted(times, "right"))


@compiled
def _trends(
    offsets: Int64s,
    items: Int64s,
    trends: Annotated[Ints, array(types.uint8, 2)],
    periods: Annotated[Ints, array(types.int64, 2)],
) -> Floats:
    columns = np.empty((3, len(items)), np.float32)
    for query in range(len(offsets) - 1):
        for row, period in enumerate((periods[0, query], periods[1, query], len(trends) - 1)):
            for at in range(offsets[query], offsets[query + 1]):
                columns[row, at] = trends[period, items[at]] / TREND_SCALE
    return columns


@features(
    *(
        f"{of}_{span}"
        for of in ("sales", "baskets", "returners")
        for span in ("short", "medium", "long")
    ),
    *(None, "buyers", None, "item_interval"),
    kind="counts",
)
def item_counts(c: Candidates) -> Floats:
    return log1p(c.stats / c.signals.tables.stat_units).T


@features("repeat_rate", kind="counts")
def repeat_rate(c: Candidates) -> Floats:
    return c.stats.T[Stat.REPEAT_RATE, None]


@features("is_new")
def is_new(c: Candidates) -> Floats:
    return c.stats.T[Stat.IS_NEW, None]


@features(
    "after_recent", "before_recent", "after_last", "before_last", "after_by_recency", kind="counts"
)
def followers(c: Candidates) -> Floats:
    return log1p(c.look_up(c.signals.followers))


@features("together", "together_peak", kind="counts")
def together(c: Candidates) -> Floats:
    votes = c.look_up(c.signals.together)
    np.sqrt(votes[1], out=votes[1])
    return log1p(votes)


@features("also_bought", kind="counts")
def also_bought(c: Candidates) -> Floats:
    return log1p(c.look_up(c.signals.also_bought)[:1])
