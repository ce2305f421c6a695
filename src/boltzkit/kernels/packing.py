"""Weights rounded to 16-bit integers, in both layouts, which halves what a sweep has to read.

A packed matrix is cut into strips of columns. Each strip lies in one piece, so that it stays in
the cache while many chains pick rows from it, and is as wide as a power of two.
"""

from typing import Any

from numba import float32, int16, int32

from boltzkit.kernels.compiler import (
    ConstMatrix,
    Floats,
    Longs,
    Shorts,
    inline,
    kernel,
    padded,
    subroutine,
)
from boltzkit.kernels.functions import ROUNDER
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    as_matrix,
    convert,
    largest,
    load,
    load_first,
    prefetch,
    reinterpret,
    scratch,
    store,
    transpose_tile,
    where,
    zeros,
)

# A packed row is a whole number of cache lines.
LINE = 32
# The widest strip fills half the vector registers, or a quarter with AVX-512.
STRIP = 256 if WIDE > LANES else 128
_AHEAD, _MOST_THREADS, _FINEST = 4, 64, 2.0**-24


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
    first: int, last: int, thread: int, weights: Any, scale: float, out: Any, peaks: Any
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
    store(peaks, (thread, 0), peak)


@inline
def _step_to_hold(largest: float) -> float:
    """The finest power of two whose 16-bit multiples reach `largest`."""
    step = _FINEST
    while step * 2**15 <= min(largest, 1e30) * 1.0001:
        step *= 2
    return step


@kernel
def pack(
    n_threads: int, loop: int, weights: ConstMatrix, coarsest: float, headroom: float, out: Shorts,
    step: Floats, depth: Longs,
) -> None:  # fmt: skip
    """Write `weights`, then its transpose, to `out` in units of `step[0]`, which comes as a guess.

    The step lets `headroom` rows be added in 16 bits, if that is no coarser than `coarsest`.
    `depth[0]` becomes the number that can.
    """
    peaks, n_bands = scratch(_MOST_THREADS, LANES, float32), -(-weights.shape[0] // LINE)
    n_threads, guess, peak = min(n_threads, _MOST_THREADS), 0.0, 0.0
    while guess != step[0]:
        guess = step[0]
        spread(n_threads, loop, n_bands, _pack_bands, (weights, 1 / guess, out, peaks))
        for thread in range(n_threads):
            peak = max(peak, largest(load(peaks, (thread, 0), LANES)))
        step[0] = max(min(_step_to_hold(peak * headroom), coarsest), _step_to_hold(peak))
    depth[0] = max(1, int((2**15 - 1) / (min(peak / guess, 2**15) + 0.5)))
