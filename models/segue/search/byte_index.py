"""Search that scores every item from bytes, and then the leaders exactly.

Reading the table is most of a search's time. In bytes it is a quarter of the size. It is also
turned so that the directions that matter to scores come first, and a search can leave out the rest.
"""

import io
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from segue.arrays import Floats, Ints
from segue.kernels.byte_search import DEVIATIONS, best_by_codes
from segue.kernels.lanes import LANES
from segue.kernels.panels import rounded
from segue.search.exact_index import ExactIndex, recall_at_ten, top_ten
from segue.search.lists import NO_SCORES, Lists
from segue.search.selection import Restrictions

RECALL = 0.998
FEWEST_NARROWED = 2_000
"""A smaller table stays in the CPU's cache, so all its directions are read."""
RESCORING_BYTES = 8
"""For each number of a row. It has four, and a row from anywhere costs twice what the next does."""
MOST_FITTED, CHUNK = 20_000, 16_384


def basis_file(table: str) -> str:
    return f"{table}.basis.npz"


class Basis(NamedTuple):
    """Coordinates in which a table's items are uncorrelated, and have a variance of 1 at most."""

    mean: Floats
    to_codes: Floats
    """[dim, dim]: `(item − mean) @ to_codes` are an item's coordinates."""
    to_weights: Floats
    """[dim, dim]: `to_weights @ vector` is what each coordinate adds to the item's score."""
    width: int
    """How many coordinates a narrow pass reads."""

    @classmethod
    def of(cls, table: Floats, vectors: Floats | None = None) -> Self:
        """At full width. With `vectors`, the coordinates that weigh most for them come first."""
        sample = table[:: len(table) // MOST_FITTED + 1].astype(np.float64)
        sample -= (mean := sample.mean(axis=0))
        variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
        # An item that is added later may have directions that these lack.
        spreads = np.sqrt(np.maximum(variances, 1e-4 * variances.mean() + 1e-20))
        to_codes, to_weights = axes / spreads, (axes * spreads).T
        if vectors is not None:
            weights = vectors @ to_weights.T
            turn = np.linalg.eigh(weights.T @ weights)[1][:, ::-1]
            to_codes, to_weights = to_codes @ turn, turn.T @ to_weights
        mean, to_codes, to_weights = (
            np.ascontiguousarray(own, np.float32) for own in (mean, to_codes, to_weights)
        )
        return cls(mean, to_codes, to_weights, len(mean))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as saved:
            return cls(saved["mean"], saved["to_codes"], saved["to_weights"], int(saved["width"]))

    def to_bytes(self) -> bytes:
        np.savez(buffer := io.BytesIO(), **self._asdict())
        return buffer.getvalue()


class ByteIndex:
    def __init__(self, table: Floats, basis: Basis, filled: int | None = None) -> None:
        """Only the first `filled` rows are searched, and those that `encode` is given later."""
        self._table, self.basis = np.ascontiguousarray(table, np.float32), basis
        panels = -(-len(table) // LANES)
        self._panels = np.zeros((panels, table.shape[1], LANES), np.int8)
        self._codes = self._panels.reshape(-1, LANES)
        self._scales = np.zeros((1, panels * LANES), np.float32)
        self._rounding = 0.0
        self._filled = self._table[:0]
        size = len(table) if filled is None else filled
        for start in range(0, size, CHUNK):
            self.encode(np.arange(start, min(start + CHUNK, size)))

    def encode(self, rows: Ints) -> None:
        """Take in these rows of the table, which are new or have changed."""
        coordinates = (self._table[rows] - self.basis.mean) @ self.basis.to_codes
        codes, scales = rounded(coordinates, np.int8)
        self._panels[rows // LANES, :, rows % LANES], self._scales[0, rows] = codes, scales
        self._rounding = max(self._rounding, float(np.quantile(scales, 0.99)) ** 2 / 12)
        self._filled = self._table[: max(len(self._filled), rows.max() + 1)]

    def top(
        self,
        vectors: Floats,
        counts: Ints,
        allowed: Restrictions,
        size: int = 0,
        boosts: Floats = NO_SCORES,
        floors: Floats = NO_SCORES,
    ) -> Lists:
        """`size`, if given, is how many of the first rows to search. `boosts` add to the scores.

        With `floors`, an item may be left out if it scores under its query's.
        """
        mean, _, to_weights, width = self.basis
        table = self._table[:size] if size else self._filled
        floors = floors - (vectors * mean).sum(axis=1) if len(floors) else floors
        passes = self._codes, self._scales, to_weights, width, self._rounding
        return Lists(*best_by_codes(table, *passes, boosts, floors, vectors, counts, *allowed))


def fit_basis(table: Floats, trials: Floats) -> tuple[Basis, float]:
    """The basis that searches fastest for vectors like `trials`, and its recall@10.

    Half of the trials turn it, and the others choose its width.
    """
    index, trials = ByteIndex(table, Basis.of(table, trials[::2])), trials[1::2]
    basis, (size, dim) = index.basis, table.shape
    coordinates = (table - basis.mean) @ basis.to_codes
    weights = trials[:64] @ basis.to_weights.T

    def bytes_read(width: int) -> float:
        rough = weights[:, :width] @ coordinates[:, :width].T
        margins = DEVIATIONS * np.linalg.norm(weights[:, width:], axis=1)
        floors = np.partition(rough, -10)[:, -10] - margins
        rescored = np.count_nonzero(rough >= floors[:, None]) / len(rough)
        return size * width + rescored * dim * RESCORING_BYTES

    exact = top_ten(ExactIndex(table), trials)
    for width in sorted({*range(16, dim, 16), dim}, key=bytes_read):
        index.basis = basis._replace(width=width)
        if (recall := recall_at_ten(index, trials, exact)) >= RECALL or width == dim:
            break
    return index.basis, recall
