import shutil
from types import SimpleNamespace

import polars as pl
import pytest

from segue.bundle.opening import Bundle
from segue.readers.events import read_log
from segue_training.data.demo_shop import write_shop
from segue_training.release import gate
from segue_training.release.refresh import refresh
from tiny import Notes, train_tiny

DAY = 86_400
QUICK = {
    "holdout": "visits",
    "models": ["isdsrec"],
    "isdsrec": {"epochs": 2},
    "blend": {"cases": 80},
    "validation_cases": 40,
}


@pytest.fixture
def upkept(without_onnx, monkeypatch, tmp_path_factory, tmp_path):
    """A test's own copy of a shop that was trained on all but its last two days."""
    monkeypatch.setattr(gate, "MOST_CASES", 200)
    monkeypatch.setattr(gate, "MOST_REPLAYED", 40)
    folder = tmp_path_factory.getbasetemp() / "upkept"
    if not (folder / "bundle" / "current").exists():
        events = pl.read_csv(write_shop(folder, users=400, orders=True).log)
        # Long enough ago that a silence of a year still ends in the past.
        events = events.with_columns(pl.col("timestamp") - 1_000 * DAY)
        events.write_csv(folder / "events.csv")
        known = events.filter(pl.col("timestamp") <= pl.col("timestamp").max() - 2 * DAY)
        known.write_csv(folder / "known.csv")
        train_tiny(folder / "known.csv", folder / "bundle", folder / "items.csv", **QUICK)
    path = shutil.copytree(folder / "bundle", tmp_path / "bundle")

    def refreshed(*frames):
        return refresh(path, None, Notes(), log=read_log(pl.concat(frames)))[1].events

    def retrained(events, **changes):
        return train_tiny(events, path, folder / "items.csv", **QUICK | changes)

    known = pl.read_csv(folder / "known.csv")
    return SimpleNamespace(
        path=path,
        live=Bundle(path).open,
        known=known,
        end=known["timestamp"].max(),
        events=pl.read_csv(folder / "events.csv"),
        refresh=refreshed,
        retrain=retrained,
    )
