"""Folding a log into the live counts that a bundle starts from."""

import numpy as np

from segue.arrays import Bools, Ints
from segue.bundle.manifest import ModelEntry
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.data.catalog import Catalog
from segue.data.event_log import EventLog
from segue.data.half_lives import default_half_lives
from segue.live import overlap
from segue.live.catalog import LiveCatalog
from segue.live.counts import FILE, LiveCounts
from segue.live.records import Records
from segue.scorers import popular
from segue_training.config.settings import Settings
from segue_training.data.dataset import Dataset
from segue_training.loop.run import Run
from segue_training.trainers.counts.pace import choose_half_lives

MOST_EVENTS = 10_000_000
"""Of a longer log, only the newest are folded."""


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    half_lives = default_half_lives(data.summary.half_life)
    if (times := data.log.times) is not None:
        assert data.summary.end is not None
        columns = so_far.manifest.context_columns
        records = records_of(data.log, data.split.training & (times <= data.summary.end), columns)
        if run.warm and run.warm.has(FILE):  # The blend's weights go on from those it had.
            half_lives = run.warm.manifest.models["trending"].config["half_lives"]
        else:
            half_lives = choose_half_lives(records.items[:, 0], records.times, data.summary)
        live = LiveCounts(LiveCatalog(data.catalog.frame), columns, half_lives)
        live.fold(records)
        live.mark_trained()
        _save(live, records, np.zeros(0, np.int64), draft)
    return ModelEntry(config={"half_lives": half_lives}, default_mode=None)


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    """The files stay as they are: they list only the items that have counts."""


def add_events(log: EventLog, is_new: Bools, old: Version, catalog: Catalog, draft: Draft) -> None:
    """Fold more events into the old version's counts. The draft's `catalog` has their items."""
    live = LiveCounts.load(old, LiveCatalog(catalog.frame), old.table(popular.TABLE))
    records = records_of(log, is_new, live.columns)
    live.fold(records)
    has_keys = old.has(f"{overlap.TABLE}.npy")
    _save(live, records, old.table(overlap.TABLE) if has_keys else np.zeros(0, np.int64), draft)


def records_of(log: EventLog, chosen: Bools, columns: tuple[str, ...]) -> Records:
    assert log.times is not None
    if np.count_nonzero(chosen) > MOST_EVENTS:
        chosen = chosen & (log.times >= np.partition(log.times[chosen], -MOST_EVENTS)[-MOST_EVENTS])
    return Records.of_log(log, chosen, columns)


def _save(live: LiveCounts, records: Records, older_keys: Ints, draft: Draft) -> None:
    draft.file(FILE).write_bytes(live.to_file())
    newest = records[-overlap.MOST_EVENTS :]
    items = live.catalog.lookup(list(newest.ids))[newest.items[:, 0]]
    keys = np.sort(np.append(older_keys, overlap.keys(newest.times, items)))
    draft.save(overlap.TABLE, keys[-overlap.MOST_EVENTS :])
