"""An item's rows of a version's tables, as `segue refresh` would write them."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from segue.arrays import Bools, Floats, Ints
from segue.bundle.opening import SEMANTIC, Version
from segue.embedding.semantic_ids import SemanticIds
from segue.embedding.text import GRAPH, TOKENIZER, OnnxEncoder, Reduction, item_texts, unit
from segue.embedding.vectors import WEIGHTS, IdImputer, item_vectors


class Embedded(NamedTuple):
    text: Floats
    """Rows of `SEMANTIC`. An item with no text has zeros."""
    vectors: Floats
    """Rows of ISDSRec's table."""
    directions: Floats
    """Rows of the table that `/similar` searches."""
    sids: Ints | None
    """None if the version has no EPIC."""

    def take(self, rows: Bools) -> "Embedded":
        sids = None if self.sids is None else self.sids[rows]
        return Embedded(self.text[rows], self.vectors[rows], self.directions[rows], sids)


class ItemEmbedder:
    """It remembers the semantic IDs that it has given, so call it from one thread at a time."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._encoder = OnnxEncoder(version.encoder_file(GRAPH), version.encoder_file(TOKENIZER))
        self._reduction = Reduction.load(version)
        self._width = version.table(SEMANTIC).shape[1]
        self._weights, self._imputer = version.file(WEIGHTS), IdImputer.load(version)
        self._sids = SemanticIds(version) if "epic" in version.manifest.models else None

    @classmethod
    def load(cls, version: Version) -> Self | None:
        """None if the bundle carries no encoder for this version."""
        return cls(version) if version.manifest.encoder_files else None

    def embed(self, frame: pl.DataFrame, items: Ints) -> Embedded:
        """`frame` has each item's text columns, and `items` their indices.

        An index past the version's catalog is a new item. The others keep their ID embeddings.
        """
        text = np.zeros((len(items), self._width), np.float32)
        for row, words in enumerate(item_texts(frame, self._version.manifest.text_columns)):
            if words:
                vector = self._encoder(words)
                text[row] = self._reduction(vector[None])[0] if self._reduction else vector
        vectors = item_vectors(self._weights, self._imputer, items, text)
        sids = self._sids(items, text, vectors) if self._sids else None
        return Embedded(text, vectors, unit(vectors), sids)
