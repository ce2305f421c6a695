"""Weights rounded to 16-bit integers, in both layouts, which halves what a sweep has to read.

A packed matrix is cut into strips of columns. Each strip lies in one piece, so that it stays in
the cache while many chains pick rows from it, and is as wide as a power of two.
"""

from typing import Any

import numpy as np
from numba import float32, int16, int32
from numpy.typing import NDArray

from boltzkit.kernels.compiler import (
    ConstMatrix,
    Floats,
    Shorts,
    inline,
    kernel,
    padded,
    subroutine,
)
from boltzkit.kernels.functions import ROUNDER
from boltzkit.kernels.parallel import crew, spread
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    as_matrix,
    convert,
    load_first,
    prefetch,
    reinterpret,
    store,
    transpose_tile,
    where,
    zeros,
)

# A packed row is a whole number of cache lines.
LINE = 32
# The widest strip fills half the vector registers, or a quarter with AVX-512.
STRIP = 256 if WIDE > LANES else 128
_AHEAD = 4


def packed_size(n_rows: int, n_columns: int) -> int:
    """How many numbers one layout of a matrix takes."""
    return padded(n_rows, LINE) * padded(n_columns, LINE)


@inline
def strip_at(numbers: Any, start: int, height: int, width: int, column: int) -> Any:
    """The strip that holds `column` of the matrix at `numbers[start]`, and its first column."""
    lanes = STRIP
    while (column & -lanes) + lanes > width:
        lanes >>= 1
    left = column & -lanes
    return as_matrix(numbers, start + left * height, height, lanes), left


@subroutine
def _pack_bands(
    first: int, last: int, thread: int, weights: Any, scale: float, out: Any, largest: Any
) -> None:
    n_rows, n_columns = weights.shape
    height, width = -(-n_rows // LINE) * LINE, -(-n_columns // LINE) * LINE
    peak = zeros(LANES, float32)
    for top in range(first * LINE, last * LINE, LINE):
        turned, above = strip_at(out, height * width, width, height, top)
        left = 0
        while left < n_columns:
            strip = strip_at(out, 0, height, width, left)[0]
            count = min(strip.shape[1], n_columns - left)
            for row in range(top, min(top + LINE, n_rows)):
                for j in range(0, count, LANES):
                    prefetch(weights, (row + _AHEAD, left + j), 0)
                    prefetch(turned, (left + j + row % LANES, top - above), 1)
                    values = load_first(weights, (row, left + j), LANES, count - j)
                    peak = where(absolute(values) > peak, absolute(values), peak)
                    store(
                        strip,
                        (row, j),
                        convert(reinterpret(values * scale + ROUNDER, int32), int16),
                    )
            for j in range(0, count, LANES):
                for row in range(top, top + LINE, LANES):
                    transpose_tile(strip, (row, j), turned, (left + j, row - above))
            left += strip.shape[1]
    store(largest, thread * LANES, peak)


@kernel
def _pack(
    n_threads: int, loop: int, weights: ConstMatrix, scale: float, out: Shorts, largest: Floats
) -> float:
    n_bands = -(-weights.shape[0] // LINE)
    spread(n_threads, loop, n_bands, _pack_bands, (weights, scale, out, largest))
    peak = 0.0
    for lane in range(n_threads * LANES):
        peak = max(peak, largest[lane])
    return peak


def pack(weights: NDArray[np.float32], out: NDArray[np.int16], step: float) -> float:
    """Write `weights`, then its transpose, to `out` in units of `step`.

    Returns the largest magnitude, from which the caller can tell whether the step was too fine.
    """
    n_threads, loop = crew(8 * weights.size)
    largest = np.empty(n_threads * LANES, np.float32)
    return float(_pack(n_threads, loop, weights, 1 / step, out, largest))
