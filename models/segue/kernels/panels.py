"""Products of a few rows with a matrix that is stored in panels.

A panel is `LANES` of the matrix's outputs, with a row for each input. Panels lie one under another,
so a product reads its matrix once, from start to end. The matrix is rounded to whole numbers, with
a scale for each output, as reading it takes longer than the arithmetic.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import Int64Matrix, Matrix, array, compilable, inlined, read_only
from segue.kernels.lanes import LANES, Lanes, filled, load, multiply_add, store


def rounded(weights: NDArray[Any], kind: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weights [outputs, inputs] as whole numbers of this kind, and each output's scale."""
    scales = np.maximum(np.abs(weights).max(axis=1), 1e-20) / np.iinfo(kind).max
    return (weights / scales[:, None]).round().astype(kind), scales.astype(np.float32)


@inlined
def one_row(x: Any, row: int, panels: Any, first: int, inputs: int) -> Lanes:
    """A row of `x` times the panel that starts at `first`. Four sums overlap in the CPU."""
    a = b = c = d = filled(0)
    for group in range(inputs // 4):
        at = 4 * group
        a = multiply_add(filled(x[row, at]), load(panels, first + at, 0), a)
        b = multiply_add(filled(x[row, at + 1]), load(panels, first + at + 1, 0), b)
        c = multiply_add(filled(x[row, at + 2]), load(panels, first + at + 2, 0), c)
        d = multiply_add(filled(x[row, at + 3]), load(panels, first + at + 3, 0), d)
    for at in range(inputs // 4 * 4, inputs):
        a = multiply_add(filled(x[row, at]), load(panels, first + at, 0), a)
    one = filled(1)
    return multiply_add(multiply_add(a, one, b), one, multiply_add(c, one, d))


@inlined
def four_rows(x: Any, row: int, panels: Any, first: int, inputs: int) -> tuple[Lanes, ...]:
    """The same for four rows at once. Past the end of `x`, its last row is repeated."""
    last = len(x) - 1
    second, third, fourth = min(row + 1, last), min(row + 2, last), min(row + 3, last)
    a = b = c = d = filled(0)
    for at in range(inputs):
        weights = load(panels, first + at, 0)
        a = multiply_add(filled(x[row, at]), weights, a)
        b = multiply_add(filled(x[second, at]), weights, b)
        c = multiply_add(filled(x[third, at]), weights, c)
        d = multiply_add(filled(x[fourth, at]), weights, d)
    return a, b, c, d


class Layers(NamedTuple):
    """A network's linear layers. In 16 bits, their products are right to about five digits."""

    panels: Annotated[NDArray[Any], array(types.int16, 2)]
    scales: Matrix
    """[panels, 2 × LANES]: each panel's scales, and then its biases."""
    layout: Int64Matrix
    """[layers, 4]: each one's first row of `panels` and of `scales`, its inputs and its panels."""


def pack_layers(layers: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> Layers:
    """From each layer's weights [outputs, inputs] and bias."""
    panels: list[NDArray[Any]] = []
    scales: list[NDArray[Any]] = []
    layout = []
    for weights, bias in layers:
        spare, inputs = -len(weights) % LANES, weights.shape[1]
        whole, scale = rounded(np.pad(weights, ((0, spare), (0, 0))), np.int16)
        layout.append([sum(map(len, panels)), len(scales), inputs, len(whole) // LANES])
        panels.extend(whole.reshape(-1, LANES, inputs).transpose(0, 2, 1))
        scales.extend(
            np.hstack([own.reshape(-1, LANES) for own in (scale, np.pad(bias, (0, spare)))])
        )
    return Layers(
        read_only(np.concatenate(panels), np.int16),
        read_only(scales, np.float32),
        read_only(layout, np.int64),
    )


@compilable
def linear(layers: Layers, layer: int, x: Any) -> Any:
    """One layer, of each row of `x`. Zeros follow the outputs, up to a whole panel."""
    panels, scales, layout = layers
    inputs, count = layout[layer, 2], layout[layer, 3]
    found, last = np.empty((len(x), count * LANES), np.float32), len(x) - 1
    for panel in range(count):
        first, column = layout[layer, 0] + panel * inputs, panel * LANES
        own = layout[layer, 1] + panel
        for row in range(0, len(x), 4):
            if row == last:
                a = b = c = d = one_row(x, row, panels, first, inputs)
            else:
                a, b, c, d = four_rows(x, row, panels, first, inputs)
            scale, bias = load(scales, own, 0), load(scales, own, LANES)
            store(found, row, column, multiply_add(a, scale, bias))
            store(found, min(row + 1, last), column, multiply_add(b, scale, bias))
            store(found, min(row + 2, last), column, multiply_add(c, scale, bias))
            store(found, min(row + 3, last), column, multiply_add(d, scale, bias))
    return found
