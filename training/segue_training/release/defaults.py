"""Choosing what answers each question, by running a version's own files on held-out events."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from segue.arrays import Floats, Ints
from segue.bundle.manifest import Manifest
from segue.bundle.opening import Version
from segue.data.visits import Question
from segue.ranking.model_choice import LIVE_POPULAR, ModelKey
from segue.ranking.recommender import Recommender
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.evaluation import metrics
from segue_training.evaluation.bootstrap import Bootstrap, compare
from segue_training.evaluation.rankers import local_ranker, rank_cases
from segue_training.evaluation.replay import Replay
from segue_training.evaluation.verdict import HEADLINE, LIVE_RULES, ORDER, RULES, is_clear, judge
from segue_training.loop.run import Run
from segue_training.trainers.validation import serving_runtime

WITHOUT_NETWORK = "blend:counts"
"""Only for comparison. It is never a default, as it can't rank an item that has no counts yet."""
LEAST_SECONDS = 3
"""Even a run that is out of time ranks each question's cases for this long."""
FEWEST_CASES = 100
"""On fewer, a choice and its figures would be mostly chance."""


def choose_defaults(
    version: Version, live: Manifest | None, data: Dataset, most: int, run: Run
) -> Manifest:
    """The version's manifest, with its validation figures and what they chose.

    A question that can't be measured keeps the `live` version's default. On few cases, or in a
    warm start, that default gives way only to one that is clearly better.
    """
    manifest = version.manifest
    recommender = Recommender(version, serving_runtime(version, run))
    recommender.set_unavailable(data.catalog.frame["item_id"].filter(~data.rankable))
    keys = [key for key in recommender.registry.model_keys if key != LIVE_POPULAR]
    replay = replay_of(recommender, data)
    inherited = _live_defaults(live, keys) if live else {}
    defaults, verdicts, changes = dict(inherited), {}, dict[str, Any]()
    asked = data.validation_questions()
    most = max(most // max(1, len(asked)), min(most, 2 * FEWEST_CASES))
    for question, cases, stage in _in_turn(asked, run, "validating"):
        ranked, tables = _rank(recommender, keys, cases[:most], replay, stage)
        if len(ranked) < min(FEWEST_CASES, len(cases), most):
            run.reporter.warn("--max-minutes left too little time to compare the models.")
            continue
        scores = {name: metrics.score(table, ranked.answers) for name, table in tables.items()}
        figures = {
            name: {key: float(values.mean()) for key, values in own.items()}
            for name, own in scores.items()
        }
        # The sort is stable, so a tie goes to whichever is listed first: the simpler one.
        best_first = sorted(figures, key=lambda name: -figures[name][HEADLINE])
        best_first = [name for name in best_first if name != WITHOUT_NETWORK]
        trained = next(name for name in best_first if name not in RULES)
        is_few = len(ranked) < FEWEST_CASES
        best = trained if is_few else best_first[0]
        # A live rule is of no use until events are sent, so it has to win clearly.
        if best in LIVE_RULES:
            rival = next(name for name in best_first if name not in LIVE_RULES)
            gains = np.array([scores[best][HEADLINE], scores[rival][HEADLINE]])
            best = best if is_clearly_better(gains, ranked.users) else rival
        if (old := inherited.get(question)) and (is_few or run.warm):
            gains = np.array([scores[best][HEADLINE], scores[old][HEADLINE]])
            best = best if is_clearly_better(gains, ranked.users) else old
        defaults[question] = best
        verdicts[question] = judge(ranked, tables, trained if best in RULES else best, best)
        if question == Question.NEXT_EVENT:
            models = _with_default_modes(manifest, [best, *best_first])
            changes = {"models": models, "validation_events": len(ranked)}
            changes["validation"] = metrics.named(figures, models)
    if not changes and live:
        modes = [ModelKey(name, entry.default_mode) for name, entry in live.models.items()]
        changes["models"] = _with_default_modes(manifest, [str(k) for k in modes if k in keys])
    if "blend" in manifest.models and asked:  # It alone has been fitted on the other questions.
        defaults = dict.fromkeys(Question, "blend") | defaults
    verdicts = {q: verdicts[q] | {"split": "validation"} for q in ORDER if q in verdicts}
    return _with_defaults(manifest.model_copy(update=changes), defaults, verdicts)


def is_clearly_better(gains: Floats, users: Ints) -> bool:
    """Whether the first of two rows of figures, [2, cases], is higher at 95% confidence."""
    first, second = Bootstrap(users).means(gains)
    return compare((gains[0].mean(), gains[1].mean()), (first, second)).low > 0


def judge_on_test(version: Version, data: Dataset, most: int, run: Run) -> Manifest:
    """The manifest with verdicts from the test period, which no choice has seen.

    A rule that clearly wins there becomes the default, as a last check before release.
    """
    manifest = version.manifest
    recommender = Recommender(version, serving_runtime(version, run))
    defaults, verdicts = dict(manifest.question_defaults), dict(manifest.verdicts)
    replay = replay_of(recommender, data)
    asked = data.ask(data.split.test_period, max(most // 3, min(most, 2 * FEWEST_CASES)))
    for question, cases, stage in _in_turn(asked, run, "testing"):
        default = str(recommender.registry.choose(question=question))
        trained = verdicts[question]["model"] if question in verdicts else default
        wanted = {trained, default, *RULES, "blend", WITHOUT_NETWORK}
        keys = [key for key in recommender.registry.model_keys if str(key) in wanted]
        ranked, tables = _rank(recommender, keys, cases, replay, stage)
        verdict = judge(ranked, tables, trained, default)
        if (gain := verdict["gain"]) and gain["difference"] < 0 and is_clear(gain):
            defaults[question] = verdict["best_rule"]
            verdict = judge(ranked, tables, trained, defaults[question])
        verdicts[question] = verdict | {"split": "test"}
    return _with_defaults(manifest, defaults, {q: verdicts[q] for q in ORDER if q in verdicts})


def _live_defaults(live: Manifest, keys: Sequence[ModelKey]) -> dict[Question, str]:
    """What answers each question in the live version, where the new one has that model too."""
    defaults = dict(live.question_defaults)
    if not defaults and live.validation:
        usual = ModelKey(live.default_model, live.models[live.default_model].default_mode)
        defaults[Question.NEXT_EVENT] = str(usual)
    return {question: name for question, name in defaults.items() if ModelKey.parse(name) in keys}


def _in_turn(
    asked: dict[Question, Cases], run: Run, stage: str
) -> Iterator[tuple[Question, Cases, Run]]:
    """Each question, with an equal share of the time that is left."""
    for done, (question, cases) in enumerate(asked.items()):
        yield question, cases, run.share(1 / (len(asked) - done))
        run.reporter.progress(stage, (done + 1) / len(asked))


def replay_of(recommender: Recommender, data: Dataset) -> Replay | None:
    """None where the held-out events lie all over the log: those are ranked as in the papers."""
    if not data.holdout.is_by_time:
        return None
    return Replay.after_log_of(recommender.manifest, recommender.live, data.log)


def _rank(
    recommender: Recommender,
    keys: Sequence[ModelKey],
    cases: Cases,
    replay: Replay | None,
    run: Run,
) -> tuple[Cases, dict[str, Ints]]:
    """The cases that there was time for, and each model's lists for them."""
    rankers = {str(key): local_ranker(recommender, **key._asdict()) for key in keys}
    live = set(map(str, recommender.registry.live_keys))
    return rank_cases(cases, rankers, replay, live, time_is_up(run))


def time_is_up(run: Run) -> Callable[[int], bool]:
    """For `rank_cases`: whether its next part, taken to be half again the last, would end late."""
    began = run.clock()
    deadline = max(run.deadline, began + LEAST_SECONDS)

    def is_up(_: int) -> bool:
        nonlocal began
        last, began = run.clock() - began, run.clock()
        return began + 1.5 * last > deadline

    return is_up


def _with_default_modes(manifest: Manifest, best_first: list[str]) -> dict[str, Any]:
    modes = dict(ModelKey.parse(name) for name in reversed(best_first) if name not in LIVE_RULES)
    return {
        name: entry.model_copy(update={"default_mode": modes.get(name, entry.default_mode)})
        for name, entry in manifest.models.items()
    }


def _with_defaults(
    manifest: Manifest, defaults: dict[Question, str], verdicts: dict[Question, dict[str, Any]]
) -> Manifest:
    model = ModelKey.parse(defaults.get(Question.NEXT_EVENT, manifest.default_model)).model
    changes = {"default_model": model, "question_defaults": defaults, "verdicts": verdicts}
    return manifest.model_copy(update=changes)
