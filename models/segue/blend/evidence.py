"""A request's candidates, and what each source says of them. Fitting uses this code too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segue import popular
from segue.arrays import Floats, Ints
from segue.bundle import Version
from segue.followers import Neighbours
from segue.isdsrec.scorer import TABLE, IsdsrecScorer
from segue.query import Explanation, Query, Ranked, Scorer

FROM_ISDSREC, FROM_COUNTS, FROM_POPULAR, FROM_PARTNER = 100, 100, 10, 50
TREND_SCALE = 16
"""The trend tables hold log(1 + count) in bytes, as this many steps a unit."""

FEATURES = (
    "isdsrec",
    "after_recent",
    "before_recent",
    "after_last",
    "before_last",
    "trend",
    "events",
    "times_seen",
    "is_last",
    "history_length",
    "last_gap",
    "in_partner",
    "partner",
)


class Candidates(NamedTuple):
    items: Ints
    features: Floats
    """[FEATURES, items]."""
    explanation: Explanation | None


class Evidence:
    def __init__(self, version: Version, isdsrec: IsdsrecScorer) -> None:
        self._isdsrec = isdsrec
        self._table = version.table(TABLE)
        self._neighbours = Neighbours.load(version)
        self._trends = version.table("blend/trends")
        self._trend_times = version.table("blend/trend_times")
        self._popular = (-version.table(popular.TABLE)).argsort(kind="stable")[:FROM_POPULAR].copy()

    def gather(self, queries: Sequence[Query], partner: Scorer | None) -> list[Candidates]:
        users, explanations = self._isdsrec.encode(queries)
        wide = [replace(query, k=max(query.k, FROM_ISDSREC)) for query in queries]
        leaders = self._isdsrec.index.top(users, wide)
        seconds: Sequence[Ranked | None] = [None] * len(queries)
        if partner is not None:
            seconds = partner.rank([replace(q, k=FROM_PARTNER, explain=False) for q in queries])
        return [
            Candidates(*self._describe(*request), explanations.get(row))
            for row, request in enumerate(zip(queries, users, leaders, seconds, strict=True))
        ]

    def _describe(
        self, query: Query, user: Floats, leaders: Ranked, second: Ranked | None
    ) -> tuple[Ints, Floats]:
        history = query.history
        neighbours, counts, of_last = self._neighbours.of(history.items)
        proposed = leaders.items if second is None else np.append(leaders.items, second.items)
        listed = np.concatenate([neighbours, proposed, self._popular, history.items[::-1][:50]])
        items, rows = np.unique(listed, return_inverse=True)
        near, rows = rows[: len(neighbours)], rows[len(neighbours) :]
        seen = rows[len(proposed) + len(self._popular) :]

        features = np.zeros((len(FEATURES), len(items)), np.float32)
        for side in (0, 1):
            features[1 + side] = np.bincount(near, counts[:, side], len(items))
        features[3:5, near[:of_last]] = counts[:of_last].T
        features[7] = np.bincount(seen, minlength=len(items))
        features[8, seen[0]] = 1
        if second is not None and len(second.items):
            theirs = rows[len(leaders.items) : len(proposed)]
            features[11, theirs], features[12, theirs] = 1, second.scores - second.scores[-1]

        # Every proposed item stays, and of the mere neighbours only the most counted.
        strength = features[1] + features[2]
        strength[rows] = np.inf
        strength[~query.allowed.keeps(items)] = -1
        kept = (strength >= 0).nonzero()[0]
        if len(kept) > (most := len(rows) + FROM_COUNTS):
            kept = np.sort((-strength).argsort(kind="stable")[:most])
        items, features = items[kept], features.take(kept, axis=1)

        # Popularity as it stood at the history's last event: for a live user, that is now.
        period = self._trend_times.searchsorted(history.times[-1], "right")
        gap = history.times[-1] - history.times[-2:][0]
        features[9], features[10] = len(history.items), gap if gap == gap else 0
        np.log1p(features[1:], out=features[1:])
        features[5] = self._trends[period].take(items) / TREND_SCALE
        features[6] = self._trends[-1].take(items) / TREND_SCALE
        if len(items):
            normaliser = np.logaddexp.reduce(leaders.scores[:FROM_ISDSREC])
            features[0] = self._table.take(items, axis=0) @ user - normaliser
        return items, features
