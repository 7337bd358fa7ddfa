"""What makes an item table quick to search: an int8 copy, or for a large one an inverted file."""

import math
from typing import TYPE_CHECKING

import numpy as np
from onnx.numpy_helper import from_array
from onnx.parser import parse_model

from segue.arrays import Floats, rows_of
from segue.bundle.opening import Version
from segue.bundle.publishing import Draft
from segue.search.exact_index import ExactIndex, Index
from segue.search.faiss_process import make_cells
from segue.search.int8_index import MIDDLE, int8_graph
from segue.search.ivf_index import IvfIndex
from segue.search.query import EVERYTHING, Ranked
from segue.search.selection import Restrictions

if TYPE_CHECKING:
    from segue.search.faiss_cells import Cells

FEWEST_IN_BYTES = 4_000
"""A smaller table is read faster than a second pass over its best items would take."""
# Each vector has a scale of its own, so that its batch-mates can't change its answer.
ROUGH_SCORES = f"""
<ir_version: 8, opset_import: ["" : 17]>
rough_scores (float[batch, dim] vectors) => (float[batch, catalog] scores)
<
    float one = {{1}}, float least = {{1e-20}},
    float steps = {{{MIDDLE - 1}}}, uint8 middle = {{{MIDDLE}}}
>
{{
    scaled = Mul (vectors, scales)
    sizes = Abs (scaled)
    largest = ReduceMax <axes = [1]> (sizes)
    nonzero = Max (largest, least)
    factor = Div (steps, nonzero)
    spread = Mul (scaled, factor)
    rounded = QuantizeLinear (spread, one, middle)
    products = MatMulInteger (rounded, codes, middle)
    scores = Cast <to = 1> (products)
}}
"""

TRIAL_VECTORS = 1_000
RECALL = 0.99
ROWS_PER_CELL_FITTED = 32
CHUNK = 65_536


def write_int8(draft: Draft, name: str, table: Floats) -> None:
    """The bytes are part of the graph, so that ONNX Runtime lays them out once, as it loads."""
    centred = table - table.mean(axis=0, dtype=np.float32)  # A common shift changes no order.
    scales = np.maximum(np.abs(centred).max(axis=0), 1e-9) / 127
    codes = (centred / scales).round().astype(np.int8).T
    model = parse_model(ROUGH_SCORES)
    model.graph.initializer.extend([from_array(scales, "scales"), from_array(codes, "codes")])
    draft.file(f"{int8_graph(name)}.onnx").write_bytes(model.SerializeToString())


def write_ivf(draft: Draft, name: str, table: Floats, trials: Floats) -> dict[str, float]:
    """`trials` are like the vectors that will be searched for. Returns facts for the manifest."""
    stored, facts = build_ivf(table, trials)
    draft.file(f"{name}.faiss").write_bytes(stored)
    return facts


def refresh(old: Version, draft: Draft, name: str, table: Floats) -> None:
    """Sort the new table into the old version's cells or, if it has none, round it to bytes."""
    if (file := f"{name}.faiss") in old.manifest.files:
        cells = make_cells("from_bytes", old.file(file).read_bytes())
        _fill(cells, table)
        draft.file(file).write_bytes(cells.to_bytes(cells.sizes()[1]))
    elif len(table) >= FEWEST_IN_BYTES or old.has(f"{int8_graph(name)}.onnx"):
        write_int8(draft, name, table)


def build_ivf(table: Floats, trials: Floats) -> tuple[bytes, dict[str, float]]:
    """Half of the trials choose how many cells a search reads, and the others give its recall."""
    count = 2 * math.isqrt(len(table))
    fitted = np.random.default_rng(0).permutation(len(table))[: ROWS_PER_CELL_FITTED * count]
    cells = make_cells("fit", rows_of(table, np.sort(fitted)), count)
    _fill(cells, table)

    exact = _top_ten(ExactIndex(table.astype(np.float32, copy=False)), trials)
    index = IvfIndex(table, cells)
    index.probes = 8
    while index.probes < count and _recall(index, trials[::2], exact[::2]) < RECALL:
        index.probes = min(index.probes * 3 // 2, count)
    recall = _recall(index, trials[1::2], exact[1::2])
    facts = {"cells": count, "probes": index.probes, "recall@10": recall}
    return cells.to_bytes(index.probes), facts


def _fill(cells: "Cells", table: Floats) -> None:
    cells.clear()
    for start in range(0, len(table), CHUNK):
        cells.add(table[start : start + CHUNK].astype(np.float32))


def _top_ten(index: Index, vectors: Floats) -> list[Ranked]:
    allowed = Restrictions.of([EVERYTHING] * len(vectors))
    return index.top(np.ascontiguousarray(vectors), np.full(len(vectors), 10), allowed).ranked()


def _recall(index: IvfIndex, trials: Floats, exact: list[Ranked]) -> float:
    """By score, so that either of two items with one vector counts."""
    pairs = zip(_top_ten(index, trials), exact, strict=True)
    return float(np.mean([ours.scores >= best.scores[-1] - 1e-5 for ours, best in pairs]))
