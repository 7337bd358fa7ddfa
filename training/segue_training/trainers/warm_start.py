"""Going on from the live version: what stays as it was, and how much less training is needed."""

import time
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from segue.arrays import Ints
from segue.bundle.manifest import Holdout, Manifest
from segue.bundle.opening import Version
from segue.data.event_log import EventLog
from segue.data.visits import DAY
from segue.errors import InputError
from segue.scorers.epic.config import AdapterConfig, BackboneConfig
from segue.scorers.isdsrec.config import IsdsrecConfig
from segue_training.config.settings import FitSettings, Settings, narrow
from segue_training.data import splits
from segue_training.data.dataset import Dataset

Stage = TypeVar("Stage", bound=FitSettings)

LEARNING_RATE_SHARE = 0.5
OLD_EVENTS_SHARE = 0.15
"""New events need about as many passes as from the start, so the saving is on old ones."""
FORGET_AFTER_SECONDS = 7 * DAY
FEWEST_VISITS = 100
"""In the validation period, and in the test period."""


def check_same_networks(settings: Settings, live: Version) -> None:
    stored = Settings.model_validate(live.manifest.training)
    then, now = _networks(stored), _networks(settings)
    different = [name for name in now if now[name] != then[name]]
    if live.manifest.encoder and settings.encoder not in ("auto", live.manifest.encoder):
        different.append("encoder")
    if different:
        raise InputError(
            f"--warm-start keeps the live version's networks, but the {different[0]} settings "
            "differ from its own. Leave out the change, or train from the start."
        )


def must_forget(live: Manifest, last_erasure: float | None) -> bool:
    """Whether the weights may have learned from a user since erased, and are a week old."""
    if last_erasure is None:
        return False
    born = -np.inf if live.first_trained is None else live.first_trained.timestamp()
    return born <= last_erasure and time.time() - born >= FORGET_AFTER_SECONDS


def starting_point(log: EventLog, settings: Settings, live: Version) -> tuple[Version, Holdout]:
    """The version to go on from, and a holdout that its networks and blend have not learned.

    Where too few visits are new to measure anything, that is the live version's measured one,
    whose held-out period can serve again.
    """
    holdout = splits.plan_holdout(log, settings, live.manifest.fitted_until)
    is_enough = holdout.kind == "visits" and splits.held_visits(log, holdout) >= FEWEST_VISITS
    if settings.holdout != "visits" or is_enough or (measured := live.measured()) is None:
        return live, holdout
    settings = settings.model_copy(update={"holdout_after": measured.manifest.trained_until})
    longer = splits.plan_holdout(log, settings)
    return (measured, longer) if longer.kind == "visits" else (live, holdout)


def last_known_time(live: Version, log: EventLog) -> float:
    if live.manifest.trained_until is None or log.times is None:
        raise InputError("--warm-start needs times in both logs, to tell which events are new.")
    return live.manifest.trained_until


def shorten(settings: Settings) -> Settings:
    effort, epic = settings.warm_start.effort, settings.epic
    stages = {name: _shorter(getattr(epic, name), effort) for name in ("backbone", "adapter")}
    changes = {
        "isdsrec": _shorter(settings.isdsrec, effort),
        "epic": epic.model_copy(update=stages),
    }
    return settings.model_copy(update=changes)


def favour_new_events(data: Dataset, log: EventLog, live: Version) -> Dataset:
    """Each epoch has all that is new, and enough of the old not to forget it."""
    times = data.examples.timeline.events.times[data.examples.positions]
    is_new = times > last_known_time(live, log)
    return replace(data, weights=data.weights * np.where(is_new, 1, OLD_EVENTS_SHARE))


def old_rows(data: Dataset, live: Version) -> Ints:
    """Where each item is in the live version's catalog, or -1."""
    return live.catalog().lookup(data.catalog.ids)


def take_rows(table: torch.Tensor, rows: Ints, otherwise: int) -> torch.Tensor:
    """Rows of an old embedding table. What it had no row for starts as the row `otherwise`."""
    return table[torch.from_numpy(np.where((rows >= 0) & (rows < len(table)), rows, otherwise))]


def _shorter(stage: Stage, effort: float) -> Stage:
    changes = {
        "effort": stage.effort * effort,
        "epochs": stage.epochs and max(1, round(stage.epochs * effort)),
        "learning_rate": stage.learning_rate * LEARNING_RATE_SHARE,
    }
    return stage.model_copy(update=changes)


def _networks(settings: Settings) -> dict[str, object]:
    epic = settings.epic
    return {
        "text": settings.text,
        "isdsrec": narrow(settings.isdsrec, IsdsrecConfig),
        "epic.sids": (epic.sids.quantiser, epic.sids.source),
        "epic.backbone": narrow(epic.backbone, BackboneConfig),
        "epic.adapter": narrow(epic.adapter, AdapterConfig),
    }
