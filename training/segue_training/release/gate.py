"""The checks that a new version passes before it goes live."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from segue.arrays import Bools, Floats
from segue.bundle.opening import RETIRED, Version
from segue.data.history import History
from segue.ranking.recommender import Recommender
from segue.ranking.request import Request
from segue.runtimes import Runtime
from segue_training.data.cases import Cases
from segue_training.data.dataset import Dataset
from segue_training.evaluation.bootstrap import Bootstrap, compare
from segue_training.evaluation.metrics import ndcg_of
from segue_training.evaluation.verdict import ORDER

SMALLEST_CATALOG = 0.5
"""A catalog under this share of the live one more likely comes from a cut-off export."""
TOLERANCE = 0.05
"""A version is refused if it is surely worse, and by more than this share of NDCG@10."""
STALE_TOLERANCE = 0.2
"""The same, where the live models have learned later events than the new ones that are tested."""
FEWEST_CASES, MOST_CASES = 30, 1_500


class Judgement(NamedTuple):
    refusal: str | None = None
    warning: str | None = None


def check_catalog(new: Version, live: Version) -> Judgement:
    now, before = (v.manifest.data.items - len(v.table(RETIRED)) for v in (new, live))
    if now < SMALLEST_CATALOG * before:
        return Judgement(f"the catalog has shrunk from {before:,} items to {now:,}")
    return Judgement()


def check_retraining(
    new: Version, live: Version, data: Dataset, runtime: Callable[[Version], Runtime]
) -> Judgement:
    """Compare each question's default on test events, which neither side has seen in any way.

    A version that has learned its held-out period is represented by its measured models. So even
    a training on the very same log can be compared.
    """
    if (judgement := check_catalog(new, live)).refusal:
        return judgement
    ours = new.measured() or new
    trained_until = ours.manifest.trained_until or -np.inf
    theirs = (
        live if (live.manifest.known_until or -np.inf) <= trained_until else live.measured() or live
    )
    held = data.split.test_period & _unknown_to(theirs, ours, data)
    is_fresher = (theirs.manifest.trained_until or -np.inf) > trained_until
    tolerance = STALE_TOLERANCE if is_fresher else TOLERANCE

    asked = data.ask_judged(held, MOST_CASES)
    if not (compared := [cases for cases in asked.values() if len(cases) >= FEWEST_CASES]):
        return Judgement(
            warning="Too few test events are new to the live version to compare the two. "
            "Only the catalog's size was checked."
        )
    recommenders = [Recommender(version, runtime(version)) for version in (ours, theirs)]
    for cases in compared:
        gains = np.array([_gains(recommender, data, cases) for recommender in recommenders])
        now, before = gains.mean(axis=1).tolist()
        resampled = Bootstrap(cases.users).means(gains)
        is_sure = compare((now, before), (resampled[0], resampled[1])).high < 0
        if is_sure and now < (1 - tolerance) * before:
            return Judgement(
                f"it is clearly worse than the live version ({ORDER[cases.question].lower()}): "
                f"NDCG@10 is {now:.4f} against {before:.4f}, on {len(cases):,} held-out cases"
            )
    return Judgement()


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


def _gains(recommender: Recommender, data: Dataset, cases: Cases) -> Floats:
    """Each case's NDCG@10 with this version's default. Its items are numbered in its own way."""
    own = recommender.catalog.lookup(data.catalog.ids)
    plan, type_names = recommender.plan(Request()), ("", *data.event_types)
    gains = []
    for chunk in cases.growing_chunks():
        jobs = []
        for (items, times, types), at, cart in zip(
            chunk.histories(), chunk.at, chunk.carts, strict=True
        ):
            known = own[items] >= 0
            history = History(own[items][known], times[known], types[known])
            cart = np.sort(own[cart][own[cart] >= 0])
            jobs.append(recommender.resolver.job(plan, history, at, cart, type_names))
        gains.append(ndcg_of(recommender.rank_jobs(jobs), [own[items] for items in chunk.answers]))
    return np.concatenate(gains)
