"""Counting what only the blend reads: trends, each item's statistics, and shared buyers."""

from collections.abc import Iterator

import numpy as np

from segue.arrays import Array, Floats
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.visits import DAY
from segue.ranking.signals import (
    ALSO_BOUGHT,
    HALF_LIVES,
    ITEM_STATS,
    SHARE_SMOOTHING,
    TREND_SCALE,
    TREND_TIMES,
    TRENDS,
    Stat,
)
from segue.scorers import popular
from segue_training.data.counted import CountedEvents
from segue_training.trainers.counts.together import count_groups

PERIODS = 64
MOST_NEIGHBOURS = 100
SMALL_BASKET = 10
BY_BUYER = slice(Stat.BUYERS, Stat.INTERVAL + 1)
PRIOR_BUYERS = 5
"""An item's repeat rate and interval start from the catalog's, worth this many buyers."""


def count(events: CountedEvents, old: Version | None, draft: Draft) -> None:
    """Figures that need users' whole histories are counted in training, and kept afterwards."""
    if old is None:
        stats = _buyer_stats(events)
    else:
        stats = np.zeros((events.catalog_size, len(Stat)), np.float32)
        stats[old.manifest.data.items :, Stat.IS_NEW] = 1
        if f"{ITEM_STATS}.npy" in old.manifest.files:
            stats[: old.manifest.data.items] = old.table(ITEM_STATS)
        else:
            stats[:, Stat.EVENTS] = events.carried_over(_from_bytes(old.table(TRENDS)[-1]))
        if len(events.items):
            first_sold = stats[:, Stat.BUYERS] == 0
            stats[first_sold, BY_BUYER] = _buyer_stats(events)[first_sold, BY_BUYER]
            # A blend that reads no live counts has only this to tell it what has changed.
            if not old.manifest.models["blend"].config.get("live"):
                before = events.carried_over(old.table(popular.TABLE))
                stats[:, Stat.DRIFT] += _log_share(_popularity(draft)) - _log_share(before)
    for column, (factors, half_life) in zip(Stat, _sales(events), strict=False):
        earlier = events.carried_over(stats[:, column], half_life)
        stats[:, column] = earlier + events.per_item(half_life, factors)
    stats[stats[:, Stat.EVENTS] > 0, Stat.IS_NEW] = 0
    draft.save(ITEM_STATS, stats)

    rows, times = _trends(events) if old is None else _later_trends(events, old, draft)
    draft.save(TRENDS, np.array([*rows, _as_bytes(stats[:, Stat.EVENTS])]))
    draft.save(TREND_TIMES, times)
    if old is None or "together" in old.manifest.models:
        whole = events if old is None else CountedEvents.none(events.summary)
        count_groups(whole, whole.users, ALSO_BOUGHT, MOST_NEIGHBOURS, old, draft)


def _sales(events: CountedEvents) -> Iterator[tuple[Floats | float, float]]:
    """Each event's factor and the half-life, for each column up to `Stat.EVENTS`."""
    visits = events.visits
    starts = np.diff(visits, prepend=-1) != 0
    user_starts = np.diff(events.users, prepend=-1) != 0
    user = user_starts.cumsum() - 1
    has_visited = visits > visits[user_starts][user]
    of_baskets = np.minimum(1, SMALL_BASKET / np.bincount(visits)[visits])
    of_returners = has_visited / np.sqrt(np.bincount(user[starts])[user])
    for factors in (1, of_baskets, of_returners):
        yield from ((factors, share * events.summary.half_life) for share in HALF_LIVES)
    yield 1, np.inf


def _buyer_stats(events: CountedEvents) -> Floats:
    size = events.catalog_size
    pairs = events.users * size + events.items
    order = pairs.argsort(kind="stable")
    pairs, items, weights = pairs[order], events.items[order], events.weights[order]
    is_first = np.diff(pairs, prepend=-1) != 0
    is_again = ~is_first & (np.diff(events.visits[order], prepend=-1) != 0)
    buyers = np.bincount(items[is_first], weights[is_first], size)
    again = is_again.nonzero()[0]
    second = again[np.diff(pairs[again], prepend=-1) != 0]
    repeaters = np.bincount(items[second], weights[second], size)

    stats = np.zeros((size, len(Stat)), np.float32)
    stats[:, Stat.BUYERS] = buyers
    stats[:, Stat.REPEAT_RATE] = _shrunk(repeaters, buyers)
    log_days = np.log((events.times[order[again]] - events.times[order[again - 1]]) / DAY)
    if len(again) and np.isfinite(log_days).all():
        sums, counts = (np.bincount(items[again], each, size) for each in (log_days, None))
        stats[:, Stat.INTERVAL] = np.exp(_shrunk(sums, counts))
    return stats * (buyers > 0)[:, None]


def _shrunk(sums: Array, counts: Array) -> Floats:
    return (sums + PRIOR_BUYERS * sums.sum() / counts.sum()) / (counts + PRIOR_BUYERS)


def _trends(events: CountedEvents) -> tuple[list[Array], Floats]:
    """Each item's recent popularity at a series of times.

    Row `p` counts only events up to `times[p - 1]`, so it never knows a history's future.
    """
    times, half_life = np.minimum(events.times, events.end), events.summary.half_life
    trend = np.zeros(events.catalog_size)
    rows = [_as_bytes(trend)]
    if not np.ptp(times) > 0:
        return rows, np.zeros(0)
    edges = np.unique(np.quantile(times, np.arange(1, PERIODS + 1) / PERIODS))
    periods = edges.searchsorted(times).astype(np.uint8)
    weights = events.weights * np.exp2((times - edges[periods]) / half_life)
    ends = np.bincount(periods, minlength=len(edges)).cumsum()
    by_period = np.split(periods.argsort(kind="stable"), ends[:-1])
    for own, elapsed in zip(by_period, np.diff(edges, prepend=edges[0]), strict=True):
        fresh = np.bincount(events.items[own], weights[own], len(trend))
        trend = trend * np.exp2(-elapsed / half_life) + fresh
        rows.append(_as_bytes(trend))
    return rows, edges


def _later_trends(events: CountedEvents, old: Version, draft: Draft) -> tuple[list[Array], Floats]:
    """The old rows, and one more from the popularity that has just been recounted."""
    trends, times = old.table(TRENDS), old.table(TREND_TIMES)
    rows = list(np.pad(trends[:-1], ((0, 0), (0, events.catalog_size - trends.shape[1]))))
    if len(events.items):
        rows.append(_as_bytes(_popularity(draft)))
        times = np.append(times, events.end)
        if len(times) > PERIODS:  # Drop the row that is nearest in time to the next one.
            closest = int(np.diff(times).argmin())
            del rows[closest + 1]
            times = np.delete(times, closest)
    return rows, times


def _popularity(draft: Draft) -> Floats:
    return np.load(draft.file(f"{popular.TABLE}.npy"))


def _log_share(popularity: Floats) -> Floats:
    return np.log(popularity / popularity.sum() + SHARE_SMOOTHING / len(popularity))


def _as_bytes(counts: Floats) -> Array:
    return np.minimum(np.log1p(counts) * TREND_SCALE, 255).round().astype(np.uint8)


def _from_bytes(row: Array) -> Floats:
    return np.expm1(row / TREND_SCALE)
