"""Which events of a log are for training, which choose settings, and which are for the report.

A held-out event is named by its position in the log. Its history is every earlier event of its
user, and training stops before a user's first held-out event.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from segue.arrays import Bools, Floats, Ints, owners
from segue.bundle.manifest import Holdout
from segue.data import visits
from segue.data.event_log import EventLog
from segue.data.visits import LONGEST_PAUSE, SHORTEST_DAY, log_end
from segue.errors import InputError
from segue_training.config.settings import Settings
from segue_training.data.cases import MOST_PER_USER
from segue_training.data.ties import basket_share, find_ties, tie_noise

SAMPLE_CASES = 4_000
SAMPLE_SHARE = 0.1
"""`sample` keeps back this many events twice over, but each at most this share of the targets."""
TIME_SHARE = 0.05
"""`time` keeps back this share of the events twice over."""
VISIT_SHARE, MOST_VISITS = 0.1, 20_000
"""`visits` keeps back this share of the visits twice over, up to this many each."""
FEWEST_HELD = 20
"""With fewer targets in a period, `visits` gives way to `sample`."""


@dataclass(frozen=True)
class Split:
    training: Bools
    """[events]: what a model may learn from."""
    targets: Bools
    """[events]: what it is asked to predict."""
    validation_period: Bools
    """[events]: those that are held out for validation, targets or not."""
    test_period: Bools

    @property
    def validation(self) -> Ints:
        return (self.validation_period & self.targets).nonzero()[0]

    @property
    def test(self) -> Ints:
        return (self.test_period & self.targets).nonzero()[0]


def plan_holdout(log: EventLog, settings: Settings, known_until: float | None = None) -> Holdout:
    """`known_until` is the end of what a warm start has learned: none of that can be held out."""
    after = settings.holdout_after if known_until is None else known_until
    holdout = Holdout(
        kind=settings.holdout, seed=settings.seed, target_events=settings.target_events, after=after
    )
    times = log.times
    if holdout.kind == "time" and times is None:
        raise InputError("--holdout time needs a time column. Use --holdout sample.")
    by_visit = holdout.kind == "visits" and times is not None
    starts = find_visit_starts(log, is_dated_by_day(log)) if by_visit else None
    if times is not None and holdout.is_by_time:
        moments = times if starts is None else times[starts]
        share = (
            TIME_SHARE if holdout.kind == "time" else min(VISIT_SHARE, MOST_VISITS / len(moments))
        )
        # A warm start must also learn: it holds out at most half of what is new.
        cuts = _cuts(moments, share, after, 0 if known_until is None else 0.5)
        holdout = holdout.model_copy(update={"cuts": cuts})
    if holdout.kind == "visits" and (starts is None or not _is_usable(split(log, holdout, starts))):
        holdout = holdout.model_copy(update={"kind": "sample", "cuts": None})
    baskets = noise = 0.0
    if holdout.kind == "visits" and starts is not None:  # The others judge only the next event.
        baskets = basket_share(log, starts)
        noise = tie_noise(log, baskets)
    if settings.shuffle_ties is not None and times is not None:
        noise = float(settings.shuffle_ties)
    ties = {"shuffle_ties": noise == 1, "tie_noise": noise, "basket_share": baskets}
    return holdout.model_copy(update=ties)


def held_visits(log: EventLog, holdout: Holdout) -> int:
    """The visits of the validation period or of the test period, whichever has fewer."""
    starts = find_visit_starts(log, is_dated_by_day(log))
    parts = split(log, holdout, starts)
    return int(min(parts.validation_period[starts].sum(), parts.test_period[starts].sum()))


def with_ties_shuffled(log: EventLog, seed: int) -> EventLog:
    """Put each user's events that share a time in a random order, whatever the file's was."""
    moments = (~find_ties(log)).cumsum()
    kinds = np.zeros(len(moments), np.int64) if log.types is None else log.types
    order = np.lexsort((kinds, log.items, moments))
    # An item's events stay together, so that a view still comes next to its purchase.
    is_first = (np.diff(log.items[order], prepend=-1) != 0) | (np.diff(moments, prepend=-1) != 0)
    draws = np.random.default_rng(seed).random(len(order))[is_first.cumsum() - 1]
    order = order[(moments + draws / 2).argsort(kind="stable")]
    return replace(
        log,
        items=log.items[order],
        types=None if log.types is None else log.types[order],
        context=None if log.context is None else log.context[order],
    )


def split(log: EventLog, holdout: Holdout, visit_starts: Bools | None = None) -> Split:
    """A caller that knows which events start a visit saves finding them again."""
    targets = find_targets(log, holdout.target_events)
    if holdout.is_by_time:
        return _by_time(log, targets, holdout, visit_starts)
    users, eligible = owners(np.diff(log.offsets)), targets.nonzero()[0]
    if holdout.after is not None and log.times is not None:
        eligible = eligible[log.times[eligible] > holdout.after]

    counts = np.bincount(users[eligible], minlength=len(log.user_ids))
    from_end = counts.cumsum()[users[eligible]] - np.arange(len(eligible)) - 1
    test_depth: Ints
    validation_depth: Ints
    if holdout.kind == "leave-one-out":
        test_depth = validation_depth = (counts >= 2).astype(np.int64)
    else:
        validation_depth, test_depth = _sample_depths(counts, np.random.default_rng(holdout.seed))
    is_test = from_end < test_depth[users[eligible]]
    is_held = from_end < (test_depth + validation_depth)[users[eligible]]

    training_ends = log.offsets[1:].copy()
    np.minimum.at(training_ends, users[eligible[is_held]], eligible[is_held])
    training = np.arange(len(users)) < training_ends[users]
    validation, test = np.zeros((2, len(users)), np.bool_)
    validation[eligible[is_held & ~is_test]] = test[eligible[is_test]] = True
    return Split(training, targets, validation, test)


def find_targets(log: EventLog, target_events: tuple[str, ...]) -> Bools:
    """Every event that has a history and one of the wanted types, but for reloads."""
    targets = of_wanted_types(log, target_events)
    if log.times is not None:
        # The same event again within a visit is a reload or a double click, and not a return.
        reloads = (np.diff(log.items) == 0) & (np.diff(log.times) < LONGEST_PAUSE)
        targets[1:] &= ~reloads if log.types is None else ~reloads | (np.diff(log.types) != 0)
    targets[log.offsets[:-1]] = False
    return targets


def of_wanted_types(log: EventLog, target_events: tuple[str, ...]) -> Bools:
    if not target_events:
        return np.ones(len(log.items), np.bool_)
    if log.types is None:
        raise InputError(
            "--target-events needs a column of event types. Name it with --type-column."
        )
    if missing := [name for name in target_events if name not in log.type_names]:
        raise InputError(
            f"--target-events: the log has no {missing[0]!r} events. "
            f"It has: {', '.join(log.type_names[:20])}."
        )
    return np.isin(log.types, [log.type_names.index(name) for name in target_events])


def period(times: Floats, visit_starts: Bools, after: float, until: float) -> Bools:
    """The events in that time of the visits that began in it."""
    return (times[visit_starts][visit_starts.cumsum() - 1] > after) & (times <= until)


def fingerprint(log: EventLog) -> str:
    """The same for the same events, whatever file they came in."""
    digest = hashlib.sha256()
    for names in (log.user_ids, log.item_ids):
        digest.update(names.str.join("\0").item().encode())
    milliseconds = None if log.times is None else (log.times * 1000).round()
    for column in (log.offsets, log.items, milliseconds, log.types):
        digest.update(b"" if column is None else column.astype("<i8").tobytes())
    return digest.hexdigest()


def is_dated_by_day(log: EventLog) -> bool:
    """Whether a user's times, where they differ at all, nearly always differ by whole days."""
    if log.times is None:
        return False
    pauses = np.delete(np.diff(log.times), log.offsets[1:-1] - 1)
    pauses = pauses[pauses > 0]
    # A change of the clocks makes a day an hour longer or shorter.
    whole_days = (pauses >= SHORTEST_DAY) & (pauses % 3_600 == 0)
    return bool(len(pauses) and whole_days.mean() > 0.99)


def _sample_depths(counts: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """How many of each user's last targets go to validation, and how many after those to test."""
    wanted = min(SAMPLE_CASES, max(1, int(counts.sum() * SAMPLE_SHARE)))
    # A log of few users with long histories gives several events from each.
    deepest = np.clip(wanted // max(1, int(np.count_nonzero(counts))), 1, MOST_PER_USER)
    depth = np.where(counts >= 2, np.clip(counts // 10, 1, deepest), 0)
    order = rng.permutation(len(counts))
    # A user with a single target has to give it to one side or the other.
    single = order[counts[order] == 1]
    validation, test = depth.copy(), depth
    validation[single[0::2]] = test[single[1::2]] = 1
    for side in (validation, test):
        side[order[side[order].cumsum() - side[order] >= wanted]] = 0
    return validation, test


def _by_time(log: EventLog, targets: Bools, holdout: Holdout, starts: Bools | None) -> Split:
    times = log.times
    assert times is not None
    # Bundles of format 1 don't record their cuts.
    first, second = holdout.cuts or _cuts(times, TIME_SHARE, holdout.after, 0)
    if holdout.kind == "time":
        return Split(times <= first, targets, (times > first) & (times <= second), times > second)
    # A visit that spans a cut is not asked about, as part of it has been learned.
    starts = find_visit_starts(log, is_dated_by_day(log)) if starts is None else starts
    validation = period(times, starts, first, second)
    test = period(times, starts, second, log_end(times))
    return Split(times <= first, targets, validation, test)


def _cuts(moments: Floats, share: float, after: float | None, learn: float) -> tuple[float, float]:
    """Cuts that leave `share` of the moments twice over, and none up to `after`.

    Of the moments past `after`, at least the share `learn` comes before the first cut.
    """
    cuts = np.quantile(moments, [1 - 2 * share, 1 - share], method="lower")
    if after is not None:
        newer = moments[moments > after]
        if not len(newer):
            return after, after
        late = np.quantile(newer, [learn, (1 + learn) / 2], method="lower")
        if not learn:
            late[0] = after
        if late[0] > cuts[0]:
            cuts = late
    # Where the last time holds more than the share, as a busy day may, step back a time.
    for place in (1, 0):
        limit = moments.max() if place else cuts[1]
        earlier = moments[(moments < limit) & (after is None or moments > after)]
        if cuts[place] >= limit and len(earlier):
            cuts[place] = earlier.max()
    return float(cuts[0]), float(cuts[1])


def _is_usable(parts: Split) -> bool:
    learned = np.count_nonzero(parts.training & parts.targets)
    held = len(parts.validation), len(parts.test)
    return min(held) >= FEWEST_HELD and int(learned) >= max(FEWEST_HELD, sum(held) / 2)


def find_visit_starts(log: EventLog, by_day: bool) -> Bools:
    """Which events start a visit. In a log without times, all do."""
    is_first = np.zeros(len(log.items), np.bool_)
    is_first[log.offsets[:-1]] = True
    times = np.full(len(log.items), np.nan) if log.times is None else log.times
    return visits.visit_starts(times, is_first, by_day)
