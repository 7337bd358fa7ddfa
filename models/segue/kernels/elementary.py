"""`exp`, `log` and what is built on them, as polynomials that are right to about seven digits.

The C library's take one number at a time. A loop over these is vectorised, and ten times quicker.
"""

import math
from typing import Any

import numpy as np

from segue.kernels.compiling import Columns, compiled, inlined

F = np.float32
"""Numba takes a bare number for 64 bits, and would widen all that it touches."""
LN_2, LOG2_E = F(math.log(2)), F(1 / math.log(2))
ROOT_HALF = F(math.sqrt(0.5))
ROOT_HALF_BITS = int(ROOT_HALF.view(np.int32))


@inlined
def exp(x: Any) -> Any:
    """Past ±87, it stays at that limit's value."""
    x = x if x > F(-87) else F(-87)
    x = x if x < F(87) else F(87)
    exponent = np.int32(x * LOG2_E + F(127.5))
    r = x - (F(exponent) - F(127)) * LN_2
    series = F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720)))
    return (F(1) + r * (F(1) + r * (F(0.5) + r * series))) * np.int32(exponent << 23).view(F)


@inlined
def log(x: Any) -> Any:
    """Of a positive number."""
    bits = F(x).view(np.int32)
    exponent = np.int32(np.int32(bits - ROOT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(F)
    s = (mantissa - F(1)) / (mantissa + F(1))
    z = s * s
    return F(exponent) * LN_2 + s * (F(2) + z * (F(2 / 3) + z * (F(2 / 5) + z * F(2 / 7))))


@inlined
def tanh(x: Any) -> Any:
    return F(1) - F(2) / (exp(x + x) + F(1))


@inlined
def gelu(x: Any) -> Any:
    """With the error function of Abramowitz and Stegun, 7.1.26."""
    z = abs(x) * ROOT_HALF
    t = F(1) / (F(1) + F(0.3275911) * z)
    series = F(1.421413741) + t * (F(-1.453152027) + t * F(1.061405429))
    # Far out the tail is nothing, and a smaller number than this would be slow to multiply.
    bell = exp(-z * z if z < F(6) else F(-36))
    tail = F(0.5) * t * (F(0.254829592) + t * (F(-0.284496736) + t * series)) * bell
    return x * (F(1) - tail if x > F(0) else tail)


@compiled
def take_logs(columns: Columns, start: int, end: int, added: float) -> None:
    """Replace each number of these rows by the log of it plus `added`."""
    for row in range(start, end):
        for at in range(columns.shape[1]):
            columns[row, at] = log(columns[row, at] + F(added))
