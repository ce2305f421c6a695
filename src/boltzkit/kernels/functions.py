"""Elementary functions of float32 vectors, good to about 2e-7."""

import math
from typing import Any

import numpy as np
from numba import float32, int32
from scipy.special import erfcx

from boltzkit.kernels.compiler import inline
from boltzkit.kernels.simd import absolute, convert, reinterpret, where

# Adding this to a small float leaves the nearest integer in the low bits of the sum.
ROUNDER = 1.5 * 2**23
_LOG_2, _LOG2_E = math.log(2), 1 / math.log(2)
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
def _log_one_plus(y: Any) -> Any:
    """log(1 + y) = 2 atanh(y / (2 + y)), whose series is short for y from -1/2 to 1."""
    s = y / (2 + y)
    q = s * s
    return s * (
        2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11 + q * (2 / 13))))))
    )


@inline
def softplus(x: Any) -> Any:
    return where(x > 0, x, 0) + _log_one_plus(decay(x))


@inline
def logarithm(x: Any) -> Any:
    """Of a positive normal number."""
    # Counting from 3/4 leaves a mantissa on both sides of 1, so log(1 - tiny) keeps its digits.
    bits = reinterpret(x, int32)
    power = ((bits + (1 << 22)) >> 23) - 127
    mantissa = reinterpret(bits - (power << 23), float32)
    return convert(power, float32) * _LOG_2 + _log_one_plus(mantissa - 1)


@inline
def sine(x: Any) -> Any:
    """For |x| up to pi / 2."""
    q = x * x
    series = 1 / 120 - q * (1 / 5040 - q * (1 / 362880 - q * (1 / 39916800)))
    return x * (1 - q * (1 / 6 - q * series))


def _fit_mills_ratio() -> tuple[float, ...]:
    """In t = (3 - x) / (3 + x), the ratio times (3 + x) is smooth over all of x >= 0."""

    def smooth(t: Any) -> Any:
        return math.sqrt(math.pi / 2) * erfcx(3 * (1 - t) / (1 + t) / math.sqrt(2)) * 6 / (1 + t)

    series = np.polynomial.Chebyshev.interpolate(smooth, 11).convert(kind=np.polynomial.Polynomial)
    return tuple(series.coef[::-1].tolist())


_MILLS = _fit_mills_ratio()


@inline
def mills_ratio(x: Any) -> Any:
    """The standard normal's tail beyond |x|, over its density there."""
    reciprocal = 1 / (3 + absolute(x))
    t = reciprocal * 6 - 1
    series = t * 0
    for coefficient in _MILLS:
        series = series * t + coefficient
    return series * reciprocal
