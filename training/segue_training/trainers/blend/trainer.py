"""Fitting the blend. No feature of an example has seen the events that are its answers.

ISDSRec has learned all the training events, so only held-out ones can show how far to trust it.
Counts are cheap to redo. So the mode `counts` is also fitted on earlier periods, each with the
counts as they stood at its start, and the full blend goes on from those weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from segue.arrays import Bools, Floats
from segue.bundle.manifest import ModelEntry
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.visits import Question
from segue.ranking.blend import Blend, Recipe, TrainedBlend, load_models
from segue.ranking.features import FEATURES
from segue.ranking.reranker import Weights
from segue.ranking.signals import FROM_NETWORK, FROM_PARTNER, Models, Tables
from segue.scorers import popular
from segue_training.config.settings import Settings
from segue_training.data.cases import Cases
from segue_training.data.counted import CountedEvents
from segue_training.data.dataset import Dataset
from segue_training.evaluation.metrics import ndcg_of
from segue_training.loop.run import Run
from segue_training.trainers.blend.as_it_stood import hidden_items, recounted, scorers_without_ids
from segue_training.trainers.blend.examples import K, LabelledLists, gather
from segue_training.trainers.blend.exploration import with_lift
from segue_training.trainers.blend.live import fit_live
from segue_training.trainers.blend.reranker import FEWEST_LISTS, fit_reranker, prior, widened
from segue_training.trainers.counts.tables import COUNTS
from segue_training.trainers.validation import serving_scorers

PARTNER = "epic:inline"
PARTNER_CASES = 3_000
MOST_LISTS = 6_000
"""Of each question, for each mode."""
EARLIER_PERIODS = 4
PER_USER = 100
LIVE_SHARE = 0.5
"""Of a limited time."""
SOURCES = {
    "recent": 20,
    "repeats": 120,
    "together": 60,
    "also_bought": 50,
    "best_sellers": 30,
    "followers": 40,
}

Examples = dict[Question, list[LabelledLists]]


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    COUNTS["blend"](data.counted(), None, draft)
    kept = run.warm and run.warm.manifest.models.get("blend")
    # A warm start with few new events keeps the live weights, if their partner is still trained.
    if kept and (
        len(data.split.validation) >= PARTNER_CASES
        or (kept.config["partner"] and "epic" not in so_far.manifest.models)
    ):
        kept = None
    columns = run.warm and run.warm.manifest.context_columns
    if kept and kept.config.get("live") and columns == so_far.manifest.context_columns:
        return kept
    entry = kept or _fit_first_half(data, settings, run.share(1 - LIVE_SHARE), so_far)
    entry = _with_live_half(entry, entry, data, data.split.validation_period, so_far, settings, run)
    run.reporter.progress("blend", 1)
    return entry


def _with_live_half(
    entry: ModelEntry,
    first_half: ModelEntry,
    data: Dataset,
    held: Bools,
    version: Version,
    settings: Settings,
    run: Run,
) -> ModelEntry:
    """`entry`, with a live half that is fitted to correct `first_half` on the `held` events."""
    trained = TrainedBlend.model_validate(first_half.config)
    others = serving_scorers(version, run)
    models = load_models(version, others, trained.partner)
    first = Blend(trained.full, Tables(version, popular.find(others)), models)
    live = fit_live(data, held, version, others, first, settings.blend.cases, run)
    return entry.model_copy(update={"config": entry.config | {"live": live.model_dump()}})


def _fit_first_half(data: Dataset, settings: Settings, run: Run, so_far: Version) -> ModelEntry:
    hidden = hidden_items(data, so_far, run.seed)
    with (
        scorers_without_ids(data, hidden, so_far, run) as others,
        recounted(data, data.split.training, hidden, so_far) as tables,
    ):
        models = load_models(so_far, others, None)
        asked = data.ask(data.split.validation_period, settings.blend.cases, PER_USER)
        counts, full = _recipes(data)
        of_full = _gather(full, tables, models, data, asked, run.share(0.25))
        periods = list(data.earlier_periods(EARLIER_PERIODS))
        run.reporter.progress("blend", 0.2)
        # With no earlier period, `counts` is no head start for the full blend, only a comparison.
        fewer = {name: cases[: None if periods else MOST_LISTS] for name, cases in asked.items()}
        of_counts = _gather(counts, tables, models, data, fewer, run.share(0.2))
        stage = run.share(0.5)
        for number, (before, period) in enumerate(periods, 1):
            fewest = min(map(_total, of_counts.values()), default=0)
            if not stage.seconds_left() or fewest >= MOST_LISTS:
                break
            with recounted(data, before, hidden, so_far) as earlier:
                cases = data.ask(period, settings.blend.cases, PER_USER)
                _gather(counts, earlier, models, data, cases, stage, of_counts, len(periods))
            run.reporter.progress("blend", 0.3 + 0.3 * number / len(periods))
        counts = _fitted(counts, of_counts, None, run.seed)
        full = _fitted(full, of_full, counts if periods else None, run.seed)

        trained = TrainedBlend(full=full, counts=counts)
        facts = {f"{question}_cases": float(_total(lists)) for question, lists in of_full.items()}
        if PARTNER in others and settings.blend.partner_gain is not None and asked:
            models = replace(models, partner=others[PARTNER])
            joint = _with_source(full, "epic", FROM_PARTNER, "in_epic", "epic")
            facts["partner_gain"], least = _gain(joint, full, tables, models, data, asked, run)
            if least > settings.blend.partner_gain:
                examples = _gather(joint, tables, models, data, asked, run)
                joint = _fitted(joint, examples, full, run.seed)
                trained = TrainedBlend(full=joint, counts=counts, partner=PARTNER)
    return ModelEntry(config=trained.model_dump(), default_mode=None, facts=facts)


def _recipes(data: Dataset) -> tuple[Recipe, Recipe]:
    """The mode `counts` and the full blend, with no weights."""
    ties = data.unordered_ties or data.holdout.kind == "time"
    counts = Recipe(
        sources=SOURCES,
        features=tuple(
            name for name, feature in FEATURES.items() if feature.kind in ("counts", "other")
        ),
        unordered_ties=tuple(q for q in Question if ties or q != Question.NEXT_EVENT),
    )
    return counts, _with_source(counts, "isdsrec", FROM_NETWORK, "isdsrec")


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    COUNTS["blend"](CountedEvents.none(so_far.manifest.data), old, draft)


def learn_test_period(data: Dataset, settings: Settings, run: Run, measured: Version) -> ModelEntry:
    """The measured version's blend, fitted further on both held-out periods."""
    entry = measured.manifest.models["blend"]
    trained = TrainedBlend.model_validate(entry.config)
    if trained.counts is None:
        return entry
    # Items that were first met in the test period are no secret any more.
    data = replace(data, rankable=np.ones_like(data.rankable))
    whole_run, run = run, run.share(1 - LIVE_SHARE)
    examples: dict[str, Examples] = {"full": defaultdict(list), "counts": defaultdict(list)}
    assert data.log.times is not None
    assert data.holdout.cuts is not None
    hidden = hidden_items(data, measured, run.seed + 1)
    with scorers_without_ids(data, hidden, measured, run) as others:
        models = load_models(measured, others, trained.partner)
        for before, period, share in (
            (data.log.times <= data.holdout.cuts[1], data.split.test_period, 0.2),
            (data.split.training, data.split.validation_period, 0.4),
        ):
            cases = data.ask(period, settings.blend.cases, PER_USER)
            with recounted(data, before, hidden, measured) as tables:
                for mode, own in examples.items():
                    recipe = getattr(trained, mode)
                    _gather(recipe, tables, models, data, cases, run.share(share), own, 2)
    recipes = {
        mode: _fitted(recipe := getattr(trained, mode), own, recipe, run.seed)
        for mode, own in examples.items()
    }
    tuned = entry.model_copy(update={"config": trained.model_copy(update=recipes).model_dump()})
    held = data.split.validation_period | data.split.test_period
    return _with_live_half(tuned, entry, data, held, measured, settings, whole_run)


def _with_source(recipe: Recipe, source: str, count: int, *features: str) -> Recipe:
    changes = {"sources": recipe.sources | {source: count}, "features": recipe.features + features}
    return recipe.model_copy(update=changes | {"weights": {}})


def _gather(
    recipe: Recipe,
    tables: Tables,
    models: Models,
    data: Dataset,
    asked: Mapping[Question, Cases],
    run: Run,
    into: Examples | None = None,
    parts: int = 1,
) -> Examples:
    """Add lists for each question. Each of `parts` calls gets that share of `MOST_LISTS`."""
    examples: Examples = defaultdict(list) if into is None else into
    blend = Blend(recipe, tables, models)
    for done, (question, cases) in enumerate(asked.items()):
        stage = run.share(1 / (len(asked) - done))
        examples[question] += gather(blend, data, cases, MOST_LISTS // parts, stage)
    return examples


def _total(parts: list[LabelledLists]) -> int:
    return sum(map(len, parts))


def _fitted(recipe: Recipe, examples: Examples, start: Recipe | None, seed: int) -> Recipe:
    """The recipe with weights for each question that has examples enough."""
    weights: dict[Question, Weights] = {Question.NEXT_EVENT: prior(recipe.features)}
    if start is not None:
        for question, own in start.weights.items():
            if own.hidden:
                weights[question] = widened(own, start.features, recipe.features)
    for question, parts in examples.items():
        if _total(parts) >= FEWEST_LISTS:
            first = weights.get(question) or prior(recipe.features)
            lists = LabelledLists.join(parts)
            weights[question] = fit_reranker(lists, first, seed)
            if "isdsrec" in recipe.features:
                is_new = recipe.features.index("is_new")
                weights[question] = with_lift(weights[question], lists, is_new)
    return recipe.model_copy(update={"weights": weights})


def _gain(
    joint: Recipe,
    alone: Recipe,
    tables: Tables,
    models: Models,
    data: Dataset,
    asked: Mapping[Question, Cases],
    run: Run,
) -> tuple[float, float]:
    """The relative gain of one recipe over another, and that gain's lower bound.

    Both blends are fitted anew on half of the users, and compared on the other half.
    """
    question, cases = max(asked.items(), key=lambda pair: len(pair[1]))
    cases = cases[:PARTNER_CASES]
    is_fitted: Bools = cases.users % 2 == 0
    gains: list[Floats] = []
    scored = cases[~is_fitted]
    for recipe in (joint, alone):
        fitting = {question: cases[is_fitted]}
        examples = _gather(recipe, tables, models, data, fitting, run.share(0.3))
        blend = Blend(_fitted(recipe, examples, None, run.seed), tables, models)
        own: list[float] = []
        for chunk in scored.growing_chunks():
            own += ndcg_of(blend.rank(data.queries(chunk, K)), chunk.answers).tolist()
            if recipe is joint and not run.seconds_left():
                break
        scored = scored[: len(own)]
        gains.append(np.array(own))
    if not gains[1].any():
        return 0, -np.inf
    gain = (gains[0] - gains[1]) / gains[1].mean()
    return float(gain.mean()), float(gain.mean() - 2 * gain.std() / len(gain) ** 0.5)
