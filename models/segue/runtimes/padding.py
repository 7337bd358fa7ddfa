"""The few shapes that a graph's inputs are padded to. A CUDA graph replays one shape only."""

import itertools
import math
from collections.abc import Sequence

from segue.arrays import Array
from segue.runtimes.modules import TorchGraph

Sizes = tuple[int, ...]
"""The size of each of a graph's named axes."""


class Padding:
    def __init__(self, graph: TorchGraph) -> None:
        self._graph = graph
        self._sources = {
            axis: (position, dimension)
            for position, name in enumerate(graph.example)
            for dimension, axis in enumerate(graph.axes[name])
            if axis
        }
        self._ladders = [sorted(set(graph.padded_sizes[axis])) for axis in self._sources]

    def sizes(self, arrays: Sequence[Array]) -> Sizes:
        return tuple(arrays[at].shape[dimension] for at, dimension in self._sources.values())

    def round_up(self, sizes: Sizes) -> Sizes:
        """A size that is past its axis's largest stays as it is."""
        return tuple(
            next((rung for rung in ladder if rung >= size), size)
            for size, ladder in zip(sizes, self._ladders, strict=True)
        )

    def every(self) -> list[Sizes]:
        """Smallest first."""
        return sorted(itertools.product(*self._ladders), key=math.prod)

    def input_shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        named = dict(zip(self._sources, sizes, strict=True))
        return [
            tuple(
                named[axis] if axis else fixed
                for fixed, axis in itertools.zip_longest(example.shape, self._graph.axes[name])
            )
            for name, example in self._graph.example.items()
        ]

    def output_slices(self, sizes: Sizes) -> list[tuple[slice, ...]]:
        """The part of each output that is not padding."""
        named: dict[str | None, int] = dict(zip(self._sources, sizes, strict=True))
        return [
            tuple(slice(named.get(axis)) for axis in axes) for axes in self._graph.outputs.values()
        ]
