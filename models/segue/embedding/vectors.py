"""ISDSRec's item vectors, from the network's stored weights, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import safe_open

from segue.arrays import Floats, Ints
from segue.bundle.opening import Version

WEIGHTS = "isdsrec/weights.safetensors"
TEXT, IDS, LOG_WEIGHTS = (f"isdsrec/imputer_{name}" for name in ("text", "ids", "log_weights"))
NEIGHBOURS = 10
TEMPERATURE = 0.1
"""A neighbour that is this much nearer, by the cosine of its text, counts e times as much."""
CHUNK = 256
LAYER_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class IdImputer:
    """Gives an item with no events a weighted mean of the ID embeddings of those with like text.

    The paper gives all such items one shared ID, which says little more than "rarely taken".
    """

    text: Floats
    """[donors, width]."""
    ids: Floats
    """[donors, dim]."""
    log_weights: Floats
    """[donors]."""

    @classmethod
    def load(cls, version: Version) -> Self | None:
        if not version.has(f"{IDS}.npy"):
            return None
        return cls(*map(version.table, (TEXT, IDS, LOG_WEIGHTS)))

    def __call__(self, text: Floats) -> Floats:
        """[items, dim]."""
        ids = np.empty((len(text), self.ids.shape[1]), np.float32)
        count = min(NEIGHBOURS, len(self.ids))
        for start in range(0, len(text), CHUNK):
            cosines = text[start : start + CHUNK] @ self.text.T
            nearest = cosines.argpartition(-count, axis=1)[:, -count:]
            logits = np.take_along_axis(cosines, nearest, 1) / TEMPERATURE
            weights = np.exp(logits + self.log_weights[nearest])
            weights /= weights.sum(axis=1, keepdims=True)
            ids[start : start + CHUNK] = np.einsum("in,ind->id", weights, self.ids[nearest])
        return ids


def item_vectors(weights: Path, imputer: IdImputer | None, items: Ints, text: Floats) -> Floats:
    """The network's `ItemEncoder`, with imputed IDs for the items that had no training event.

    Of the ID table, it reads only these items' rows.
    """
    with safe_open(weights, "numpy") as file:
        table = file.get_slice("items.ids.weight")
        unknown = table.get_shape()[0] - 1
        ids = np.tile(table[unknown], (len(items), 1))
        for row in np.flatnonzero(items < unknown):
            ids[row] = table[int(items[row])]
        if not text.shape[1]:
            return ids
        if imputer is not None:
            imputed = (items >= unknown) & text.any(axis=1)
            ids[imputed] = imputer(text[imputed])
        return _fuse(lambda name: file.get_tensor(f"items.{name}"), ids, text)


def _fuse(weight: Callable[[str], Floats], ids: Floats, text: Floats) -> Floats:
    """The gated fusion of an item's meaning and its ID (Eq. 4–6)."""
    projected = text @ weight("project.weight").T + weight("project.bias")
    centred = projected - projected.mean(axis=1, keepdims=True)
    meaning = centred / np.sqrt(centred.var(axis=1, keepdims=True) + LAYER_NORM_EPSILON)
    meaning = meaning * weight("norm.weight") + weight("norm.bias")
    gate = np.hstack([ids, meaning]) @ weight("gate.weight").T + weight("gate.bias")
    sigmoid = (1 + np.tanh(gate / 2)) / 2
    return meaning + sigmoid * (ids - meaning)
