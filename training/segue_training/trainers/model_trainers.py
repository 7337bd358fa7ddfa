"""The trainer of each model, in the order in which they run. A new model adds its line here."""

from typing import NamedTuple, Protocol

from segue.bundle.manifest import ModelEntry
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.errors import InputError
from segue_training.config.settings import Settings
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run
from segue_training.trainers.blend import trainer as blend
from segue_training.trainers.counts import live
from segue_training.trainers.counts.tables import CountingTrainer
from segue_training.trainers.epic import trainer as epic
from segue_training.trainers.isdsrec import trainer as isdsrec


class Steps(Protocol):
    """What a trainer's module has. `so_far` shows what is already in the draft."""

    def train(
        self, data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft
    ) -> ModelEntry:
        """Write the model's files."""

    def refresh(self, old: Version, so_far: Version, draft: Draft) -> None:
        """Write again those of its files that have a row for each item."""


class Trainer(NamedTuple):
    steps: Steps
    time_share: float
    """Its claim on a limited time, against the other trainers'."""
    item_seconds: float = 0
    """What it spends on each item, however briefly it trains. This comes before the shares."""
    needs: tuple[str, ...] = ()
    baseline: bool = False
    """A baseline is a simple rule, which every bundle has."""


TRAINERS = {
    **{
        rule: Trainer(CountingTrainer(rule), 0.03, baseline=True)
        for rule in ("popular", "followers", "repeats", "together")
    },
    "trending": Trainer(live, 0.03, baseline=True),
    "isdsrec": Trainer(isdsrec, 3.5, isdsrec.ITEM_SECONDS),
    "epic": Trainer(epic, 0.8, epic.ITEM_SECONDS, needs=("isdsrec",)),
    "blend": Trainer(blend, 1.4, needs=("isdsrec",)),
}


def models_to_train(settings: Settings) -> list[str]:
    """The models asked for, with the baselines and whatever they depend on."""
    if unknown := [name for name in settings.models if name not in TRAINERS]:
        learned = [name for name, trainer in TRAINERS.items() if not trainer.baseline]
        raise InputError(f"--models: there is no {unknown[0]!r}. Choose from {', '.join(learned)}.")
    if all(TRAINERS[name].baseline for name in settings.models):
        raise InputError("--models: baselines are always trained. Name a model, such as isdsrec.")
    wanted = {need for name in settings.models for need in (name, *TRAINERS[name].needs)}
    if settings.blend.enabled:
        wanted.add("blend")
    return [name for name, trainer in TRAINERS.items() if trainer.baseline or name in wanted]
