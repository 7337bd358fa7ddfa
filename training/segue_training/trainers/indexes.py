"""What makes an item table quick to search: a basis, or for a large one an inverted file."""

import math
from typing import TYPE_CHECKING

import numpy as np

from segue.arrays import Floats, rows_of
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.search.byte_index import FEWEST_NARROWED, basis_file, fit_basis
from segue.search.exact_index import ExactIndex, recall_at_ten, top_ten
from segue.search.faiss_process import make_cells
from segue.search.ivf_index import IvfIndex

if TYPE_CHECKING:
    from segue.search.faiss_cells import Cells

TRIAL_VECTORS, FEWEST_TRIALS = 1_000, 100
RECALL = 0.99
ROWS_PER_CELL_FITTED = 32
CHUNK = 65_536


def write_basis(draft: Draft, name: str, table: Floats, trials: Floats) -> dict[str, float]:
    """`trials` are like the vectors that will be searched for. Returns facts for the manifest."""
    if len(table) < FEWEST_NARROWED or len(trials) < FEWEST_TRIALS:
        return {}
    basis, recall = fit_basis(table, trials)
    draft.file(basis_file(name)).write_bytes(basis.to_bytes())
    return {"width": basis.width, "recall@10": recall}


def write_ivf(draft: Draft, name: str, table: Floats, trials: Floats) -> dict[str, float]:
    """The same, for a large table."""
    stored, facts = build_ivf(table, trials)
    draft.file(f"{name}.faiss").write_bytes(stored)
    return facts


def refresh(old: Version, draft: Draft, name: str, table: Floats) -> None:
    """Sort the new table into the old version's cells. A basis suits the new table as it is."""
    if old.has(file := f"{name}.faiss"):
        cells = make_cells("from_bytes", old.file(file).read_bytes())
        _fill(cells, table)
        draft.file(file).write_bytes(cells.to_bytes(cells.sizes()[1]))


def build_ivf(table: Floats, trials: Floats) -> tuple[bytes, dict[str, float]]:
    """Half of the trials choose how many cells a search reads, and the others give its recall."""
    count = 2 * math.isqrt(len(table))
    fitted = np.random.default_rng(0).permutation(len(table))[: ROWS_PER_CELL_FITTED * count]
    cells = make_cells("fit", rows_of(table, np.sort(fitted)), count)
    _fill(cells, table)

    exact = ExactIndex(table.astype(np.float32, copy=False))
    choosing, testing = (top_ten(exact, own) for own in (trials[::2], trials[1::2]))
    index = IvfIndex(table, cells)
    index.probes = 8
    while index.probes < count and recall_at_ten(index, trials[::2], choosing) < RECALL:
        index.probes = min(index.probes * 3 // 2, count)
    recall = recall_at_ten(index, trials[1::2], testing)
    facts = {"cells": count, "probes": index.probes, "recall@10": recall}
    return cells.to_bytes(index.probes), facts


def _fill(cells: "Cells", table: Floats) -> None:
    cells.clear()
    for start in range(0, len(table), CHUNK):
        cells.add(table[start : start + CHUNK].astype(np.float32))
