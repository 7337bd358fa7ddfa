"""Small, quick training runs for tests."""

import numpy as np
import polars as pl

from segue.readers.events import read_log
from segue.readers.items import read_items
from segue_training import pipeline
from segue_training.config.presets import load_settings

TINY = {
    "holdout": "sample",
    "mixed_precision": False,
    "validation_cases": 200,
    "isdsrec": {
        "dim": 32,
        "heads": 2,
        "layers": 1,
        "feed_forward": 64,
        "max_length": 12,
        "epochs": 6,
        "id_dropout": 1,
        "input_dropout": 0.1,
        "batch_size": 64,
        "learning_rate": 0.01,
        "inference_steps": [20, 40],
    },
    "blend": {"partner_gain": None, "cases": 600},
    "epic": {
        "validation_cases": 50,
        "backbone": {
            "dim": 32,
            "heads": 2,
            "layers": 1,
            "feed_forward": 32,
            "epochs": 3,
            "learning_rate": 0.01,
        },
        "adapter": {
            "dim": 16,
            "transition_dim": 8,
            "recent": 4,
            "epochs": 2,
            "learning_rate": 0.01,
        },
        "decoder": {"beam": 6},
    },
}


class Notes:
    """A reporter that keeps what it is told."""

    def __init__(self):
        self.notes, self.warnings = [], []

    def progress(self, stage, fraction):
        pass

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)


def tiny_settings(**changes):
    merged = {"encoder": "none"} | TINY
    for key, value in changes.items():
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return load_settings(**merged)


def train_tiny(log, out, items=None, reporter=None, options=None, **changes):
    return pipeline.train(
        read_log(log),
        items and read_items(items),
        out,
        tiny_settings(**changes),
        reporter or Notes(),
        options or pipeline.Options(),
    )


def write_log(path, rows, columns=("user_id", "item_id", "timestamp")):
    pl.DataFrame(rows, list(columns), orient="row").write_csv(path)
    return path


def ring_log(path, users=150, items=30, length=6, stride=1, start=0, name="u"):
    """Each user walks a ring of items from a random place, so no item is more popular."""
    rng = np.random.default_rng(start)
    rows = [
        (
            f"{name}{user}",
            f"i{(first + stride * n) % items}",
            1_700_000_000 + start + user + 3_600 * n,
        )
        for user, first in enumerate(rng.integers(items, size=users))
        for n in range(length)
    ]
    return write_log(path, rows)
