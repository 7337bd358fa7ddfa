"""Semantic IDs for items that come after training: each gets the nearest one that is free."""

import heapq
from collections.abc import Iterator

import numpy as np
from safetensors.numpy import load_file

from segue.arrays import Floats, Ints, is_in
from segue.bundle.opening import Version
from segue.embedding.text import unit
from segue.errors import InputError
from segue.kernels.definitions import POSITIONS
from segue.scorers.epic.scorer import SIDS
from segue.scorers.isdsrec import scorer as isdsrec

QUANTISER = "epic/quantiser.safetensors"
ALL_TAKEN = "Every semantic ID is taken. Train again with the new items."

Sid = tuple[int, ...]


class SemanticIds:
    """One version's, and those that have been given since."""

    def __init__(self, version: Version) -> None:
        self._weights = load_file(version.file(QUANTISER))
        self._reads_text = version.manifest.training["epic"]["sids"]["source"] == "text"
        self._mean, self._spread = vector_scale(version)
        self._own, self._shape = (
            version.table(SIDS),
            (self._weights["codebooks"].shape[1],) * POSITIONS,
        )
        self._own_numbers = np.sort(np.ravel_multi_index(tuple(self._own.T), self._shape))
        self._given: dict[int, Sid] = {}
        self._taken: set[Sid] = set()

    def __call__(self, items: Ints, text: Floats, vectors: Floats) -> Ints:
        """[items, 4]. One of the version's own items keeps its ID, whatever its text has become."""
        sources = text if self._reads_text else (vectors - self._mean) / self._spread
        sids = np.empty((len(items), POSITIONS), np.int16)
        for row, item in enumerate(items.tolist()):
            is_own = item < len(self._own)
            sids[row] = self._own[item] if is_own else self._give(item, sources[row])
        return sids

    def _give(self, item: int, source: Floats) -> Sid:
        self._taken.discard(self._given.pop(item, ()))
        for sid in nearest_first(self._distances(source)):
            if sid not in self._taken and not is_in(self._number(sid), self._own_numbers)[0]:
                self._given[item] = sid
                self._taken.add(sid)
                return sid
        raise InputError(ALL_TAKEN)

    def _number(self, sid: Sid) -> Ints:
        return np.ravel_multi_index(tuple(np.array(sid)[:, None]), self._shape)

    def _distances(self, source: Floats) -> Floats:
        """[4, codes], as training's `Quantiser` gives them. Only the VQ-VAE has layers."""
        weights = self._weights
        layers = sorted({name.rpartition(".")[0] for name in weights if "." in name})
        state = ((source if layers else unit(source[None])[0]) - weights["mean"]) @ weights[
            "matrix"
        ]
        for depth, layer in enumerate(layers):
            state = np.maximum(state, 0) if depth else state
            state = weights[f"{layer}.weight"] @ state + weights[f"{layer}.bias"]
        return np.square(weights["codebooks"] - state.reshape(POSITIONS, 1, -1)).sum(axis=-1)


def vector_scale(version: Version) -> tuple[Floats, float]:
    """The mean and the spread of ISDSRec's trained items, which EPIC reads vectors against."""
    trained = version.table(isdsrec.TABLE)[: version.manifest.data.trained_items]
    return trained.mean(axis=0), max(float(np.sqrt(trained.var(axis=0).mean())), 1e-6)


def nearest_first(distances: Floats) -> Iterator[Sid]:
    """Every tuple in order of its summed distance, from one item's [4, codes]."""
    codes = distances.argsort(axis=1, kind="stable").tolist()
    steps = np.diff(np.sort(distances, axis=1), axis=1).tolist()
    # Each tuple of ranks has one parent: it only ever advances at or after its last advance.
    heap = [(0.0, (0,) * POSITIONS, 0)]
    while heap:
        total, ranks, last = heapq.heappop(heap)
        yield tuple(codes[position][rank] for position, rank in enumerate(ranks))
        for position in range(last, POSITIONS):
            if (rank := ranks[position]) < len(steps[position]):
                advanced = (*ranks[:position], rank + 1, *ranks[position + 1 :])
                heapq.heappush(heap, (total + steps[position][rank], advanced, position))
