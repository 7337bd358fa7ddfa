"""An inverted file of FAISS. This is the only module that imports it: see `faiss_process.py`."""

import threading
from pathlib import Path
from typing import Self

import faiss
import numpy as np

from segue.arrays import Array, Floats, Ints

MOST_ON_GPU = 2_048
"""FAISS's limit there on results and on cells read. Some builds also ignore a selector there."""


class Cells:
    """Item vectors, rounded to bytes and listed under their nearest centroid."""

    def __init__(self, index: faiss.IndexIVF) -> None:
        self._index = index
        self._on_gpu: faiss.Index | None = None
        self._gpu_turn = threading.Lock()  # A GPU index is not safe to share between threads.

    @classmethod
    def fit(cls, sample: Floats, count: int) -> Self:
        """`count` empty cells around these vectors."""
        index = faiss.index_factory(sample.shape[1], f"IVF{count},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.cp.niter, index.cp.min_points_per_centroid = 8, 1
        index.train(sample)
        return cls(index)

    @classmethod
    def map(cls, path: Path) -> Self:
        """Memory-mapped like the tables, so that workers share it."""
        return cls(faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(faiss.deserialize_index(np.frombuffer(stored, np.uint8)))

    def to_bytes(self, probes: int) -> bytes:
        self._index.nprobe = probes
        return faiss.serialize_index(self._index).tobytes()

    def sizes(self) -> tuple[int, int]:
        """How many cells there are, and how many an unfiltered search reads."""
        return self._index.nlist, self._index.nprobe

    def clear(self) -> None:
        self._index.reset()

    def add(self, vectors: Floats) -> None:
        self._index.add(vectors)

    def copy_to_gpu(self, number: int) -> bool:
        if faiss.get_num_gpus() <= number:
            return False
        self._resources = faiss.StandardGpuResources()
        self._on_gpu = faiss.index_cpu_to_gpu(self._resources, number, self._index)
        return True

    def search(
        self, vectors: Floats, count: int, probes: int, allowed_bits: Array | None
    ) -> list[Ints]:
        """For each vector, the best items of its nearest cells, best first. At most `count`."""
        selector = None if allowed_bits is None else faiss.IDSelectorBitmap(allowed_bits)
        parameters = faiss.SearchParametersIVF(nprobe=probes, sel=selector)
        if self._on_gpu is None or selector is not None or max(count, probes) > MOST_ON_GPU:
            _, found = self._index.search(vectors, count, params=parameters)
        else:
            with self._gpu_turn:
                _, found = self._on_gpu.search(vectors, count, params=parameters)
        # FAISS fills up with -1, which NumPy would read as the last item.
        return [items[items >= 0] for items in found]
