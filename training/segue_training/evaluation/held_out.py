"""Finding the events of a log that a version has never learned from."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from segue.arrays import Bools, Ints
from segue.bundle.manifest import Manifest
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.mapped_log import MappedLog
from segue.data.visits import Question, log_end
from segue.errors import InputError
from segue_training.data import splits
from segue_training.data.cases import Cases, Questioner

Part = Literal["test", "validation"]


@dataclass(frozen=True)
class HeldOut:
    kind: str
    """`test` or `validation`; or `newer`, for a log that the holdout did not come from."""
    questions: dict[Question, Cases]
    counts: Ints
    """[catalog]: each item's events before the holdout."""

    def first_cases_of(self, users: Ints) -> Self:
        """Only these users, and of each question only their earliest case."""
        questions = {}
        for question, cases in self.questions.items():
            by_time = cases.ends.argsort(kind="stable")
            firsts = np.sort(by_time[np.unique(cases.users[by_time], return_index=True)[1]])
            if len(firsts := firsts[np.isin(cases.users[firsts], users)]):
                questions[question] = cases[firsts]
        return replace(self, questions=questions)


def is_training_log(log: EventLog, manifest: Manifest) -> bool:
    return splits.fingerprint(log) == manifest.data.fingerprint


def held_out(
    log: EventLog,
    manifest: Manifest,
    catalog: Catalog,
    part: Part = "test",
    most: int | None = None,
) -> HeldOut:
    """The version's own holdout or, given another log, the events that are newer than it knows."""
    if not is_training_log(log, manifest):
        return _newer(log, manifest, catalog, most)
    holdout, counted_until = manifest.holdout, manifest.data.counted_until or -np.inf
    if holdout.learned or (holdout.cuts and counted_until > holdout.cuts[0]):
        raise InputError("This version has learned all of this log. Give it a newer one.")
    if holdout.shuffle_ties:
        log = splits.with_ties_shuffled(log, holdout.seed)
    parts = splits.split(log, holdout)
    held = parts.test_period if part == "test" else parts.validation_period
    found = ask(log, manifest, catalog, held, parts.training, most, holdout.is_by_time)
    if not found.questions:
        raise InputError(f"This version kept back no {part} events. Give it a newer log.")
    return replace(found, kind=part)


def ask(
    log: EventLog,
    manifest: Manifest,
    catalog: Catalog,
    held: Bools,
    before: Bools,
    most: int | None,
    with_visits: bool = True,
) -> HeldOut:
    """The `held` events as cases, in the version's own item indices and event types."""
    mapped = MappedLog(log, catalog, manifest.event_types)
    types = manifest.holdout.target_events
    questioner = Questioner(mapped, log, splits.of_wanted_types(log, types), manifest.data.by_day)
    next_events = (held & splits.find_targets(log, types)).nonzero()[0]
    counts = np.bincount(mapped.items[before & (mapped.items >= 0)], minlength=len(catalog.ids))
    asked = questioner.ask(next_events, held, most or len(held), with_visits=with_visits)
    return HeldOut("newer", asked, counts)


def _newer(log: EventLog, manifest: Manifest, catalog: Catalog, most: int | None) -> HeldOut:
    known_until = manifest.known_until
    if known_until is not None and log.times is not None:
        if manifest.holdout.shuffle_ties:
            log = splits.with_ties_shuffled(log, manifest.holdout.seed)
        assert log.times is not None
        held = (log.times > known_until) & (log.times <= log_end(log.times))
        found = ask(log, manifest, catalog, held, log.times <= known_until, most)
        if found.questions:
            return found
    raise InputError(
        "This is not the log that the version was trained on, so its holdout can't be found, and "
        "no event in it is newer than that log. Give the training log, or one with newer events."
    )
