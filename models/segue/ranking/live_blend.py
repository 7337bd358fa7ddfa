"""The blend's second half: live counts and the context correct the list that the bundle gives.

    first list ──▶ retrieve ──▶ features ──▶ rerank

The reranker adds to the first list's scores. So with no live event and no context, the first list
is the answer.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from segue.arrays import Bools, Floats
from segue.bundle.manifest import FrozenModel
from segue.data.visits import Question
from segue.live.counts import LiveCounts
from segue.ranking.features import FeatureList
from segue.ranking.live_signals import LiveCandidates, LiveSignals
from segue.ranking.reranker import Reranker, Weights
from segue.scorers.counting import because
from segue.scorers.narrowing import narrowed
from segue.scorers.popular import PopularScorer
from segue.search.lists import Lists, parts
from segue.search.query import Explanation, Query, Ranked, Scorer
from segue.search.selection import best_of_lists

FIRST_ITEMS = 100
"""The length of the first list."""
STRANGER: Literal["stranger"] = "stranger"
"""In place of a question: the bundle knows nothing of this user, so the first list is `popular`."""
Situation = Question | Literal["stranger"]


class Correction(FrozenModel):
    features: tuple[str, ...]
    weights: dict[Situation, Weights]


class TrainedLiveBlend(FrozenModel):
    live: Correction
    context: Correction
    """For counts that have stood still since training. It reads only the longest of them."""


class FirstList(NamedTuple):
    ranked: Ranked
    situation: Situation


class _Corrector:
    def __init__(self, correction: Correction) -> None:
        self._correction, self.features = correction, FeatureList(correction.features)
        self._rerankers = {key: Reranker(own) for key, own in correction.weights.items()}

    def __call__(self, candidates: LiveCandidates, situation: Situation) -> tuple[Floats, Floats]:
        """What to add to each score, and how far each surge lies past any met in fitting."""
        features, names = self.features(candidates), self._correction.features
        surges = np.zeros(features.shape[1], np.float32)
        if "surge" in names:
            high, row = self._correction.weights[situation].high, names.index("surge")
            surges = features[row] - (high[row] if high else 0)
        return self._rerankers[situation](features), surges


class LiveBlend:
    def __init__(
        self,
        trained: TrainedLiveBlend,
        blend: Scorer | None,
        popular: PopularScorer,
        live: LiveCounts,
        known: Bools | None,
        by_day: bool,
    ) -> None:
        """Without `blend`, every user is a stranger. `known` marks the bundle's items that have
        events or text, if some have neither: `blend` can't tell those apart.
        """
        self._live_corrector = _Corrector(trained.live)
        self._context_corrector = _Corrector(trained.context)
        self._blend, self._popular, self._live = blend, popular, live
        self._known, self._by_day = known, by_day

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        answers: dict[int, Ranked] = {}
        has_effect = self._live.has_effect
        if rows := [n for n, own in enumerate(queries) if not has_effect(own.at, own.context)]:
            firsts = self._ranked_by_bundle([queries[row] for row in rows], None)
            answers.update((row, first.ranked) for row, first in zip(rows, firsts, strict=True))
        if rows := [row for row in range(len(queries)) if row not in answers]:
            groups: dict[tuple[Situation, float], dict[int, Ranked]] = defaultdict(dict)
            for row, first in zip(rows, self.first([queries[row] for row in rows]), strict=True):
                groups[first.situation, self._live.trust(queries[row].at)][row] = first.ranked
            for key, own in groups.items():
                ranked = self._corrected([queries[row] for row in own], [*own.values()], *key)
                answers.update(zip(own, ranked, strict=True))
        return [answers[row] for row in range(len(queries))]

    def first(self, queries: Sequence[Query]) -> list[FirstList]:
        """The lists to correct. No live count has a part in them."""
        deeper = [replace(query, k=max(query.k, FIRST_ITEMS)) for query in queries]
        return self._ranked_by_bundle(deeper, self._known)

    def retrieve(
        self, queries: Sequence[Query], first: Sequence[Ranked], is_live: bool
    ) -> LiveCandidates:
        return LiveSignals(queries, first, self._live, self._popular).retrieve(is_live)

    def _ranked_by_bundle(self, queries: Sequence[Query], known: Bools | None) -> list[FirstList]:
        own = narrowed(queries, self._live.catalog, known)
        is_met = [self._blend and len(query.history.items) + len(query.cart) for query in own]
        met = [query for query, flag in zip(own, is_met, strict=True) if flag]
        others = [query for query, flag in zip(own, is_met, strict=True) if not flag]
        blended = iter(self._blend.rank(met) if self._blend and met else ())
        popular = iter(self._popular.rank(others) if others else ())
        return [
            FirstList(next(blended), query.question(self._by_day))
            if flag
            else FirstList(_as_logs(next(popular)), STRANGER)
            for query, flag in zip(queries, is_met, strict=True)
        ]

    def _corrected(
        self, queries: Sequence[Query], first: Sequence[Ranked], situation: Situation, trust: float
    ) -> list[Ranked]:
        candidates = self.retrieve(queries, first, trust > 0)
        offsets, items, scores = candidates.lists
        if trust < 1 and self._live.columns:
            has_context = (candidates.signals.groups >= 0).any(axis=1).repeat(candidates.counts)
            scores = scores + self._context_corrector(candidates, situation)[0] * (
                np.float32(1 - trust) * has_context
            )
        if trust > 0:
            changes, surges = self._live_corrector(candidates, situation)
            scores = scores + changes * np.float32(trust)
            for part in parts(offsets) if surges.max(initial=0) > 0 else ():
                scores[part] = _with_surges(scores[part], surges[part])
        answers = best_of_lists(Lists(offsets, items, scores), candidates.signals.counts).ranked()
        for query, own, ranked in zip(queries, first, answers, strict=True):
            if query.explain:
                signals = LiveSignals([query], [own], self._live, self._popular)
                ranked.explanation = _explained(ranked, own, signals, trust > 0)
        return answers


def _as_logs(ranked: Ranked) -> Ranked:
    return Ranked(ranked.items, np.log(ranked.scores + np.float32(1e-3)), ranked.explanation)


def _with_surges(scores: Floats, surges: Floats) -> Floats:
    """Add to each item's probability the share of all events that it has gained.

    A reranker that was fitted on calm days has met no such rise, and can't be relied on to see it.
    """
    gained = np.log(np.maximum(surges, np.float32(1e-30)))
    return np.logaddexp(scores, np.logaddexp.reduce(scores) + gained)


def _explained(ranked: Ranked, first: Ranked, signals: LiveSignals, is_live: bool) -> Explanation:
    """The first list's explanation, for the final items, with the live sources that have each."""
    explanation, sources = first.explanation or {}, signals.sources(is_live)
    voters = signals.voters() if is_live else {}
    by_item = {entry["item"]: entry for entry in explanation.get("items", ())}
    proposed = {name: np.concatenate([own.items for own in sources[name]]) for name in sources}
    entries = []
    for item in ranked.items.tolist():
        entry = because(item, voters) | by_item.get(item, {})
        live = [name for name, items in proposed.items() if item in items]
        entries.append(entry | {"sources": [*entry.get("sources", ()), *live]})
    return explanation | {"items": entries}
