"""Which items' text is no longer their version's, and giving those items their vectors."""

import threading
from itertools import chain
from typing import Protocol

import numpy as np
import polars as pl

from segue.arrays import Ints
from segue.bundle.opening import Version
from segue.embedding.items import Embedded, ItemEmbedder
from segue.embedding.text import item_texts
from segue.live.catalog import LiveCatalog
from segue.live.edits import ID, ItemEdits

CHUNK_ITEMS = 8
"""Few, as the service makes way for requests only between chunks."""


class Tables(Protocol):
    def put(self, items: Ints, rows: Embedded) -> None: ...

    def remove(self, items: Ints) -> None: ...


class EditedTexts:
    """One thread may edit the catalog while another embeds. With no encoder, nothing waits."""

    def __init__(self, version: Version, catalog: LiveCatalog, tables: Tables) -> None:
        self._version, self._catalog, self._tables = version, catalog, tables
        columns = version.manifest.text_columns if version.manifest.encoder_files else ()
        self._columns = [name for name in columns if name in catalog.frame.columns]
        self._hashes: dict[int, int] = {}
        """Of each text that differs from the version's, by item."""
        self._waiting: dict[int, None] = {}
        """The items that lack the vector of such a text, the newest edit last."""
        self._embedder: ItemEmbedder | None = None
        self._changing = threading.Lock()
        if self._columns:
            catalog.after_edit = self._note

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def embed_some(self) -> None:
        """The newest edits go first, so that a launch doesn't wait behind a bulk upload."""
        self._embedder = self._embedder or ItemEmbedder(self._version)
        with self._changing:
            count = min(CHUNK_ITEMS, self.waiting)
            items = np.array([self._waiting.popitem()[0] for _ in range(count)], np.int64)
        rows = self._embedder.embed(self._frame(items), items)
        with self._changing:
            kept = np.array([item in self._hashes for item in items.tolist()], np.bool_)
            if kept.any():  # The others' edits were dropped meanwhile.
                self._tables.put(items[kept], rows.take(kept))

    def embed_all(self) -> None:
        while self._waiting:
            self.embed_some()

    def _note(self, edits: ItemEdits, are_all: bool) -> None:
        ids = dict.fromkeys(chain(*(edits.cells.get(name, ()) for name in self._columns)))
        listed = self._catalog.listed([*ids, *edits.cells.get(ID, ())]).tolist()
        items = [*{*listed, *(self._hashes if are_all else ())} - {-1}]
        if not items:
            return
        items.sort()  # The version's own come first.
        own = self._catalog.frame[[item for item in items if item < len(self._catalog)]]
        before = item_texts(own, self._columns) + [""] * (len(items) - len(own))
        after = item_texts(self._frame(np.array(items)), self._columns)
        with self._changing:
            undone = []
            for item, old, text in zip(items, before, after, strict=True):
                if text != old and self._hashes.get(item) != hash(text):
                    self._hashes[item] = hash(text)
                    self._waiting[item] = self._waiting.pop(item, None)
                elif text == old and self._hashes.pop(item, None) is not None:
                    self._waiting.pop(item, None)
                    undone.append(item)
            if undone:
                self._tables.remove(np.array(undone))

    def _frame(self, items: Ints) -> pl.DataFrame:
        return pl.DataFrame([self._catalog.values(name, items) for name in self._columns])
