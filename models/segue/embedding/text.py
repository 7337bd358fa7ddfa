"""From an item's columns to its text, and from that to its text vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from segue.arrays import Floats
from segue.bundle.opening import Version

GRAPH, TOKENIZER = "encoder.onnx", "tokenizer.json"
PREFIX = "prefix"
"""The key, in the graph's metadata, of what the encoder expects before a text."""
MEAN, MATRIX = "semantic_mean", "semantic_matrix"


def item_texts(frame: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """Join each item's named fields, the title first so that truncation spares it."""
    fields = []
    for name in filter(frame.columns.__contains__, columns):
        value = pl.col(name)
        if frame.schema[name] == pl.List:
            value = value.cast(pl.List(pl.String)).list.join(", ")
        value = value.cast(pl.String)
        fields.append(pl.when(value != "").then(pl.lit(f"{name}: ") + value))
    if not fields:
        return [""] * len(frame)
    joined = pl.concat_str(fields, separator="; ", ignore_nulls=True)
    return frame.select(joined).to_series().to_list()


class OnnxEncoder:
    """An exported sentence encoder. It takes one text at a time, so nothing is padded."""

    def __init__(self, graph: Path, tokenizer: Path) -> None:
        # A service on the torch runtime may lack ONNX Runtime until it needs this.
        from onnxruntime import InferenceSession
        from tokenizers import Tokenizer

        from segue.runtimes.onnx import session_options

        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._session = InferenceSession(graph, session_options(1), ["CPUExecutionProvider"])
        self._prefix = self._session.get_modelmeta().custom_metadata_map[PREFIX]

    def __call__(self, text: str) -> Floats:
        """The text's unit vector."""
        # Unlike `encode`, this lets other threads run.
        [encoding] = self._tokenizer.encode_batch([self._prefix + text])
        return unit(self._session.run(None, {"tokens": np.array([encoding.ids], np.int64)})[0])[0]


@dataclass(frozen=True)
class Reduction:
    """Principal components. The bundle keeps them, so that new items get comparable vectors."""

    mean: Floats
    matrix: Floats

    @classmethod
    def load(cls, version: Version) -> Self | None:
        if f"{MEAN}.npy" not in version.manifest.files:
            return None
        return cls(version.table(MEAN), version.table(MATRIX))

    def __call__(self, vectors: Floats) -> Floats:
        """Unit vectors. An item with no text keeps its row of zeros."""
        reduced = vectors @ self.matrix
        reduced -= self.mean @ self.matrix
        reduced[~vectors.any(axis=1)] = 0
        return unit(reduced)


def unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
