"""The contrastive statistics of binary visible units: for each, the sum of its hidden rows."""

from typing import Annotated, Any

import numpy as np
from numba import float32, int16, int32, int64, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import ConstMatrix, Floats, Rows, Shorts, kernel, subroutine
from boltzkit.kernels.functions import ROUNDER
from boltzkit.kernels.packing import LINE, reclaim
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.row_sums import CHUNK, WORD, add_rows, list_picks, warm
from boltzkit.kernels.simd import LANES, convert, load, reinterpret, scratch, store, where, zeros

# Rows are taken in groups that fill half a word.
GROUP = 32
_WORDS = CHUNK // WORD
_DEPTH = 16
_LEVELS = (2**15 - 1) // _DEPTH


def count_groups(n_data: int, n_chains: int) -> int:
    return 4 * -(-max(n_data, n_chains) // (2 * GROUP))


@subroutine
def _digest_groups(
    first: int, last: int, thread: int, visible: Any, hidden: Any, n_data: int, shares: Any,
    step: float,
    rounded: Any, columns: Any, sums: Any,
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
            for row in range(top, bottom):
                if j < n_visible:
                    values = load(visible, (row, j), LANES)
                    bits = where(values > 0, bits | (1 << (row - top)), bits)
                else:
                    values = load(hidden, (row, j - n_visible), LANES)
                    levels = reinterpret(values * (share / step) + ROUNDER, int32)
                    at = (group * GROUP + row - top) * width + j - n_visible
                    store(rounded, at, convert(levels, int16))
                total += values
            store(sums, (2 * group, j), total * share)
            store(sums, (2 * group + 1, j), total * max(share, 0))
            if j < n_visible:
                store(columns, (group, j), bits)


@subroutine
def _sum_rows(
    first: int, last: int, thread: int, matrix: Any, columns: Any, packed: Any, out: Any
) -> None:
    n_rows = GROUP * columns.shape[0]
    warm(matrix[0])
    picks, words = scratch(2, CHUNK, int32), scratch(1, _WORDS, int64)[0]
    for unit in range(first, last):
        row = out[unit]
        reclaim(packed, unit, out.shape[0], out.shape[1])
        for j in range(0, out.shape[1], LINE):
            store(row, j, zeros(LINE, float32))
        for top in range(0, n_rows, CHUNK):
            bottom = min(top + CHUNK, n_rows)
            for word in range(-(-(bottom - top) // WORD)):
                group = top // GROUP + 2 * word
                words[word] = (columns[group, unit] & 0xFFFFFFFF) | (columns[group + 1, unit] << 32)
            add_rows(
                matrix,
                (int64(0), matrix[2]),
                picks,
                list_picks(words, words, -top // WORD, top, bottom, picks),
                row,
                0,
            )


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
    packed: Shorts,
    rounded: Shorts,
    columns: Annotated[NDArray[np.int32], types.int32[:, ::1]],
    sums: Rows,
) -> None:
    """Write `visible.T @ (shares[:, None] * hidden)` to `slope`, to 1 / 4000 of a share a term.

    Row 0 of `moments` gets `shares @ [visible, hidden]`, and row 1 the same for the positive
    shares alone. The first `n_data` rows are data, with one share,
    and the chains have another. Widths are padded to whole lines. The last
    three arrays are working memory, with `GROUP`, one and two rows for each of `count_groups`.
    `packed` holds the chains' weights, whose cache lines are claimed meanwhile for the next update.
    """
    n_groups, step = columns.shape[0], 0.0
    for row in range(visible.shape[0]):
        step = max(step, abs(shares[row]) / _LEVELS)
    arguments = visible, hidden, n_data, shares, step, rounded, columns, sums
    spread(n_threads, loop, n_groups // 2, _digest_groups, arguments)
    matrix = rounded, int64(0), hidden.shape[1], float32(step), int64(_DEPTH)
    spread(n_threads, loop, slope.shape[0], _sum_rows, (matrix, columns, packed, slope))
    for kind in range(2):
        for j in range(0, sums.shape[1], LANES):
            total = zeros(LANES, float32)
            for group in range(n_groups):
                total += load(sums, (2 * group + kind, j), LANES)
            store(moments, (kind, j), total)
