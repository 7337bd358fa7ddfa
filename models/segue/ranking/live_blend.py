"""The blend's second half: live counts and the context correct the list that the bundle gives.

    first list ──▶ retrieve ──▶ features ──▶ rerank

The reranker adds to the first list's scores. So with no live event and no context, the first list
is the answer.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from segue.arrays import Floats, is_in
from segue.bundle.manifest import FrozenModel
from segue.data.visits import Question
from segue.kernels.reranker import with_gains
from segue.kernels.retrieval import BELOW_FIRST
from segue.live.counts import LONGEST, LiveCounts
from segue.ranking.features import FeatureList
from segue.ranking.live_signals import LiveCandidates, LiveSignals
from segue.ranking.reranker import Reranker, Weights
from segue.scorers.batch import in_groups
from segue.scorers.counting import because
from segue.scorers.narrowing import Narrowing
from segue.scorers.popular import PopularScorer
from segue.search.lists import Lists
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
        self._features, names = FeatureList(correction.features), correction.features
        rows = self._features.rows
        self._rerankers = {key: Reranker(own, rows) for key, own in correction.weights.items()}
        self._surges: dict[Situation, tuple[int, float]] = {}
        """The row of `surge`, and the highest that fitting met."""
        for key, own in correction.weights.items() if "surge" in names else ():
            at = names.index("surge")
            self._surges[key] = int(rows[at]), own.high[at] if own.high else 0.0

    def __call__(
        self,
        candidates: LiveCandidates,
        situation: Situation,
        scores: Floats,
        trust: Floats | float,
    ) -> Floats:
        """The scores, corrected.

        A reranker that was fitted on calm days can't be relied on to see a surge. So an item also
        gets the share of all events by which its surge lies past any met in fitting.
        """
        features = self._features.stacked(candidates)
        scores = scores + self._rerankers[situation](features) * trust
        if (surge := self._surges.get(situation)) is None:
            return scores
        return with_gains(candidates.lists.offsets, scores, features[surge[0]], surge[1])


class LiveBlend:
    def __init__(
        self,
        trained: TrainedLiveBlend,
        blend: Scorer | None,
        popular: PopularScorer,
        live: LiveCounts,
        narrowed: Narrowing,
        by_day: bool,
    ) -> None:
        """Without `blend`, every user is a stranger. `narrowed` is for the first lists."""
        self._live_corrector = _Corrector(trained.live)
        self._context_corrector = _Corrector(trained.context)
        self._blend, self._popular, self._live = blend, popular, live
        self._narrowed, self._by_day = narrowed, by_day
        self._narrowed_alone = replace(narrowed, known=None)
        """With no live count to tell them apart, blank items are ranked as the bundle has them."""

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        return in_groups(queries, list(map(self._trust, queries)), self._ranked)

    def _trust(self, query: Query) -> float | None:
        """None where neither live events nor the context have anything to say."""
        trust = self._live.trust(query.at)
        return trust if trust or self._live.has_effect(query.at, query.context) else None

    def _ranked(self, queries: Sequence[Query], trust: float | None) -> list[Ranked]:
        if trust is None:
            first = self._ranked_by_bundle(self._narrowed_alone(queries))
            return self._narrowed.fill(queries, [own.ranked for own in first])
        first = self.first(queries)
        asked, situations = list(zip(queries, first, strict=True)), [own.situation for own in first]
        return in_groups(asked, situations, partial(self._corrected, trust))

    def first(self, queries: Sequence[Query]) -> list[FirstList]:
        """The lists to correct. No live count has a part in them."""
        deeper = [query.searching(max(query.k, FIRST_ITEMS), query.allowed) for query in queries]
        for row, query in enumerate(deeper):
            # Without its new items, a visit under way could look like one that has ended.
            if query.at == query.at and query.question(self._by_day) == Question.NEXT_EVENT:
                deeper[row] = replace(query, at=np.nan)
        return self._ranked_by_bundle(self._narrowed(deeper))

    def retrieve(
        self, queries: Sequence[Query], first: Sequence[Ranked], is_live: bool
    ) -> LiveCandidates:
        return LiveSignals(queries, first, self._live, self._popular).retrieve(is_live)

    def _ranked_by_bundle(self, queries: Sequence[Query]) -> list[FirstList]:
        are_met = [self._blend is not None and query.has_items for query in queries]
        return in_groups(queries, are_met, self._first_lists)

    def _first_lists(self, queries: Sequence[Query], are_met: bool) -> list[FirstList]:
        if not (are_met and self._blend):
            return [FirstList(_as_logs(ranked), STRANGER) for ranked in self._popular.rank(queries)]
        pairs = zip(self._blend.rank(queries), queries, strict=True)
        return [FirstList(ranked, query.question(self._by_day)) for ranked, query in pairs]

    def _corrected(
        self, trust: float, asked: Sequence[tuple[Query, FirstList]], situation: Situation
    ) -> list[Ranked]:
        queries, first = [query for query, _ in asked], [own.ranked for _, own in asked]
        candidates = self.retrieve(queries, first, trust > 0)
        if lifted := self._lifted(candidates, first):
            more = Lists.of_some(lifted, len(queries))
            candidates.lists = Lists.side_by_side([candidates.lists, more], queries)
        offsets, items, scores = candidates.lists
        if trust < 1 and self._live.columns:
            has_context = (candidates.signals.groups >= 0).any(axis=1).repeat(candidates.counts)
            doubt = np.float32(1 - trust) * has_context
            scores = self._context_corrector(candidates, situation, scores, doubt)
        if trust > 0:
            scores = self._live_corrector(candidates, situation, scores, trust)
        answers = best_of_lists(Lists(offsets, items, scores), candidates.signals.counts).ranked()
        for row, (query, own, ranked) in enumerate(zip(queries, first, answers, strict=True)):
            if query.boosts and row in lifted:
                part = slice(offsets[row], offsets[row + 1])
                ranked.boosted = query.boosts.best(items[part], scores[part])
            if query.explain:
                signals = LiveSignals([query], [own], self._live, self._popular)
                ranked.explanation = _explained(ranked, own, signals, trust > 0)
        return answers

    def _lifted(self, candidates: LiveCandidates, first: Sequence[Ranked]) -> dict[int, Ranked]:
        """For each first list that has a boosted one, the further candidates that boosts bring.

        Those are its items, with their own scores. Of the items that the blend can't read they are
        the best by boosted live count, which start below the first list, as all live candidates do.
        """
        signals, (offsets, known, _), found = candidates.signals, candidates.lists, {}
        for row, (query, own) in enumerate(zip(signals.queries, first, strict=True)):
            if not (query.boosts and own.boosted):
                continue
            items = own.boosted.items
            scores = own.boosted.scores - query.boosts.logs[items]
            if len(unread := self._narrowed.unread()):
                unread = unread[query.allowed.keeps(unread)]
                counts = np.log(signals.taken(unread)[LONGEST] + np.float32(1e-3))
                unread = query.boosts.best(unread, counts).items
                floor = (own.scores[-1] if len(own.scores) else 0) - BELOW_FIRST
                items, scores = np.append(items, unread), np.append(scores, [floor] * len(unread))
            is_new = ~is_in(items, np.sort(known[offsets[row] : offsets[row + 1]]))
            found[row] = Ranked(items[is_new], scores[is_new])
        return found


def _as_logs(ranked: Ranked) -> Ranked:
    return Ranked(ranked.items, np.log(ranked.scores + np.float32(1e-3)), ranked.explanation)


def _explained(ranked: Ranked, first: Ranked, signals: LiveSignals, is_live: bool) -> Explanation:
    """The first list's explanation, for the final items, with the live sources that have each."""
    explanation, proposed = first.explanation or {}, signals.sources(is_live)
    voters = signals.voters() if is_live else {}
    by_item = {entry["item"]: entry for entry in explanation.get("items", ())}
    entries = []
    for item in ranked.with_boosted():
        entry = because(item, voters) | by_item.get(item, {})
        live = [name for name, items in proposed.items() if item in items]
        entries.append(entry | {"sources": [*entry.get("sources", ()), *live]})
    return explanation | {"items": entries}
