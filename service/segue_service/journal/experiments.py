"""Compares the arms of one experiment, and says in words what the evidence supports."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from segue.ranking.slots import SHARES_TOLERANCE
from segue_service.journal import statistics
from segue_service.journal.outcomes import METRICS
from segue_service.journal.statistics import Sample
from segue_service.journal.wording import amount

Json = dict[str, Any]


def per_user(totals: pl.DataFrame, users: int) -> Json:
    """Each metric's mean and 95% interval. `totals` has a row for each user with an event."""
    return {metric: _interval(_sample(totals, users, metric)) for metric in METRICS}


def judge(
    arms: Mapping[str, Json],
    totals: pl.DataFrame,
    metric: str,
    lift: float,
    days: float,
    faults: list[str],
) -> Json:
    """`faults` are what is already known to make the comparison unsound."""
    capped, caps = _capped(totals)
    of_arm = {arm: capped.filter(arm=arm) for arm in arms}
    samples = {
        each: {arm: _sample(of_arm[arm], arms[arm]["users"], each) for arm in arms}
        for each in METRICS
    }
    deciding, warnings = samples[metric], faults or _size_faults(arms)
    winner = None if warnings else statistics.winner(deciding)
    beaten_by = {arm: [] if warnings else statistics.beaten_by(deciding, arm) for arm in arms}
    shares = [arm["share"] for arm in arms.values()]
    needed = None if winner or warnings else _needed(deciding, shares, lift, days)
    best_first = sorted(arms, key=lambda arm: -deciding[arm].mean)
    if warnings:
        verdict = "No winner, as the arms can't be compared fairly."
    elif winner:
        best, second = (amount(deciding[arm].mean) for arm in best_first[:2])
        verdict = f"{winner} wins on {metric} per user, with {best} against {second}."
    else:
        verdict = _undecided(beaten_by, metric, needed)
    return {
        "winner": winner,
        "metric": metric,
        "verdict": verdict,
        "needed": needed,
        "days": days,
        "caps": caps,
        "arms": {
            name: arms[name]
            | {
                "beaten_by": beaten_by[name],
                "per_user": per_user(of_arm[name], arms[name]["users"]),
            }
            for name in best_first
        },
        "comparisons": [
            _comparison(each, arm, against, samples[each])
            for arm, against in itertools.combinations(best_first, 2)
            for each in METRICS
        ],
        "warnings": warnings,
    }


def _capped(totals: pl.DataFrame) -> tuple[pl.DataFrame, Json]:
    """The users' totals within each metric's cap, and the caps that changed any."""
    caps = {}
    for metric in METRICS:
        values = totals[metric].cast(pl.Float64)
        cap = statistics.cap(values.to_numpy())
        if users := int((values > cap).sum()):
            caps[metric] = {"at": cap, "users": users}
            totals = totals.with_columns(values.clip(upper_bound=cap))
    return totals, caps


def _sample(totals: pl.DataFrame, users: int, metric: str) -> Sample:
    values = np.zeros(users)
    values[: len(totals)] = totals[metric].to_numpy()
    return Sample.of(values)


def _interval(sample: Sample) -> Json:
    """No metric can be negative, so neither can its mean."""
    bounds = _bounds(sample.mean, sample.margin())
    return {"mean": sample.mean, **bounds, "low": bounds["low"] and max(0.0, bounds["low"])}


def _bounds(middle: float, margin: float | None) -> Json:
    if margin is None:
        return {"low": None, "high": None}
    return {"low": middle - margin, "high": middle + margin}


def _comparison(metric: str, arm: str, against: str, samples: Mapping[str, Sample]) -> Json:
    ours, theirs = samples[arm], samples[against]
    difference = ours.mean - theirs.mean
    return {
        "metric": metric,
        "arm": arm,
        "against": against,
        "difference": difference,
        **_bounds(difference, statistics.sequential_margin(ours, theirs, len(samples))),
        "lift": difference / theirs.mean if theirs.mean > 0 else None,
    }


def _size_faults(arms: Mapping[str, Json]) -> list[str]:
    users, shares = ([arm[field] for arm in arms.values()] for field in ("users", "share"))
    # Shares are allowed to miss 1 by rounding. More than that belongs to arms that nobody has seen.
    unseen = max(0, 1 - sum(shares))
    has_unseen = unseen > SHARES_TOLERANCE
    counts, expected = ([*users, 0], [*shares, unseen]) if has_unseen else (users, shares)
    if statistics.sizes_match_shares(counts, [share / sum(expected) for share in expected]):
        return []
    sizes = ", ".join(
        f"{name} has {arm['users'] / sum(users):.1%} for {arm['share']:.1%}"
        for name, arm in arms.items()
    )
    return [
        f"The arms' sizes don't match their shares: {sizes}. Look for requests that fail in one "
        "arm, and for callers that treat the arms differently."
    ]


def _needed(
    samples: Mapping[str, Sample], shares: list[float], lift: float, days: float
) -> Json | None:
    """The users that would show this lift. Once there are that many, those for half of it."""
    overall = statistics.pooled(list(samples.values()))
    while (users := statistics.users_needed(overall, shares, lift)) and users <= overall.users:
        lift /= 2
    if users is None:
        return None
    more = _rounded_up(users - overall.users)
    # Less than an hour says little of a day's traffic.
    more_days = _rounded_up(days * more / overall.users) if days >= 1 / 24 else None
    return {"lift": lift, "users": overall.users + more, "more_users": more, "more_days": more_days}


def _rounded_up(estimate: float) -> int:
    """To two significant digits, which is all that a forecast of traffic has."""
    unit: int = 10 ** max(0, len(str(int(estimate))) - 2)
    return math.ceil(estimate / unit) * unit


def _undecided(beaten_by: Mapping[str, list[str]], metric: str, needed: Json | None) -> str:
    lost = "".join(f"{arm} has lost to {' and '.join(by)}. " for arm, by in beaten_by.items() if by)
    if not needed:
        return f"No winner yet. {lost}There are too few users or {metric} to say how many it takes."
    days = needed["more_days"]
    wait = f", or {days:,} more day{'s' * (days != 1)} at this rate" if days else ""
    return (
        f"No winner yet. {lost}To find a lift of {needed['lift'] * 100:.3g}% in {metric} takes "
        f"about {needed['more_users']:,} more users{wait}."
    )
