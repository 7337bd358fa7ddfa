"""What is read from the live counts, feature by feature, equals plain NumPy on dense tables."""

import numpy as np
import polars as pl
import pytest

from feeds import Feed
from segue.data.history import History
from segue.kernels.fold import ALL, INSIDE, OPENING, SPANS
from segue.live.catalog import LiveCatalog
from segue.live.counts import LiveCounts
from segue.ranking.features import FEATURES, FeatureList
from segue.ranking.live_signals import LiveSignals
from segue.scorers.popular import PopularScorer
from segue.scorers.trending import TrendingScorer
from segue.search.query import EVERYTHING, NO_ITEMS, Allowed, Query, Ranked

SIZE, START, HALF_LIFE = 25, 1.7e9, 900
ABSENT = tuple(f"context{column}" for column in range(1, 10))
NAMES = [
    n for n, feature in FEATURES.items() if feature.kind == "live" and not n.startswith(ABSENT)
]


def made_up_counts(rng):
    ids = [f"i{item}" for item in range(SIZE)]
    catalog = LiveCatalog(pl.DataFrame({"item_id": ids}))
    live = LiveCounts(catalog, ["shop"], [HALF_LIFE, 4e3, 2e4, 2e5])
    for start, sold in ((0, ids[:15]), (20_000, [*ids[10:22], *ids[21:22] * 9])):
        live.mark_trained()
        times = START + start + np.sort(rng.integers(20_000, size=400))
        users, items = rng.integers(60, size=400).tolist(), rng.choice(sold, 400).tolist()
        contexts = [{"shop": "ab"[user % 2]} for user in users]
        Feed(live).send(zip(users, items, times.tolist(), contexts, strict=True))
    return live


def dense(keys, counts, units):
    """[items, columns], faded, from a row of slots."""
    table = np.zeros((SIZE + 1, counts.shape[1]))
    table[keys] = counts / np.resize(units, counts.shape[1])
    return table[1:]


def plain_lifts(tables, group):
    """[items, SPANS]."""
    local = dense(tables.group_keys[group], tables.group_counts[group], tables.units)
    expected = tables.taken[:SIZE] / tables.units * tables.totals[group] / tables.totals[ALL]
    lifts = (local + 2) / (expected + 2)
    lifts[:, :-1] = ((local + 2 * lifts[:, -1:]) / (expected + 2))[:, :-1]
    return lifts


def plain_votes(tables, history):
    votes = np.zeros((4, SIZE, SPANS))
    for back, seed in enumerate(history[::-1][:10]):
        if (row := tables.pair_rows[seed] - 1) >= 0:
            pairs = dense(tables.pair_keys[row], tables.pair_counts[row], tables.units)
            follows, whole = pairs[:, :SPANS] * (back < 3), tables.taken[seed] / tables.units + 5
            shares = 100 * follows / (back + 1) / whole, 100 * pairs[:, SPANS:] / whole
            votes += [follows / (back + 1), follows * (back == 0), *shares]
    return np.log1p(votes)


def plain_features(live, query, first):
    """Each feature, of every item."""
    tables, (history, times, _), items = live.tables, query.history, np.arange(SIZE)
    away = np.nan_to_num(np.fmax(query.at, live.clock) - query.last_time)
    opens, taken = away > 1_800 or not len(times), tables.taken[:SIZE] / tables.units
    by_span = {
        "taken": np.log((taken + 0.2) / (taken.max(axis=0) + 0.2)),
        "visit_lift": np.log(plain_lifts(tables, OPENING if opens else INSIDE)),
        "context0": np.log(plain_lifts(tables, *live.groups_of(query.context))),
    }
    kinds = "follows", "follows_last", "follows_share", "together_share"
    by_span |= zip(kinds, plain_votes(tables, history), strict=True)
    found = {f"{name}_{n}": own[:, n] for name, own in by_span.items() for n in range(SPANS)}

    shares, away = live.trained_shares[:SIZE], np.log1p(away / HALF_LIFE)
    ages = np.log1p((live.clock - tables.first_met[:SIZE]) / HALF_LIFE) * (tables.users[:SIZE] > 0)
    sure = (taken - 2 * taken**0.5) / (tables.totals[ALL] / tables.units + 1)
    scores, ranks, recency = np.full(SIZE, first.scores[-1] - 1), np.zeros(SIZE), np.zeros(SIZE)
    scores[first.items], ranks[first.items] = first.scores, np.log(4 / np.arange(1, 5))
    recency[history] = 1 / np.arange(len(history), 0, -1)
    return found | {
        "first_score": scores - first.scores[0],
        "first_rank": ranks,
        "in_first": np.isin(items, first.items),
        "in_history": recency > 0,
        "is_recent": recency,
        "trained_share": np.log1p(shares * SIZE),
        "is_untrained": shares == 0,
        "surge": np.maximum(sure[:, :-1].max(axis=1) - shares, 0),
        "item_age": ages,
        "since_last_event": np.tanh(away - ages),
        "events_so_far": np.log1p(len(history)),
        "pace": np.log1p(taken[:, 0].max()),
        "time_away": away,
        "opens_visit": opens,
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_live_feature_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    live, queries = made_up_counts(rng), []
    for length, ago, at in ((0, 0, np.nan), (2, 60, np.nan), (14, 60, 9e3), (5, np.nan, 0)):
        times = np.full(length, live.clock - ago)
        history = History(rng.integers(SIZE, size=length), times, np.zeros(length, int))
        queries.append(Query(history, 10, EVERYTHING, at=live.clock + at, context={"shop": "a"}))
    first = [Ranked(rng.permutation(SIZE)[:4], np.float32([3, 2, 0, -1])) for _ in queries]
    signals = LiveSignals(queries, first, live, PopularScorer(rng.random(SIZE, "f4")))
    candidates = signals.retrieve(is_live=True)
    found = dict(zip(NAMES, FeatureList(NAMES)(candidates), strict=True))
    offsets, items, _ = candidates.lists
    for row, query in enumerate(queries):
        own, expected = slice(*offsets[row : row + 2]), plain_features(live, query, first[row])
        assert found.keys() == expected.keys()
        for name, column in expected.items():
            column = np.broadcast_to(column, SIZE)[items[own]]
            np.testing.assert_allclose(found[name][own], column, atol=1e-4, err_msg=name)
    assert found["surge"].any()
    assert not signals.scratch.any()


def test_trending_in_a_context_gives_an_empty_list_where_nothing_is_allowed():
    rng = np.random.default_rng(0)
    live, nobody = made_up_counts(rng), History(NO_ITEMS, np.zeros(0), NO_ITEMS)
    trending = TrendingScorer(live, PopularScorer(rng.random(SIZE, "f4")), by_followers=False)
    [ranked] = trending.rank([Query(nobody, 10, Allowed(np.arange(SIZE)), context={"shop": "a"})])
    assert ranked.items.tolist() == []
