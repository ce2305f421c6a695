"""Weights rounded to 16-bit integers, in both layouts, which halves what a sweep has to read."""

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
    absolute,
    convert,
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


def packed_size(n_rows: int, n_columns: int) -> int:
    """How many numbers one layout of a matrix takes."""
    return padded(n_rows, LINE) * padded(n_columns, LINE)


@inline
def reclaim(out: Any, row: int, n_rows: int, width: int) -> None:
    """Ask early for one row's share of the lines that `pack` will write on this thread.

    Other cores hold them from their last sweep, and give them up slowly.
    """
    height, n_lines = -(-n_rows // LINE) * LINE, width // LINE
    for line in range(n_lines):
        prefetch(out, row * width + line * LINE, 1)
        prefetch(out, height * (width + row % LINE * n_lines + line) + row - row % LINE, 1)


@subroutine
def _pack_bands(
    first: int, last: int, thread: int, weights: Any, scale: float, out: Any, largest: Any
) -> None:
    n_rows, n_columns = weights.shape
    height, width = -(-n_rows // LINE) * LINE, -(-n_columns // LINE) * LINE
    tile, turned = scratch(LINE, LANES, int32), scratch(LANES, LINE, int32)
    peak = zeros(LANES, float32)
    for top in range(first * LINE, last * LINE, LINE):
        for left in range(0, n_columns, LANES):
            for row in range(LINE):
                count = n_columns - left if top + row < n_rows else 0
                values = load_first(weights, (min(top + row, n_rows - 1), left), LANES, count)
                peak = where(absolute(values) > peak, absolute(values), peak)
                rounded = reinterpret(values * scale + ROUNDER, int32)
                store(tile, (row, 0), rounded)
                store(out, (top + row) * width + left, convert(rounded, int16))
            transpose_tile(tile, (0, 0), turned, (0, 0))
            transpose_tile(tile, (LANES, 0), turned, (0, LANES))
            for column in range(LANES):
                numbers = convert(load(turned, (column, 0), LINE), int16)
                store(out, height * (width + left + column) + top, numbers)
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
