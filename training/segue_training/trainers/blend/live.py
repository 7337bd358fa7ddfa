"""Fitting the blend's live half. Each example sees the counts as they stood at its moment."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from segue.arrays import Bools, Ints
from segue.bundle.opening import Version
from segue.data.context import MOST_CONTEXT_COLUMNS
from segue.data.visits import Question
from segue.live.catalog import LiveCatalog
from segue.live.counts import LONGEST, LiveCounts
from segue.ranking.features import FEATURES, FeatureList
from segue.ranking.live_blend import (
    STRANGER,
    Correction,
    FirstList,
    LiveBlend,
    Situation,
    TrainedLiveBlend,
)
from segue.ranking.live_models import live_blend
from segue.ranking.reranker import Weights
from segue.scorers import popular
from segue.search.query import Query, Scorer
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.evaluation.replay import LARGEST_BATCH, Replay
from segue_training.loop.run import Run
from segue_training.trainers.blend.examples import K, LabelledLists, labelled, varied
from segue_training.trainers.blend.reranker import FEWEST_LISTS, fit_reranker
from segue_training.trainers.counts.live import records_of

CASE_SHARES = {Question.NEXT_EVENT: 0.6, Question.NEXT_VISIT: 0.2, Question.BASKET: 0.15}
OPENING_SHARE = STRANGER_SHARE = 0.2
"""Of the setting `blend.cases`. A list at a visit's start is asked for the whole visit, and again
for its opening alone, as the first thing taken is what that list can earn."""
FEWEST_CASES = 2_000
"""Of each situation, even if time is up: left unfitted, the blend would ignore live events."""
PER_USER = 100
ASKING_SHARE, CONTEXT_SHARE, REPLAY_SHARE = 0.35, 0.2, 0.65
"""Each of the time that is left by then. The rest is for fitting on what they gathered."""
FIRST_SCORE = "first_score"
SITUATIONS: tuple[Situation, ...] = (*Question, STRANGER)


@dataclass(frozen=True)
class _Asked:
    """Cases of any question, each with the list that the bundle alone gives."""

    queries: list[Query]
    first: list[FirstList]
    times: list[float]
    users: list[int]
    answers: list[Ints]


def unfitted(columns: int) -> TrainedLiveBlend:
    """What corrects a list when there is nothing to fit on: the context's lifts, by Bayes' rule."""
    absent = tuple(f"context{column}_" for column in range(columns, MOST_CONTEXT_COLUMNS))
    live = [n for n, own in FEATURES.items() if own.kind == "live" and not n.startswith(absent)]
    lifts = [f"context{column}_{LONGEST}" for column in range(columns)]
    context = [FIRST_SCORE, "first_rank", "in_first", f"taken_{LONGEST}", "events_so_far", *lifts]

    def correction(names: list[str]) -> Correction:
        linear = [1 / columns if name in lifts else 0.0 for name in names]
        weights = Weights(linear=linear, hidden=[], bias=[], output=[])
        return Correction(features=tuple(names), weights=dict.fromkeys(SITUATIONS, weights))

    return TrainedLiveBlend(live=correction(live), context=correction(context))


def fit_live(
    data: Dataset,
    held: Bools,
    version: Version,
    scorers: Mapping[str, Scorer],
    first: Scorer,
    cases: int,
    run: Run,
) -> TrainedLiveBlend:
    """Fit corrections to the lists of `first`, on `held` events that `version` has not counted."""
    trained = unfitted(len(version.manifest.context_columns))
    if data.log.times is None:
        return trained
    catalog = LiveCatalog(data.catalog.frame)
    live = LiveCounts.load(version, catalog, popular.find(scorers).popularity)
    blend = live_blend(version, trained, live, scorers, first)
    asked = _ask(data, held, blend, catalog.padded(data.rankable), cases, run.share(ASKING_SHARE))
    times, fewest = np.array(asked.times), FEWEST_CASES * len(SITUATIONS)

    context = trained.context
    if live.columns:
        batches = np.array_split(np.arange(len(times)), len(times) // LARGEST_BATCH + 1)
        in_time = paced(batches, len(times), fewest, run.share(CONTEXT_SHARE))
        context = _fitted(context, _gather(context, blend, asked, in_time, False), run.seed)
    if data.holdout.is_by_time:
        replay = Replay.after_log_of(version.manifest, live, data.log)
    else:  # The held events lie all over the log, so it is replayed from its start.
        shares = live.trained_shares
        live.clear()
        live.trained_shares = shares
        replay = Replay(live, records_of(data.log, data.split.training | held, live.columns))
    in_time = paced(replay.batches(times), len(times), fewest, run.share(REPLAY_SHARE))
    examples = _gather(trained.live, blend, asked, in_time, True)
    return TrainedLiveBlend(live=_fitted(trained.live, examples, run.seed), context=context)


def _ask(data: Dataset, held: Bools, blend: LiveBlend, among: Bools, most: int, run: Run) -> _Asked:
    by_question = data.ask(held, most, PER_USER)
    parts: list[Cases] = [
        cases[: math.ceil(CASE_SHARES[name] * most)] for name, cases in by_question.items()
    ]
    parts.insert(0, data.questioner.strangers(held, math.ceil(STRANGER_SHARE * most)))
    parts.append(data.questioner.openings(held, math.ceil(OPENING_SHARE * most)))
    asked, rng = _Asked([], [], [], [], []), np.random.default_rng(run.seed)
    for done, cases in enumerate(parts):
        stage = run.share(len(cases) / max(sum(map(len, parts[done:])), 1))
        enough = len(asked.times) + FEWEST_CASES
        for chunk in cases.growing_chunks():
            queries, chunk = varied(data.queries(chunk, K, among), chunk, data, rng)
            asked.queries.extend(queries)
            asked.first.extend(blend.first(queries))
            asked.times.extend(chunk.times)
            asked.users.extend(chunk.users)
            asked.answers.extend(chunk.answers)
            if len(asked.times) >= enough and not stage.seconds_left():
                break
    return asked


def paced(batches: Iterable[Ints], cases: int, fewest: int, run: Run) -> Iterator[Ints]:
    """Skip batches while behind time, but keep `fewest` of the `cases`, spread over them all."""
    seconds, met, kept = run.seconds_left(), 0, 0
    for batch in batches:
        met += len(batch)
        is_on_time = seconds == math.inf or run.seconds_left() > seconds * (1 - met / cases)
        if is_on_time or kept * cases < fewest * met:
            kept += len(batch)
            yield batch


def _gather(
    correction: Correction, blend: LiveBlend, asked: _Asked, batches: Iterable[Ints], is_live: bool
) -> dict[Situation, list[LabelledLists]]:
    features = FeatureList(correction.features)
    examples: dict[Situation, list[LabelledLists]] = defaultdict(list)
    for rows in filter(len, batches):
        queries, first = ([own[row] for row in rows] for own in (asked.queries, asked.first))
        candidates = blend.retrieve(queries, [own.ranked for own in first], is_live)
        answers, users = [asked.answers[row] for row in rows], [asked.users[row] for row in rows]
        lists = labelled(candidates, features(candidates), answers, np.array(users))
        situations = np.array([own.situation for own in first])
        for situation in SITUATIONS:
            if len(own := lists.answered(situations == situation)):
                examples[situation].append(own)
    return examples


def _fitted(
    correction: Correction, examples: dict[Situation, list[LabelledLists]], seed: int
) -> Correction:
    weights, first = dict(correction.weights), correction.features.index(FIRST_SCORE)
    for situation in list(examples):
        if len(lists := LabelledLists.join(examples.pop(situation))) >= FEWEST_LISTS:
            # The first list's score is added to the reranker's, so in fitting it has that weight.
            start = _with_added(weights[situation], first, 1)
            weights[situation] = _with_added(fit_reranker(lists, start, seed), first, -1)
    return correction.model_copy(update={"weights": weights})


def _with_added(weights: Weights, feature: int, amount: float) -> Weights:
    linear = [own + amount * (at == feature) for at, own in enumerate(weights.linear)]
    return weights.model_copy(update={"linear": linear})
