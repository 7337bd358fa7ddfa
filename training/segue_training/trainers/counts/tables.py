"""Which tables each model counts, and counting them all again from new events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from segue.bundle.manifest import DataSummary, Manifest, ModelEntry
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.mapped_log import MappedLog
from segue.data.visits import log_end
from segue.errors import InputError
from segue.ranking.signals import HALF_LIVES
from segue_training.config.settings import Settings
from segue_training.data.counted import CountedEvents, influence
from segue_training.data.dataset import Dataset
from segue_training.data.splits import with_ties_shuffled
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


def recount(
    log: EventLog, catalog: Catalog, old: Version, manifest: Manifest, draft: Draft
) -> Manifest | None:
    """Add the log's events that `old` has not counted. None if there are none.

    `catalog` and `manifest` are the draft's: the old items, and then any new ones.
    """
    summary = manifest.data
    if log.times is None or summary.last_timestamp is None:
        raise InputError("--log needs times in both logs, to tell which events are new.")
    since = summary.counted_until or manifest.trained_until or 0
    summary = summary.model_copy(update={"counted_until": since})
    # A date far past all the rest is mistyped. Counting up to it would hide every later event.
    end = log_end(log.times)
    if end <= since:
        return None
    if manifest.holdout.shuffle_ties:
        log = with_ties_shuffled(log, manifest.holdout.seed)
    mapped = MappedLog(log, catalog, ())
    assert log.times is not None
    is_new = (log.times > since) & (log.times <= end) & (mapped.items >= 0)
    if not is_new.any():
        return None
    per_user = np.bincount(mapped.users[is_new], minlength=len(log.user_ids))
    kept = (per_user[mapped.users] > 0) & (log.times <= end) & (mapped.items >= 0)
    weights = influence(per_user)[mapped.users] * is_new
    items, times, users = mapped.items[kept], log.times[kept], mapped.users[kept]
    events = CountedEvents(items, times, users, weights[kept], summary, end)
    for model in filter(manifest.models.__contains__, COUNTS):
        COUNTS[model](events, old, draft)
    return manifest.model_copy(update={"data": summary.model_copy(update={"counted_until": end})})
