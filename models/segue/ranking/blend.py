"""The blend: retrieve from several sources, compute features, and rerank for the question."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from segue.arrays import Floats
from segue.bundle.manifest import FrozenModel
from segue.bundle.opening import SEMANTIC, Version
from segue.data.visits import Question
from segue.errors import BundleError
from segue.kernels.reranker import with_gains
from segue.kernels.retrieval import COUNTED_SOURCES
from segue.ranking.features import FEATURES, Candidates, FeatureList
from segue.ranking.live_blend import TrainedLiveBlend
from segue.ranking.reranker import Reranker, Weights
from segue.ranking.retrieval import SOURCES, Retriever
from segue.ranking.signals import SHARE_SMOOTHING, Models, Signals, Tables
from segue.runtimes import Runtime
from segue.scorers import followers, popular, together
from segue.scorers.batch import in_groups
from segue.scorers.counting import because
from segue.scorers.isdsrec import scorer as isdsrec
from segue.search.item_table import ItemTable
from segue.search.lists import Lists
from segue.search.query import Explanation, Modes, Query, Ranked, Scorer
from segue.search.selection import best_of_lists

COUNTS = "counts"
"""The mode that leaves ISDSRec and EPIC out, to show what they add."""
LARGEST_BATCH = 32
"""The arrays of a larger one no longer fit in the CPU's cache."""


class Recipe(FrozenModel):
    """One mode of the blend."""

    sources: dict[str, int]
    features: tuple[str, ...]
    weights: dict[Question, Weights] = Field(default_factory=dict)
    """A question that the log had too few examples of uses the next event's."""
    unordered_ties: tuple[Question, ...] = ()
    """For these questions, the order of events that share a time changes nothing."""


class TrainedBlend(FrozenModel):
    full: Recipe
    counts: Recipe | None = None
    partner: str | None = None
    """The scorer that is the source `epic`, if it earned its time."""
    live: TrainedLiveBlend | None = None


class Blend:
    def __init__(self, recipe: Recipe, tables: Tables, models: Models) -> None:
        self._recipe, self._tables, self.models = recipe, tables, models
        self._retrieve, self._features = Retriever(recipe.sources), FeatureList(recipe.features)
        self._rerankers = {
            name: Reranker(weights, self._features.rows) for name, weights in recipe.weights.items()
        }

    def rank(self, queries: Sequence[Query]) -> list[Ranked]:
        questions = [query.question(self._tables.by_day) for query in queries]
        return in_groups(queries, questions, self._rank, LARGEST_BATCH)

    def gather(self, queries: Sequence[Query], question: Question) -> tuple[Candidates, Floats]:
        """The candidates and their features, for fitting the reranker."""
        signals = self._signals(queries, question)
        candidates = Candidates(signals, self._retrieve(signals))
        return candidates, self._features(candidates)

    def _signals(self, queries: Sequence[Query], question: Question) -> Signals:
        signals = Signals(queries, self._tables, self.models)
        if question in self._recipe.unordered_ties:
            signals.sequences = signals.sequences.with_ties_sorted()
        return signals

    def _rank(self, queries: Sequence[Query], question: Question) -> list[Ranked]:
        signals = self._signals(queries, question)
        boosted: dict[int, Ranked] = {}
        if "isdsrec" in self._recipe.sources:  # Its best by boosted score are one more source.
            boosted = self.models.network.search_boosted(signals, signals.network.users)
        more = [Lists.of_some(boosted, len(queries))] if boosted else []
        offsets, items, _ = lists = self._retrieve(signals, *more)
        candidates = Candidates(signals, lists)
        rerank = self._rerankers.get(question) or self._rerankers[Question.NEXT_EVENT]
        scores = rerank(self._features.stacked(candidates))
        if self._tables.has_drift:
            # The reranker has met no item that rose from nothing, so it can't be relied on to lift
            # one. So each gets the share of sales that it has gained since training.
            smoothing = np.float32(SHARE_SMOOTHING / len(self.models.text))
            scores = with_gains(offsets, scores, np.expm1(candidates.drift) * smoothing, 0.0)
        answers = best_of_lists(Lists(offsets, items, scores), signals.counts).ranked()
        for row, (query, ranked) in enumerate(zip(queries, answers, strict=True)):
            if query.boosts and row in boosted:
                own = slice(offsets[row], offsets[row + 1])
                ranked.boosted = query.boosts.best(items[own], scores[own])
            if query.explain:
                alone = signals if len(queries) == 1 else self._signals([query], question)
                ranked.explanation = self._explain(alone, ranked.with_boosted())
        return answers

    def _explain(self, signals: Signals, items: list[int]) -> Explanation:
        """ISDSRec's view of one history, and for each item its sources and its strongest tie."""
        sources, tables = self._recipe.sources, self._tables
        # Any follower may be taken, as they fill the room that the other sources leave.
        counts = sources | {"followers": signals.catalog_size}
        proposed = {
            name: set(Retriever({name: counts[name]})(signals).items.tolist()) for name in sources
        }
        voters = followers.voters(tables.followers, signals, by_recency=False)
        if "together" in sources:
            in_baskets = tables.together.voters(together.baskets(signals, tables.by_day))
            voters = voters | in_baskets if len(signals.queries[0].cart) else in_baskets | voters
            voters = tables.also_bought.voters(signals.favourites()) | voters
        explained = [
            because(item, voters)
            | {"sources": [name for name in sources if item in proposed[name]]}
            for item in items
        ]
        of_network = signals.network.explanations[0] if "isdsrec" in sources else {}
        return of_network | {"items": explained}


def load_models(version: Version, others: Mapping[str, Scorer], partner: str | None) -> Models:
    network = isdsrec.find(others)
    return Models(ItemTable(version.table(SEMANTIC)), network, others[partner] if partner else None)


def scorers(version: Version, runtime: Runtime, others: Mapping[str, Scorer]) -> Modes:
    trained = TrainedBlend.model_validate(version.manifest.models["blend"].config)
    known = {*FEATURES, *SOURCES, *COUNTED_SOURCES}
    if unknown := {*trained.full.features, *trained.full.sources} - known:
        raise BundleError(
            f"{version.path} blends what this Segue lacks: {', '.join(unknown)}. Upgrade Segue."
        )
    tables = Tables(version, popular.find(others))
    models = load_models(version, others, trained.partner)
    recipes = {None: trained.full, COUNTS: trained.counts}
    return {mode: Blend(recipe, tables, models) for mode, recipe in recipes.items() if recipe}
