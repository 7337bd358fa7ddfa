"""Counting which items follow which."""

from itertools import pairwise

import numpy as np
import polars as pl

from segue.arrays import Ints
from segue.bundle import Version
from segue.followers import WINDOW, Neighbours
from segue.manifest import ModelEntry
from segue.publishing import Draft
from segue_training.dataset import Dataset
from segue_training.run import Run
from segue_training.settings import Settings

MOST_NEIGHBOURS = 200
PAIRS_AT_ONCE = 8_000_000


def train(data: Dataset, settings: Settings, run: Run, so_far: Version, draft: Draft) -> ModelEntry:
    items, size = data.events().items, len(data.catalog)
    # A large log is counted for one range of items at a time.
    parts = 1 + 2 * WINDOW * len(items) // PAIRS_AT_ONCE
    bounds = [0, *np.quantile(items, np.arange(1, parts) / parts, method="lower"), size]
    pairs = pl.concat(_count(data, items, *span) for span in pairwise(bounds))
    neighbours = Neighbours(
        offsets=pairs["item"].to_numpy().searchsorted(np.arange(size + 1)),
        items=pairs["neighbour"].to_numpy().astype(np.int32),
        counts=pairs.select("after", "before").to_numpy().astype(np.float32),
    )
    for name, table in neighbours._asdict().items():
        draft.save(f"followers/{name}", table)
    return ModelEntry(config={}, default_mode=None, facts={"pairs": len(pairs)})


def refresh(old: Version, so_far: Version, draft: Draft) -> None:
    offsets = old.table("followers/offsets")
    added = so_far.manifest.data.items + 1 - len(offsets)
    draft.save("followers/offsets", np.pad(offsets, (0, added), "edge"))


def _count(data: Dataset, items: Ints, low: int, high: int) -> pl.DataFrame:
    """The most counted neighbours of the items `low:high`, in the order of the items."""
    own = ((items >= low) & (items < high)).nonzero()[0]
    frames = []
    for distance in (*range(1, WINDOW + 1), *range(-WINDOW, 0)):
        here = own[(own + distance >= 0) & (own + distance < len(items))]
        here = here[data.event_users[here] == data.event_users[here + distance]]
        weights = data.event_weights[here] / abs(distance)
        sides = {"after": weights * (distance > 0), "before": weights * (distance < 0)}
        frames.append(
            pl.DataFrame({"item": items[here], "neighbour": items[here + distance]} | sides)
        )
    # Rounded, as a sum's last bits depend on how threads split it.
    pairs = pl.concat(frames).group_by("item", "neighbour").agg(pl.all().sum().round(4))
    strength = pl.col("after") + pl.col("before") / 2
    pairs = pairs.sort("item", -strength, "neighbour")
    return pairs.filter(pl.int_range(pl.len()).over("item") < MOST_NEIGHBOURS)
