"""What this user has done with a candidate, and what the request is like."""

import math

import numpy as np

from segue.arrays import Floats
from segue.data.visits import DAY
from segue.kernels.compiling import Float32s, Float64s, Int64s, Matrix, Scratch, compiled
from segue.ranking.features.named import Candidates, features
from segue.ranking.signals import Stat
from segue.scorers.batch import Tally
from segue.scorers.followers import newest
from segue.scorers.repeats import Own

RECENT = 50
"""How many of the newest events `times_seen` counts in."""


@features("times_seen", "is_last")
def seen(c: Candidates) -> Floats:
    starts, items, _ = newest(c.signals, RECENT)
    return _seen(*c.lists[:2], starts, items, c.signals.scratch)


@compiled
def _seen(offsets: Int64s, items: Int64s, starts: Int64s, seen: Int64s, counts: Scratch) -> Floats:
    columns = np.zeros((2, len(items)), np.float32)
    for query in range(len(offsets) - 1):
        own = seen[starts[query] : starts[query + 1]]
        for item in own:
            counts[item] += 1
        for at in range(offsets[query], offsets[query + 1]):
            if counts[items[at]]:
                columns[0, at] = math.log1p(counts[items[at]])
                columns[1, at] = math.log(2) * (items[at] == own[0])
        for item in own:
            counts[item] = 0
    return columns


@features(
    *("is_own", "own_visits", "own_faded_medium", "own_faded_long", "own_faded_by_visit"),
    *("visit_share", "in_last_visit", "visits_since", "days_since", "own_interval"),
    *("overdue_for_user", "overdue_for_item"),
)
def own_purchases(c: Candidates) -> Floats:
    """All are 0 for an item that this user has not bought."""
    signals, (own, visits) = c.signals, c.signals.purchases
    columns = _own_purchases(
        *own, visits, signals.at, signals.last_times, signals.tables.item_stats
    )
    return c.look_up(Tally(own.offsets, own.items, columns))


@compiled
def _days_away(at: float, last_time: float) -> float:
    """0 where either is unknown."""
    return (at - last_time) / DAY if at > last_time else 0.0


@compiled
def _overdue(days_since: float, interval: float, at: float) -> float:
    """The log of days since the last purchase ÷ the usual interval: 0 when the item is due."""
    if interval <= 0 or math.isnan(at):
        return 0.0
    return min(max(math.log((days_since + 0.01) / (interval + 0.01)), -4.0), 4.0)


@compiled
def _own_purchases(
    offsets: Int64s,
    items: Int64s,
    own: Matrix,
    visits: Int64s,
    ats: Float64s,
    last_times: Float64s,
    item_stats: Matrix,
) -> Floats:
    columns = np.empty((12, len(items)), np.float32)
    for query, at in enumerate(ats):
        for slot in range(offsets[query], offsets[query + 1]):
            times, ago = own[Own.VISITS.value, slot], own[Own.VISITS_AGO.value, slot]
            last_age, first_age = own[Own.LAST_AGE.value, slot], own[Own.FIRST_AGE.value, slot]
            days_since = last_age + _days_away(at, last_times[query])
            interval = (first_age - last_age) / max(times - 1, 1)
            columns[0, slot] = 1
            for row in range(Own.FADED_BY_VISIT.value + 1):
                columns[1 + row, slot] = math.log1p(own[row, slot])
            columns[5, slot] = times / (visits[query] + 1)
            columns[6, slot] = ago == 0
            columns[7, slot] = math.log1p(ago)
            columns[8, slot] = math.log1p(days_since)
            columns[9, slot] = math.log1p(interval)
            columns[10, slot] = _overdue(days_since, interval, at)
            columns[11, slot] = _overdue(
                days_since, item_stats[items[slot], Stat.INTERVAL.value], at
            )
    return columns


@features(
    *("history_length", "last_gap", "visits", "visit_size", "user_repeat_rate", "days_away"),
    *("cart_size", "has_times", "has_at"),
)
def request(c: Candidates) -> Floats:
    """These shift no candidate alone, but change how the others count."""
    signals, (own, visits) = c.signals, c.signals.purchases
    starts, cart_sizes, _, times, _ = signals.sequences
    of_user = own.offsets, own.columns[Own.VISITS], visits, signals.at, signals.last_times
    return _request(starts, cart_sizes, times, *of_user).repeat(c.counts, axis=1)


@compiled
def _request(
    starts: Int64s,
    cart_sizes: Int64s,
    times: Float64s,
    offsets: Int64s,
    bought: Float32s,
    visits: Int64s,
    ats: Float64s,
    last_times: Float64s,
) -> Floats:
    columns = np.empty((9, len(ats)), np.float32)
    for query, at in enumerate(ats):
        own, lines, repeats = times[starts[query] : starts[query + 1]], 0.0, 0.0
        for count in bought[offsets[query] : offsets[query + 1]]:
            lines, repeats = lines + count, repeats + count - 1
        gap = own[-1] - own[-2:][0]
        columns[0, query] = math.log1p(len(own))
        columns[1, query] = math.log1p(gap) if gap > 0 else 0
        columns[2, query] = math.log1p(visits[query])
        columns[3, query] = math.log1p(lines / max(visits[query], 1))
        columns[4, query] = repeats / (lines + 1)
        columns[5, query] = math.log1p(_days_away(at, last_times[query]))
        columns[6, query] = math.log1p(cart_sizes[query])
        columns[7, query] = not math.isnan(last_times[query])
        columns[8, query] = not math.isnan(at)
    return columns
