"""Which tables each model counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from segue.bundle.manifest import DataSummary, ModelEntry
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.ranking.signals import HALF_LIVES
from segue_training.config.settings import Settings
from segue_training.data.counted import CountedEvents
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run
from segue_training.trainers.counts import followers, item_stats, popular, together

Count = Callable[[CountedEvents, Version | None, Draft], None]
"""Writes its tables from these events, added to those of an old version if there is one."""

COUNTS: dict[str, Count] = {
    "popular": popular.count,
    "followers": followers.count,
    "together": together.count,
    "blend": item_stats.count,
}


@dataclass(frozen=True)
class CountingTrainer:
    """The trainer of a simple rule."""

    model: str

    def train(
        self, data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft
    ) -> ModelEntry:
        if self.model in COUNTS:
            COUNTS[self.model](data.counted(), None, draft)
        return ModelEntry(config=_configs(data.summary).get(self.model, {}), default_mode=None)

    def refresh(self, old: Version, so_far: Version, draft: Draft) -> None:
        if self.model in COUNTS:
            COUNTS[self.model](CountedEvents.none(so_far.manifest.data), old, draft)


def _configs(summary: DataSummary) -> dict[str, dict[str, Any]]:
    return {
        "followers": {"by_recency": True},
        "repeats": {"half_life": HALF_LIVES[-1] * summary.half_life},
    }
