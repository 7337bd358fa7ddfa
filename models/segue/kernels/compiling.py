"""Compiling the few loops that NumPy would take dozens of calls to do, with Numba.

A loop is compiled when its module is imported, and only for the types that it is annotated with,
so no request ever waits for the compiler. The machine code is cached on disk. Indices are not
checked: an item must be in the catalog before it gets here.
"""

import ast
import hashlib
import inspect
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
_Bools = NDArray[np.bool_]
_Floats = NDArray[np.floating[Any]]
_Ints = NDArray[np.integer[Any]]


def array(kind: Any, axes: int = 1, writable: bool = False) -> Any:
    """Numba's type for a C-contiguous array."""
    return types.Array(kind, axes, "C", readonly=not writable)


Int32s = Annotated[_Ints, array(types.int32)]
Int64s = Annotated[_Ints, array(types.int64)]
Float32s = Annotated[_Floats, array(types.float32)]
Float64s = Annotated[_Floats, array(types.float64)]
Flags = Annotated[_Bools, array(types.boolean)]
Matrix = Annotated[_Floats, array(types.float32, 2)]
Int64Matrix = Annotated[_Ints, array(types.int64, 2)]
Masks = Annotated[_Bools, array(types.boolean, 2)]
Scratch = Annotated[_Ints, array(types.int32, writable=True)]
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
    signature = tuple(SCALARS.get(hint) or hint.__metadata__[-1] for hint in hints.values())
    # Numba compiles again only when a loop's own file changes, though it builds in the callees and
    # constants of others. It names the cache after the loop, so the name says what those were.
    function.__qualname__ = f"{function.__name__}_{_digest(Path(inspect.getfile(function)))}"
    with suppress(Exception):  # Unpickling a damaged cache can raise anything.
        return numba.njit(signature, cache=True, **OPTIONS)(function)
    try:
        numba.njit(cache=True, **OPTIONS)(function).recompile()  # This empties its cache.
        return numba.njit(signature, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # No folder can hold the cache.
        return numba.njit(signature, **OPTIONS)(function)


@cache
def _digest(path: Path) -> str:
    """Of a file's text, and that of each file beside it that it imports, directly or not."""
    text = path.read_text("utf-8")
    imports = [
        node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    words = {word for node in imports for word in re.findall(r"\w+", ast.unparse(node))}
    beside = map(path.with_stem, words - {path.stem})
    digests = [_digest(other) for other in sorted(beside) if other.exists()]
    return hashlib.sha256("".join([text, *digests]).encode()).hexdigest()[:12]


def compilable(function: Function) -> Function:
    """Let compiled loops call this function. Python still calls it as it is."""
    return register_jitable(function)


_of_thread = threading.local()


def scratch(catalog_size: int) -> Scratch:
    """A zero for each item. A thread keeps its array, as a new one would have to be cleared."""
    if len(getattr(_of_thread, "zeros", ())) < catalog_size:
        _of_thread.zeros = np.zeros(catalog_size, np.int32)
    return _of_thread.zeros
