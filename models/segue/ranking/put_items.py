"""Items that get their vectors while a bundle serves: new ones, and its own with a new text."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from safetensors.numpy import load_file

from segue.arrays import Floats, Ints
from segue.bundle.opening import SEMANTIC, Version
from segue.embedding.items import Embedded
from segue.embedding.semantic_ids import vector_scale
from segue.kernels.definitions import MASK
from segue.live.catalog import LiveCatalog
from segue.ranking.blend import Blend
from segue.ranking.live_models import known_items
from segue.scorers.epic import scorer as epic
from segue.scorers.epic.tuples import encode_tuples
from segue.scorers.isdsrec import scorer as isdsrec
from segue.search.item_table import ItemTable
from segue.search.query import Scorer

READERS = "isdsrec", "epic", "blend", "similar"
"""The models that know an item by its vectors."""


class PutItems:
    """Keeps every model's item tables in step. One thread may change them while others rank."""

    def __init__(
        self,
        version: Version,
        catalog: LiveCatalog,
        scorers: Mapping[str, Scorer],
        directions: ItemTable,
    ) -> None:
        self._version, self._catalog = version, catalog
        blend, searcher = scorers.get("blend"), scorers.get("epic:inline")
        text = blend.models.text if isinstance(blend, Blend) else None
        self.text = ItemTable(version.table(SEMANTIC)) if text is None else text
        self.vectors, self.directions = isdsrec.find(scorers).vectors, directions
        self.known = known_items(version, catalog)
        self._tables = [self.text, self.vectors, self.directions]
        self._decoder = searcher.decoder if isinstance(searcher, epic.EpicScorer) else None
        if self._decoder:
            self._tables += self._decoder.tables
            self._epic_weights = version.file(epic.WEIGHTS)
        for table in self._tables:
            table.size = catalog.size

    def put(self, items: Ints, rows: Embedded) -> None:
        """From now on these distinct items are searched, and are read in histories and carts."""
        if not len(items):
            return
        # A search can find an item at once, so the tables that are then read for it come first.
        self.text.put(items, rows.text)
        self.vectors.put(items, rows.vectors)
        self.directions.put(items, rows.directions)
        if self._decoder and rows.sids is not None:
            weights, mean, spread = self._for_epic
            standardised = (rows.vectors - mean) / spread
            vectors, tuples = self._decoder.tables
            if vectors is not self.vectors:
                vectors.put(items, standardised)
            tuples.put(items, encode_tuples(weights, rows.sids, standardised))
            self._decoder.set_sids(items, rows.sids)
        if self.known is not None:
            self.known[items[rows.text.any(axis=1)]] = True
        self._catalog.has_vector[items] = True

    def remove(self, items: Ints) -> None:
        """Undo `put`. One of the bundle's items gets its own rows back."""
        new = items[items >= len(self._catalog)]
        self._catalog.has_vector[new] = False
        if self._decoder and len(new):
            self._decoder.set_sids(new, np.full((len(new), 1), MASK))
        for table in self._tables:
            table.remove(items)

    @cached_property
    def _for_epic(self) -> tuple[dict[str, Floats], Floats, float]:
        return load_file(self._epic_weights), *vector_scale(self._version)
