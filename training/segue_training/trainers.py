"""The trainer of each model, in the order in which they run. A new model adds its line here."""

from collections.abc import Callable
from typing import NamedTuple

from segue.bundle import Version
from segue.errors import InputError
from segue.manifest import ModelEntry
from segue.publishing import Draft
from segue_training import popular
from segue_training.dataset import Dataset
from segue_training.isdsrec import trainer as isdsrec
from segue_training.run import Run
from segue_training.settings import Settings


class Trainer(NamedTuple):
    train: Callable[[Dataset, Settings, Run, Version, Draft], ModelEntry]
    """Writes a model's files into the draft. The version shows what is there so far."""
    time_share: float
    """Its claim on a limited time, against the other trainers'."""
    needs: tuple[str, ...] = ()
    baseline: bool = False
    """A baseline is in every bundle, and is never its default."""


TRAINERS = {
    "popular": Trainer(popular.train, 0.01, baseline=True),
    "isdsrec": Trainer(isdsrec.train, 1.0),
}


def models_to_train(settings: Settings) -> list[str]:
    """The models asked for, with the baselines and whatever they depend on."""
    if unknown := [name for name in settings.models if name not in TRAINERS]:
        learned = [name for name, trainer in TRAINERS.items() if not trainer.baseline]
        raise InputError(f"--models: there is no {unknown[0]!r}. Choose from {', '.join(learned)}.")
    if all(TRAINERS[name].baseline for name in settings.models):
        raise InputError("--models: baselines are always trained. Name a model, such as isdsrec.")
    wanted = {need for name in settings.models for need in (name, *TRAINERS[name].needs)}
    return [name for name, trainer in TRAINERS.items() if trainer.baseline or name in wanted]
