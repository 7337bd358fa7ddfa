"""The GRU that summarises a history for EPIC. As a graph, it is over a hundred small operators."""

from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from segue.kernels.compiling import Masks, Matrix, array, compiled
from segue.kernels.elementary import F, exp, tanh

Rows = Annotated[NDArray[Any], array(types.float32, 3)]


@compiled
def summarise(weights: Rows, biases: Matrix, recent: Rows, mask: Masks) -> tuple[Matrix]:
    """`Adapter.summarise`. weights: [2, 3 × dim, dim], of the input and then of the state."""
    batch, length, dim = recent.shape
    summary, gates = np.zeros((batch, dim), F), np.empty((2, 3 * dim), F)
    for row in range(batch):
        for back in range(length - 1, -1, -1):
            if not mask[row, back]:
                continue
            for unit in range(3 * dim):
                of_input, of_state = biases[0, unit], biases[1, unit]
                for axis in range(dim):
                    of_input += weights[0, unit, axis] * recent[row, back, axis]
                    of_state += weights[1, unit, axis] * summary[row, axis]
                gates[0, unit], gates[1, unit] = of_input, of_state
            for axis in range(dim):
                reset = F(1) / (F(1) + exp(-gates[0, axis] - gates[1, axis]))
                update = F(1) / (F(1) + exp(-gates[0, dim + axis] - gates[1, dim + axis]))
                new = tanh(gates[0, 2 * dim + axis] + reset * gates[1, 2 * dim + axis])
                summary[row, axis] = new + update * (summary[row, axis] - new)
    return (summary,)
