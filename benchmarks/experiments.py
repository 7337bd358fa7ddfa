"""How often `segue results` names a winner: among equal arms, and where a lift is planted."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness.arguments import parser_for
from exports import DAY, experiment, with_outlier, write_export
from segue_service.journal.results import Question, results
from segue_service.journal.statistics import Sample, cap, users_needed, winner

LOOKS = 14
EQUAL_ARMS = {
    "conversions, 50/50": ("conversions", [0.5, 0.5], 0.1, LOOKS, None),
    "conversions, everyone arrives on day 1": ("conversions", [0.5, 0.5], 0.1, 1, None),
    "conversions, three arms": ("conversions", [1 / 3] * 3, 0.1, LOOKS, None),
    "conversions, one bot": ("conversions", [0.5, 0.5], 0.1, LOOKS, "bot"),
    "skewed values, 50/50": ("value", [0.5, 0.5], 0.1, LOOKS, None),
    "skewed values, one huge order": ("value", [0.5, 0.5], 0.1, LOOKS, "order"),
    "rare skewed values, 90/10": ("value", [0.9, 0.1], 0.02, LOOKS, None),
}
"""The metric, the shares, purchases per user, the days over which users arrive, and any outlier."""
OUTLIERS = {
    "a bot, 10 purchases in 100 users": ("conversions", 0.1, "bot"),
    "a bot, 1 purchase in 100 users": ("conversions", 0.01, "bot"),
    "a huge order, 30 purchases in 100 users": ("value", 0.3, "order"),
    "a huge order, 3 purchases in 100 users": ("value", 0.03, "order"),
}
"""The metric, purchases per user, and the outlier."""


def through_files(impressions: pl.DataFrame, events: pl.DataFrame, metric: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        export = write_export(Path(folder), impressions, events)
        return results(export, Question(metric))["experiments"]["spring"]


def totals_of(impressions: pl.DataFrame, events: pl.DataFrame, metric: str) -> np.ndarray:
    amounts = events["value"].to_numpy() if metric == "value" else None
    return np.bincount(events["user_id"].to_numpy(), amounts, len(impressions))


def ever_has_winner(
    impressions: pl.DataFrame, events: pl.DataFrame, metric: str, whole: bool
) -> bool:
    """Look at the end of each day, when many users have yet to buy all that they will."""
    ends = np.arange(1, LOOKS + 1) * DAY
    if whole:
        looks = (
            [f.filter(pl.col("timestamp") < end) for f in (impressions, events)] for end in ends
        )
        return any(through_files(*look, metric)["winner"] for look in looks)
    arrivals, times = impressions["timestamp"].to_numpy(), events["timestamp"].to_numpy()
    in_arm = {arm: (impressions["arm"] == arm).to_numpy() for arm in impressions["arm"].unique()}
    amounts = events["value"].to_numpy() if metric == "value" else 1
    for end in ends:
        totals = np.bincount(events["user_id"].to_numpy(), amounts * (times < end), len(arrivals))
        totals = totals.clip(max=cap(totals))
        if winner({arm: Sample.of(totals[own & (arrivals < end)]) for arm, own in in_arm.items()}):
            return True
    return False


def equal_arms(rng: np.random.Generator, tests: int, users: int, whole: bool) -> None:
    print(f"{tests:,} tests of equal arms with {users:,} users, each looked at {LOOKS} times")
    for name, (metric, shares, rate, days, outlier) in EQUAL_ARMS.items():
        rates = dict.fromkeys("abc"[: len(shares)], rate)
        trials = (experiment(rng, users, rates, shares, days) for _ in range(tests))
        if outlier:
            trials = (with_outlier(*trial, outlier, rng.choice([*rates])) for trial in trials)
        share = np.mean([ever_has_winner(*trial, metric, whole) for trial in trials])
        print(f"  {name}: a winner in {share:.1%}")


def planted_lift(rng: np.random.Generator, tests: int, pilot_users: int) -> None:
    print(f"{tests:,} tests of a 20% lift, at the size asked for after {pilot_users:,} users")
    for metric, rate in (("conversions", 0.1), ("value", 0.3)):
        rates, sizes, winners = {"a": rate, "b": 1.2 * rate}, [], []
        for _ in range(tests):
            judged = through_files(*experiment(rng, pilot_users, rates), metric)
            if judged["needed"]:
                sizes.append(judged["needed"]["users"])
                judged = through_files(*experiment(rng, sizes[-1], rates), metric)
            winners.append(judged["winner"])
        print(
            f"  {metric}: found in {winners.count('b') / tests:.1%}, the wrong arm in "
            f"{winners.count('a') / tests:.1%}, with a median of {np.median(sizes):,.0f} users"
        )


def lift_with_outlier(rng: np.random.Generator, tests: int) -> None:
    """The size gives an uncapped test of clean data a 90% chance, whatever the cap does."""
    print(f"{tests:,} tests of a 20% lift, with one outlier in either arm")
    for name, (metric, rate, outlier) in OUTLIERS.items():
        rates = {"a": rate, "b": 1.2 * rate}
        users = users_needed(
            Sample.of(totals_of(*experiment(rng, 10**6, rates), metric)), [0.5] * 2, 0.2
        )
        found = Counter()
        for _ in range(tests):
            trial = with_outlier(*experiment(rng, users, rates), outlier, rng.choice([*rates]))
            totals, in_a = totals_of(*trial, metric), (trial[0]["arm"] == "a").to_numpy()
            uncapped = winner({"a": Sample.of(totals[in_a]), "b": Sample.of(totals[~in_a])})
            found.update([through_files(*trial, metric)["winner"], f"uncapped {uncapped}"])
        print(
            f"  {name}, {users:,} users: found in {found['b']}, the wrong arm in {found['a']}; "
            f"with no cap, found in {found['uncapped b']}"
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--equal", type=int, default=1_000, help="tests of equal arms")
    parser.add_argument("--lifts", type=int, default=200, help="tests of a planted lift")
    parser.add_argument("--users", type=int, default=10_000, help="in each test of equal arms")
    parser.add_argument(
        "--whole",
        action="store_true",
        help="put equal arms through files and `results`, as lifts are, and not just its test",
    )
    args = parser.parse_args()
    if args.equal:
        equal_arms(np.random.default_rng(0), args.equal, args.users, args.whole)
    if args.lifts:
        planted_lift(np.random.default_rng(1), args.lifts, pilot_users=2_000)
        lift_with_outlier(np.random.default_rng(2), args.lifts)
