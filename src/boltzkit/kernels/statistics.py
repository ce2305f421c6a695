"""The contrastive statistics of binary visible units: for each, the sum of its hidden rows."""

from typing import Annotated, Any

import numpy as np
from numba import float32, int16, int32, int64, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import ConstMatrix, Floats, Rows, Shorts, kernel, subroutine
from boltzkit.kernels.functions import ROUNDER
from boltzkit.kernels.packing import LINE, strip_at
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.row_sums import CHUNK, LIST, WORD, add_rows, list_picks
from boltzkit.kernels.simd import LANES, convert, load, reinterpret, scratch, store, where, zeros

# Rows are taken in groups that fill half a word.
GROUP = 32
_WORDS = CHUNK // WORD
_DEPTH, _UNITS = 32, 64
_LEVELS = (2**15 - 1) // _DEPTH


def count_groups(n_data: int, n_chains: int) -> int:
    return 4 * -(-max(n_data, n_chains) // (2 * GROUP))


@subroutine
def _digest_groups(
    first: int, last: int, thread: int, visible: Any, hidden: Any, n_data: int, shares: Any,
    step: float, is_binary: bool, rounded: Any, columns: Any, sums: Any,
) -> None:  # fmt: skip
    """Round the hidden rows, turn the visible columns into bits, and sum both by `shares`."""
    n_visible, width = visible.shape[1], hidden.shape[1]
    n_pairs = columns.shape[0] // 2
    for group in range(2 * first, 2 * last):
        # Data and chains take turns, so that a thread meets the rows that it has just written.
        start, count = (n_data, visible.shape[0] - n_data) if group % 2 else (0, n_data)
        top = start + count * (group // 2) // n_pairs
        bottom = start + count * (group // 2 + 1) // n_pairs
        share = shares[start]
        for j in range(0, n_visible + width, LANES):
            total, bits = zeros(LANES, float32), zeros(LANES, int32)
            if j < n_visible:
                for row in range(top, bottom):
                    values = load(visible, (row, j), LANES)
                    bits = where(values > 0, bits | (1 << (row - top)), bits)
                    total += values
                store(columns, (group, j), bits * (1 if is_binary or group % 2 else 0))
            else:
                strip, left = strip_at(rounded, 0, GROUP * columns.shape[0], width, j - n_visible)
                for row in range(top, bottom):
                    values = load(hidden, (row, j - n_visible), LANES)
                    levels = reinterpret(values * (share / step) + ROUNDER, int32)
                    at = group * GROUP + row - top, j - n_visible - left
                    store(strip, at, convert(levels, int16))
                    total += values
            store(sums, (2 * group, j), total * share)
            store(sums, (2 * group + 1, j), total * max(share, 0))


@subroutine
def _sum_rows(first: int, last: int, thread: int, matrix: Any, columns: Any, out: Any) -> None:
    n_rows = GROUP * columns.shape[0]
    lists, words = scratch(_UNITS, LIST, int32), scratch(1, _WORDS, int64)[0]
    for unit in range(first, last, _UNITS):
        rows = out[unit : min(unit + _UNITS, last)]
        for c in range(rows.shape[0]):
            for j in range(0, out.shape[1], LINE):
                store(rows, (c, j), zeros(LINE, float32))
        for top in range(0, n_rows, CHUNK):
            bottom = min(top + CHUNK, n_rows)
            for c in range(rows.shape[0]):
                for word in range(-(-(bottom - top) // WORD)):
                    group = top // GROUP + 2 * word
                    low, high = columns[group, unit + c], columns[group + 1, unit + c]
                    words[word] = (low & 0xFFFFFFFF) | (high << 32)
                list_picks(words, words, -top // WORD, top, bottom, lists[c])
            add_rows(matrix, lists, rows, 0)


@kernel
def contrast_bits(
    n_threads: int,
    loop: int,
    visible: ConstMatrix,
    hidden: ConstMatrix,
    n_data: int,
    shares: Floats,
    slope: Rows,
    moments: Rows,
    is_binary: bool,
    rounded: Shorts,
    columns: Annotated[NDArray[np.int32], types.int32[:, ::1]],
    sums: Rows,
) -> None:
    """Write `visible.T @ (shares[:, None] * hidden)` to `slope`, to 1 / 2000 of a share a term.

    Row 0 of `moments` gets `shares @ [visible, hidden]`, and row 1 the same for the positive
    shares alone. The first `n_data` rows are data, with one share,
    and the chains have another. Widths are padded to whole lines. The last
    three arrays are working memory, with `GROUP`, one and two rows for each of `count_groups`.
    Unless the data `is_binary`, it counts in `moments` alone.
    """
    n_groups, step = columns.shape[0], 0.0
    for row in range(visible.shape[0]):
        step = max(step, abs(shares[row]) / _LEVELS)
    arguments = visible, hidden, n_data, shares, step, is_binary, rounded, columns, sums
    spread(n_threads, loop, n_groups // 2, _digest_groups, arguments)
    matrix = rounded, int64(0), GROUP * n_groups, hidden.shape[1], float32(step), int64(_DEPTH)
    spread(n_threads, loop, slope.shape[0], _sum_rows, (matrix, columns, slope))
    for kind in range(2):
        for j in range(0, sums.shape[1], LANES):
            total = zeros(LANES, float32)
            for group in range(n_groups):
                total += load(sums, (2 * group + kind, j), LANES)
            store(moments, (kind, j), total)
