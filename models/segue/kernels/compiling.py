"""Compiling the few loops that NumPy would take dozens of calls to do, with Numba.

A loop is compiled when its module is imported, and only for the types that it is annotated with,
so no request ever waits for the compiler. The machine code is cached on disk. Indices are not
checked: an item must be in the catalog before it gets here.
"""

import threading
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_type_hints

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from segue.arrays import Bools, Floats, Ints

Function = TypeVar("Function", bound=Callable[..., Any])


def array(kind: Any, axes: int = 1, writable: bool = False) -> Any:
    """Numba's type for a C-contiguous array."""
    return types.Array(kind, axes, "C", readonly=not writable)


Int32s = Annotated[Ints, array(types.int32)]
Int64s = Annotated[Ints, array(types.int64)]
Float32s = Annotated[Floats, array(types.float32)]
Float64s = Annotated[Floats, array(types.float64)]
Flags = Annotated[Bools, array(types.boolean)]
Matrix = Annotated[Floats, array(types.float32, 2)]
Int64Matrix = Annotated[Ints, array(types.int64, 2)]
Scratch = Annotated[Ints, array(types.int32, writable=True)]
"""From `scratch`: zeros, which a loop may write to, and must set back."""

SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their rules.
OPTIONS = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}


def compiled(function: Function) -> Function:
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    signature = tuple(SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
    try:
        return numba.njit(signature, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # No folder can hold the cache.
        return numba.njit(signature, **OPTIONS)(function)


def compilable(function: Function) -> Function:
    """Let compiled loops call this function. Python still calls it as it is."""
    return register_jitable(function)


_of_thread = threading.local()


def scratch(catalog_size: int) -> Ints:
    """A zero for each item. A thread keeps its array, as a new one would have to be cleared."""
    if len(getattr(_of_thread, "zeros", ())) < catalog_size:
        _of_thread.zeros = np.zeros(catalog_size, np.int32)
    return _of_thread.zeros
