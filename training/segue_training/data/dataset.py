"""A log as trainers see it. They learn from its training events, and validate on the next."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from segue.arrays import Bools, Floats, Ints, owners
from segue.bundle.manifest import LONGEST_HALF_LIFE, DataSummary, Holdout
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog, ItemTable
from segue.data.history import History
from segue.data.mapped_log import MappedLog
from segue.data.visits import Question, log_end
from segue.errors import InputError
from segue.search.query import NO_ITEMS, Allowed, Query
from segue_training.data import splits
from segue_training.data.cases import MOST_PER_USER, Cases, Questioner
from segue_training.data.counted import CountedEvents, influence, usual_rate
from segue_training.data.examples import Examples
from segue_training.data.splits import Split

FEWEST_EXAMPLES = 20
COMMON_REPEATS = 0.01
"""From this share of repeats, a bundle recommends items that the user has already met.

A user's few own items then hold more of the right answers than any as many others do.
"""
LONGEST_ABSENCE = 2
"""In popularity's half-lives. One absence then halves a purchase for buy-it-again, at most."""
MOST_VALIDATION_CASES = 100_000
MOST_EVENT_TYPES = 64


@dataclass(frozen=True)
class Dataset:
    catalog: Catalog
    """Items with training events come first, and those met only in test events last."""
    summary: DataSummary
    event_types: tuple[str, ...]
    examples: Examples
    weights: Floats
    """[examples]: below 1 for a user so busy that they would dominate."""
    rankable: Bools
    """[catalog]: what validation ranks among. False for items met only in test events."""
    event_positions: Ints
    """The training events, as positions in `examples.timeline`."""
    visit_starts: Bools
    """[events]: which of the log's events start a visit."""
    log: EventLog
    holdout: Holdout
    split: Split
    questioner: Questioner

    @property
    def unordered_ties(self) -> bool:
        """Whether the order of events that share a time, as an invoice's lines do, is noise."""
        return self.holdout.shuffle_ties

    @property
    def exclude_seen(self) -> bool:
        return self.summary.repeat_share < COMMON_REPEATS

    def events(self) -> History:
        """The training events, user after user."""
        (items, times, types), at = self.examples.timeline.events, self.event_positions
        return History(items[at], times[at], types[at])

    @cached_property
    def training_events(self) -> CountedEvents:
        return self.counted(self.split.training)

    def counted(self, chosen: Bools | None = None) -> CountedEvents:
        """These events of the log, by default the training events, for counting."""
        if chosen is None:
            return self.training_events
        at = chosen.nonzero()[0]
        items, times, _ = self.examples.timeline.events
        users = self.log.offsets.searchsorted(at, "right") - 1
        weights = influence(np.bincount(users))[users]
        end = np.nan if self.log.times is None else log_end(times[at])
        return CountedEvents(items[at], times[at], users, weights, self.summary, end)

    def ask(self, held: Bools, most: int, per_user: int = MOST_PER_USER) -> dict[Question, Cases]:
        """These events of the log as cases of each question that they can test."""
        return self.questioner.ask((held & self.split.targets).nonzero()[0], held, most, per_user)

    def ask_judged(self, held: Bools, most: int) -> dict[Question, Cases]:
        """As `ask`, but only the questions that this kind of holdout can report on."""
        next_events = (held & self.split.targets).nonzero()[0]
        return self.questioner.ask(next_events, held, most, with_visits=self.holdout.is_by_time)

    def validation_questions(self, most: int = MOST_VALIDATION_CASES) -> dict[Question, Cases]:
        return self.ask_judged(self.split.validation_period, most)

    def earlier_periods(self, most: int) -> Iterator[tuple[Bools, Bools]]:
        """Stretches of the training events, newest first: what came before each, and its events.

        Each has as many visits as validation. A holdout that is not by time has none.
        """
        if self.holdout.cuts is None or self.log.times is None:
            return
        firsts = self.visit_starts.nonzero()[0]
        began = np.sort(self.log.times[firsts[self.split.training[firsts]]])
        step = max(1, int(self.split.validation_period[firsts].sum()))
        until = self.holdout.cuts[0]
        for place in range(len(began) - step, len(began) // 3, -step)[:most]:
            if (cut := began[place - 1]) < until:
                yield (
                    self.log.times <= cut,
                    splits.period(self.log.times, self.visit_starts, cut, until),
                )
                until = cut

    def queries(self, cases: Examples | Cases, k: int, among: Bools | None = None) -> list[Query]:
        """The cases as requests would put them, by default among the rankable items."""
        mask = self.rankable if among is None else among
        few = np.count_nonzero(~mask) <= 256  # A short list is cheaper than a mask.
        allowed = Allowed((~mask).nonzero()[0]) if few else Allowed(NO_ITEMS, mask)
        queries = [
            Query(history, k, allowed.without(history.items) if self.exclude_seen else allowed)
            for history in cases.histories()
        ]
        if isinstance(cases, Examples):
            return queries
        return [
            replace(query, at=at, cart=cart, allowed=query.allowed.without(cart), context=context)
            for query, at, cart, context in zip(
                queries, cases.at.tolist(), cases.carts, cases.contexts, strict=True
            )
        ]

    def counts(self) -> Floats:
        """[catalog]: each item's training events."""
        return self.training_events.per_item()


def build_dataset(log: EventLog, items: ItemTable | None, holdout: Holdout) -> Dataset:
    """If the holdout is marked `learned`, every event is a training event."""
    fingerprint, by_day = splits.fingerprint(log), splits.is_dated_by_day(log)
    if holdout.shuffle_ties:
        log = splits.with_ties_shuffled(log, holdout.seed)
    visit_starts = splits.find_visit_starts(log, by_day)
    parts = splits.split(log, holdout, visit_starts)
    if holdout.learned:
        nothing = np.zeros_like(parts.training)
        parts = Split(~nothing, parts.targets, nothing, nothing)
    catalog, trained, rankable = _catalog(log, items, parts)
    event_types = _event_types(log, parts.training)
    mapped = MappedLog(log, catalog, event_types)
    examples = Examples.at(mapped, (parts.training & parts.targets).nonzero()[0])
    if len(examples) < FEWEST_EXAMPLES or trained < 3:
        raise InputError(
            f"The log is too small to learn from. After the holdout it has {len(examples)} events "
            f"that follow an earlier one by the same user, on {trained} items. Training needs at "
            f"least {FEWEST_EXAMPLES}, on 3 items: export more of the log, and check with "
            "`segue inspect` that the user column is the right one."
        )
    if not len(parts.validation) and holdout.after is None and not holdout.learned:
        raise InputError(
            f"--holdout {holdout.kind} finds no event to validate on: it needs users with "
            + ("three or more events." if holdout.kind != "time" else "events at different times.")
            + " Use --holdout sample."
        )
    positions = parts.training.nonzero()[0]
    of_user = influence(np.bincount(mapped.users[positions], minlength=len(log.user_ids)))
    owner = mapped.users[examples.positions]
    weights = of_user[owner]
    first_meetings = np.unique(mapped.users * len(catalog) + mapped.items, return_index=True)[1]
    repeats = np.isin(examples.positions, first_meetings, invert=True)
    end = counted_until = None
    half_life = float(LONGEST_HALF_LIFE)
    if log.times is not None:
        end, trained_until = log_end(log.times), log_end(log.times[positions])
        counted_until = trained_until if holdout.cuts else end
        half_life = min(half_life, (trained_until - log.times.min()) / 4) or half_life
    wanted = splits.of_wanted_types(log, holdout.target_events)
    questioner = Questioner(mapped, log, wanted, by_day)
    summary = DataSummary(
        events=len(log.items),
        users=len(log.user_ids),
        items=len(catalog),
        trained_items=trained,
        first_timestamp=None if log.times is None else log.times.min(),
        last_timestamp=None if log.times is None else log.times.max(),
        repeat_share=float(np.average(repeats, weights=1 / np.bincount(owner)[owner])),
        fingerprint=fingerprint,
        by_day=by_day,
        end=end,
        counted_until=counted_until,
        half_life=half_life,
        longest_absence=LONGEST_ABSENCE * half_life,
        event_rate=None if log.times is None else usual_rate(log.times[positions]),
    )
    return Dataset(
        catalog=catalog,
        summary=summary,
        event_types=event_types,
        examples=examples,
        weights=weights,
        rankable=np.arange(len(catalog)) < rankable,
        event_positions=positions,
        visit_starts=visit_starts,
        log=log,
        holdout=holdout,
        split=parts,
        questioner=questioner,
    )


def _catalog(log: EventLog, items: ItemTable | None, parts: Split) -> tuple[Catalog, int, int]:
    """The catalog, with how many of its first items are trained, and how many rankable."""
    users = owners(np.diff(log.offsets))
    last_validation = np.full(len(log.user_ids), -1)
    validation = parts.validation_period.nonzero()[0]
    np.maximum.at(last_validation, users[validation], validation)
    stage = np.full(len(log.item_ids), 2)
    stage[log.items[np.arange(len(users)) <= last_validation[users]]] = 1
    stage[log.items[parts.training]] = 0
    stages = pl.DataFrame({"item_id": log.item_ids, "stage": stage})
    if items is not None:
        listed = items.frame.select("item_id", stage=pl.lit(1, pl.Int64))
        if items is log.titles:  # A title in a test event is no sign that its item was listed.
            listed = listed.join(stages, "item_id", how="anti")
        stages = pl.concat([stages, listed]).group_by("item_id").min()
    stages = stages.sort("stage", "item_id")
    frame = stages.select("item_id")
    if items is not None:
        frame = frame.join(items.frame, "item_id", how="left", maintain_order="left")
    catalog = Catalog(frame, items.title_column if items else None)
    return catalog, int((stages["stage"] == 0).sum()), int((stages["stage"] <= 1).sum())


def _event_types(log: EventLog, training: Bools) -> tuple[str, ...]:
    """The commonest types, if there are several to tell apart."""
    if log.types is None:
        return ()
    counts = np.bincount(log.types[training])
    commonest = (-counts).argsort(kind="stable")[:MOST_EVENT_TYPES]
    names = sorted(log.type_names[code] for code in commonest if counts[code])
    return tuple(filter(None, names)) if len(names) > 1 else ()
