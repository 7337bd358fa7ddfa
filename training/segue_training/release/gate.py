"""The checks that a new version passes before it goes live."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats
from segue.bundle.lineage import before_recounts
from segue.bundle.opening import RETIRED, Bundle, Version
from segue.bundle.publishing import Draft, Publisher
from segue.data.history import History
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request
from segue.search.query import Ranked
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.evaluation.metrics import score
from segue_training.evaluation.rankers import rank_cases
from segue_training.evaluation.replay import Replay, for_replay
from segue_training.evaluation.verdict import HEADLINE, ORDER
from segue_training.loop.run import Run
from segue_training.release.defaults import is_clearly_better, replay_of, time_is_up
from segue_training.trainers.counts.tables import COUNTS
from segue_training.trainers.validation import serving_runtime

SMALLEST_CATALOG = 0.5
"""A catalog under this share of the live one more likely comes from a cut-off export."""
TOLERANCE = 0.05
"""A version is refused if it is surely worse, and by more than this share of NDCG@10."""
STALE_TOLERANCE = 0.2
"""The same, where the live models have learned later events than the new ones that are tested."""
FEWEST_CASES, MOST_CASES = 30, 1_500
MOST_REPLAYED = 500


class Judgement(NamedTuple):
    refusal: str | None = None
    warning: str | None = None


def check_catalog(new: Version, live: Version) -> Judgement:
    now, before = (v.manifest.data.items - len(v.table(RETIRED)) for v in (new, live))
    if now < SMALLEST_CATALOG * before:
        return Judgement(f"the catalog has shrunk from {before:,} items to {now:,}")
    return Judgement()


def check_retraining(
    new: Version, live: Version, data: Dataset, run: Run, publisher: Publisher
) -> Judgement:
    """Compare each question's default on test events, which neither side has seen in any way.

    A version that has learned its held-out period is represented by its measured models. So even
    a training on the very same log can be compared.
    """
    if (judgement := check_catalog(new, live)).refusal:
        return judgement
    old_default, default = live.manifest.default_model, new.manifest.default_model
    was_measured = live.manifest.validation or live.manifest.question_defaults
    if was_measured and not new.manifest.verdicts and old_default != default:
        return Judgement(f"its default, {default}, is unmeasured and would replace {old_default}")
    ours = new.measured() or new
    trained_until = ours.manifest.trained_until or -np.inf
    theirs = _as_it_was(live, trained_until, publisher.bundle)
    held = data.split.test_period & _unknown_to(theirs, ours, data)
    their_end = theirs.manifest.trained_until or -np.inf
    is_fresher = their_end > trained_until
    tolerance = STALE_TOLERANCE if is_fresher else TOLERANCE

    asked = data.ask_judged(held, MOST_CASES)
    if not (compared := [cases for cases in asked.values() if len(cases) >= FEWEST_CASES]):
        return Judgement(
            warning="Too few test events are new to the live version to compare the two. "
            "Only the catalog's size was checked."
        )
    if is_fresher:
        ours = _with_counts_until(ours, their_end, data, publisher.draft())
    recommenders = [for_replay(one, serving_runtime(one, run), data.log) for one in (ours, theirs)]
    # Both are judged with no live events, and then both with the same ones.
    trials: list[tuple[str, int, list[Replay | None]]] = [("", MOST_CASES, [None, None])]
    if data.holdout.is_by_time:
        replays = [replay_of(recommender, data) for recommender in recommenders]
        trials.append((", with live events", MOST_REPLAYED, replays))
    for done, ((how, most, replays), all_cases) in enumerate(product(trials, compared)):
        # A time limit shortens only the replayed trials. The first side settles their cases.
        stage = run.share(0.5 / (len(trials) * len(compared) - done))
        is_up = time_is_up(stage) if replays[0] else None
        first = _gains(recommenders[0], replays[0], data, all_cases[:most], is_up)
        cases = all_cases[: len(first)]
        gains = np.array([first, _gains(recommenders[1], replays[1], data, cases)])
        now, before = gains.mean(axis=1).tolist()
        if now < (1 - tolerance) * before and is_clearly_better(gains[::-1], cases.users):
            question = ORDER[cases.question].lower()
            return Judgement(
                f"it is clearly worse than the live version ({question}{how}): "
                f"NDCG@10 is {now:.4f} against {before:.4f}, on {len(cases):,} held-out cases"
            )
    return Judgement()


def _as_it_was(live: Version, moment: float, bundle: Bundle) -> Version:
    """The live training in its newest form that has seen nothing after `moment`, or its oldest.

    Its forms are the live version, the one that `train` wrote, and that one's measured models.
    """
    if (live.manifest.known_until or -np.inf) <= moment:
        return live
    trained = bundle.open(before_recounts(bundle))
    if (trained.manifest.known_until or -np.inf) <= moment:
        return trained
    return trained.measured() or trained


def _with_counts_until(ours: Version, moment: float, data: Dataset, draft: Draft) -> Version:
    """A scratch copy whose counts are as fresh as those of the version that it is compared with."""
    assert data.log.times is not None
    events = data.counted(data.log.times <= moment)
    for model in filter(ours.manifest.models.__contains__, COUNTS):
        COUNTS[model](events, None, draft)
    draft.fill_from(ours)
    summary = ours.manifest.data.model_copy(update={"counted_until": moment})
    return Version(draft.path, ours.manifest.model_copy(update={"data": summary}))


def _unknown_to(theirs: Version, ours: Version, data: Dataset) -> Bools:
    then, now, times = theirs.manifest, ours.manifest, data.log.times
    if (then.data.fingerprint, then.holdout, then.data.counted_until) == (
        now.data.fingerprint,
        now.holdout,
        now.data.counted_until,
    ):
        return data.split.test_period
    if times is None or then.known_until is None:
        return np.zeros_like(data.split.test_period)
    return times > then.known_until


def _gains(
    recommender: Recommender,
    replay: Replay | None,
    data: Dataset,
    cases: Cases,
    is_up: Callable[[int], bool] | None = None,
) -> Floats:
    """Each case's NDCG@10 with this version's default. Its items are numbered in its own way."""
    own = recommender.catalog.lookup(data.catalog.ids)
    plan, type_names = recommender.plan(Request()), ("", *data.event_types)

    def rank(chunk: Cases) -> list[Ranked]:
        jobs = []
        for (items, times, types), at, cart, context in zip(
            chunk.histories(), chunk.at, chunk.carts, chunk.contexts, strict=True
        ):
            history, cart = History(own[items], times, types), np.sort(own[cart])
            jobs.append(recommender.resolver.job(plan, history, at, cart, type_names, context))
        return recommender.rank_jobs(jobs)

    cases, tables = rank_cases(
        cases, {"default": rank}, replay, {"default"}, is_up or (lambda _: False)
    )
    return score(tables["default"], [own[items] for items in cases.answers])[HEADLINE]
