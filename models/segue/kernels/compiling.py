"""Compiling the few loops that NumPy would take dozens of calls to do, with Numba.

A loop is compiled when its module is imported, and only for the types that it is annotated with,
so no request ever waits for the compiler. The machine code is cached on disk. Indices are not
checked: an item must be in the catalog before it gets here.
"""

import ast
import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core.caching import InTreeCacheLocator
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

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
Columns = Annotated[_Floats, array(types.float32, 2, writable=True)]
Scratch = Annotated[_Ints, array(types.int32, writable=True)]
"""From `scratch`: zeros, which a loop may write to, and must set back."""

SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their rules.
ARITHMETIC = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
OPTIONS = {"nogil": True, "no_cfunc_wrapper": True, **ARITHMETIC}
WIDEST_LEVEL = "x86-64-v4"
LEVELS = {
    "x86-64-v3": "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse4.2 xsave",
    WIDEST_LEVEL: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
"""The standard levels of x86-64, and the instructions that each adds."""


def cpu_level(features: Mapping[str, bool]) -> str:
    """The highest level that a CPU reaches. ARM's vector instructions are in its `generic`."""
    reached = takewhile(lambda level: all(map(features.get, LEVELS[level].split())), LEVELS)
    return ["generic", *reached][-1]


# Code for a level, unlike code for one model of CPU, can be compiled ahead on another machine.
if numba.config.CPU_NAME is None:
    numba.config.CPU_NAME, numba.config.CPU_FEATURES = cpu_level(get_host_cpu_features()), ""


class InstalledCache(InTreeCacheLocator):  # type: ignore[misc]
    """The cache beside a read-only package, if it has the loop. Numba reads none it can't write."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "InstalledCache | None":
        if not hasattr(function, "is_named_for_cache"):  # Another package's.
            return None
        locator = cls(function, file)
        found = Path(locator.get_cache_path()).glob(f"*.{function.__qualname__}-*.nbi")
        return locator if any(found) else None


# Numba's own order of places for a cache, with that one added.
numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES or (
    f"UserProvidedCacheLocator,InTreeCacheLocator,{__name__}.InstalledCache,"
    "UserWideCacheLocator,IPythonCacheLocator,ZipCacheLocator"
)


def read_only(values: ArrayLike, kind: Any) -> NDArray[Any]:
    """For a named tuple's field, which unlike an argument must have exactly its annotated type."""
    view = np.ascontiguousarray(values, kind).view()
    view.flags.writeable = False
    return view


def _numba_type(hint: Any) -> Any:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[-1]
    return SCALARS.get(hint) or types.BaseTuple.from_types(_numba_types(hint), hint)


def _numba_types(annotated: Any) -> tuple[Any, ...]:
    """Of a function's arguments, or of a named tuple's fields."""
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")


def compiled(function: Function) -> Function:
    signature = _numba_types(function)
    # Numba compiles again only when a loop's own file changes, though it builds in the callees and
    # constants of others. It names the cache after the loop, so the name says what those were.
    vars(function)["is_named_for_cache"] = True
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
    """Of the compiler, the CPU, a file's text, and that of each file beside it that it imports."""
    compiler = sys.version_info[:2], numba.__version__
    target = repr((compiler, numba.config.CPU_NAME, numba.config.CPU_FEATURES))
    text = path.read_text("utf-8")
    imports = [
        node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    words = {word for node in imports for word in re.findall(r"\w+", ast.unparse(node))}
    beside = map(path.with_stem, words - {path.stem})
    digests = [_digest(other) for other in sorted(beside) if other.exists()]
    return hashlib.sha256("".join([target, text, *digests]).encode()).hexdigest()[:12]


def compilable(function: Function) -> Function:
    """Let compiled loops call this function. Python still calls it as it is."""
    return register_jitable(**ARITHMETIC)(function)


def inlined(function: Function) -> Function:
    """`compilable`, for a small function that must become part of its caller's loop."""
    return register_jitable(forceinline=True, **ARITHMETIC)(function)


_of_thread = threading.local()


def scratch(catalog_size: int) -> Scratch:
    """A zero for each item. A thread keeps its array, as a new one would have to be cleared."""
    if len(getattr(_of_thread, "zeros", ())) < catalog_size:
        _of_thread.zeros = np.zeros(catalog_size, np.int32)
    return _of_thread.zeros
