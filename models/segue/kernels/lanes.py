"""`Lanes`: a run of floats that a compiled loop holds in the CPU's vector registers.

Numba vectorises a plain loop well, but keeps its sums in memory. A matrix product needs them in
registers. LLVM turns these few operations into whichever instructions the CPU has. Called from
Python, they work on NumPy arrays.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from segue.kernels.compiling import WIDEST_LEVEL, inlined

LANES = 64 if numba.config.CPU_NAME == WIDEST_LEVEL else 16
"""As many as let four sums and a row of weights stay in registers."""
Lanes = Any
ROWS_AHEAD, LINE_FLOATS = 4, 16


def load(matrix: Any, row: int, column: int) -> Lanes:
    """From a matrix of floats or of whole numbers. Its row must have `LANES` more columns."""
    return matrix[row, column : column + LANES].astype(np.float32)


def store(matrix: Any, row: int, column: int, values: Lanes) -> None:
    matrix[row, column : column + LANES] = values


def filled(value: Any) -> Lanes:
    return np.full(LANES, value, np.float32)


def multiply_add(left: Lanes, right: Lanes, total: Lanes) -> Lanes:
    return left * right + total


def larger(left: Lanes, right: Lanes) -> Lanes:
    return np.where(left > right, left, right)


def prefetch(matrix: Any, row: int, column: int) -> None:
    """Have the CPU start to fetch this number's cache line."""


@inlined
def read_ahead(matrix: Any, rows: Any, at: int) -> None:
    """For a loop that is at `rows[at]`. The CPU can't foresee rows that lie all over a table."""
    row = rows[min(at + ROWS_AHEAD, len(rows) - 1)]
    for column in range(0, matrix.shape[1], LINE_FLOATS):
        prefetch(matrix, row, column)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_TYPE, _VECTOR = _LanesType("Lanes"), ir.VectorType(ir.FloatType(), LANES)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
type_callable(load)(lambda _: lambda matrix, row, column: _TYPE)
type_callable(store)(lambda _: lambda matrix, row, column, values: types.none)
type_callable(prefetch)(lambda _: lambda matrix, row, column: types.none)
type_callable(filled)(lambda _: lambda value: _TYPE)
type_callable(multiply_add)(lambda _: lambda left, right, total: _TYPE)
type_callable(larger)(lambda _: lambda left, right: _TYPE)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, arguments[1:3])
    element = context.get_data_type(signature.args[0].dtype)
    return builder.bitcast(first, ir.VectorType(element, LANES).as_pointer())


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values = builder.load(_address(context, builder, signature, arguments), align=1)
    return values if values.type == _VECTOR else builder.sitofp(values, _VECTOR)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[3], _address(context, builder, signature, arguments), align=1)
    return context.get_dummy_value()


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
    flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # To read, into every cache, as data.
    kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, *flags])
    return context.get_dummy_value()


def _filled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[0], signature.args[0], types.float32)
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fadd(builder.fmul(*arguments[:2]), arguments[2])


def _larger(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)


lower_builtin(load, types.Array, types.Integer, types.Integer)(_load)
lower_builtin(store, types.Array, types.Integer, types.Integer, _LanesType)(_store)
lower_builtin(prefetch, types.Array, types.Integer, types.Integer)(_prefetch)
lower_builtin(filled, types.Number)(_filled)
lower_builtin(multiply_add, _LanesType, _LanesType, _LanesType)(_multiply_add)
lower_builtin(larger, _LanesType, _LanesType)(_larger)
