"""Elementary functions of float32 vectors, good to about 2e-7."""

import math
from typing import Any

from numba import float32, int32

from boltzkit.kernels.compiler import inline
from boltzkit.kernels.simd import absolute, reinterpret, where

# Adding this to a small float leaves the nearest integer in the low bits of the sum.
ROUNDER = 1.5 * 2**23
_LOG2_E = 1 / math.log(2)
_C1, _C2, _C3, _C4, _C5, _C6 = (math.log(2) ** n / math.factorial(n) for n in range(1, 7))


@inline
def decay(x: Any) -> Any:
    """exp(-|x|), which stops at 2**-100 so that later products stay normal numbers."""
    power = absolute(x) * -_LOG2_E
    power = where(power > -100, power, -100)
    shifted = power + ROUNDER
    rest = power - (shifted - ROUNDER)
    series = 1 + rest * (
        _C1 + rest * (_C2 + rest * (_C3 + rest * (_C4 + rest * (_C5 + rest * _C6))))
    )
    return reinterpret(reinterpret(series, int32) + (reinterpret(shifted, int32) << 23), float32)


@inline
def sigmoid(x: Any) -> Any:
    small = decay(x)
    return where(x > 0, 1, small) / (1 + small)


@inline
def softplus(x: Any) -> Any:
    small = decay(x)
    # log(1 + y) = 2 atanh(y / (2 + y)), whose series is short because its argument is under 1/3.
    s = small / (2 + small)
    q = s * s
    series = 2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    return where(x > 0, x, 0) + s * series
