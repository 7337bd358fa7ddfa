"""Search in a large catalog: FAISS makes a short list, and the table itself scores it."""

import math
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from segue.arrays import Floats, Ints
from segue.search.faiss_process import make_cells, needs_child
from segue.search.lists import NO_SCORES, Lists, flatten
from segue.search.query import NO_ITEMS, Allowed
from segue.search.selection import Restrictions, best_of_lists

if TYPE_CHECKING:
    from segue.search.faiss_cells import Cells

SPARE = 16
"""The short list has twice k and this many more, as the index rounds vectors to bytes."""
NARROW = 4_000
"""Scoring this many items exactly costs no more than asking the index for them."""
FEW_EXCLUDED = 200
USUAL_K = 50
"""A longer list is spread over more cells."""


class IvfIndex:
    """Over an inverted file. `probes` is how many of its cells an unfiltered search reads."""

    def __init__(self, table: Floats, cells: "Cells") -> None:
        self._table, self._cells = table, cells
        self._cell_count, self.probes = cells.sizes()

    @classmethod
    def open(cls, table: Floats, path: Path, mapped: bool = True) -> Self:
        if mapped and not needs_child():
            return cls(table, make_cells("map", path))
        return cls(table, make_cells("from_bytes", path.read_bytes()))

    def copy_to_gpu(self, number: int) -> bool:
        """Search there from now on, where FAISS can. False if it is built for the CPU alone."""
        return self._cells.copy_to_gpu(number)

    def top(self, vectors: Floats, counts: Ints, allowed: Restrictions) -> Lists:
        each = [allowed.of_query(row) for row in range(len(counts))]
        found = self._unfiltered(vectors, counts.tolist(), each)
        for row, k in enumerate(counts.tolist()):
            if len(found[row]) < k:
                found[row] = self._filtered(vectors[row], k, each[row])
        short_lists = Lists(*flatten(found), NO_SCORES)
        return best_of_lists(short_lists.scored_by(self._table, vectors), counts)

    def _unfiltered(self, vectors: Floats, counts: list[int], each: list[Allowed]) -> list[Ints]:
        """The short lists of queries that exclude little, in one search for each k."""
        found = [NO_ITEMS] * len(each)
        rows_by_k = defaultdict(list)
        for row, allowed in enumerate(each):
            if allowed.mask is None and len(allowed.excluded) <= FEW_EXCLUDED:
                rows_by_k[counts[row]].append(row)
        for k, rows in rows_by_k.items():
            wanted = [2 * k + SPARE + len(each[row].excluded) for row in rows]
            lists = self._cells.search(vectors[rows], max(wanted), self._probes_for(k), None)
            for row, items, count in zip(rows, lists, wanted, strict=True):
                found[row] = items[:count][each[row].keeps(items[:count])]
        return found

    def _filtered(self, vector: Floats, k: int, allowed: Allowed) -> Ints:
        mask = allowed.as_mask(len(self._table))
        if (count := int(np.count_nonzero(mask))) <= NARROW:
            return mask.nonzero()[0]
        bits, wanted = np.packbits(mask, bitorder="little"), 2 * k + SPARE
        probes = self._probes_for(k, len(mask) / count)
        [items] = self._cells.search(vector[None], wanted, probes, bits)
        if len(items) < k:  # The allowed items may all lie far from the vector.
            [items] = self._cells.search(vector[None], wanted, self._cell_count, bits)
        return items

    def _probes_for(self, k: int, rarity: float = 1) -> int:
        return math.ceil(self.probes * max(1, k / USUAL_K) * rarity)
