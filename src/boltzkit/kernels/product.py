"""The matrix product, skipping zeros where that pays, with a bias and a sigmoid fused in.

Each entry is summed in a fixed order, so a row's result depends neither on the
other rows nor on the number of threads.
"""

from typing import Any

import numpy as np
from numba import float32, int32, uint64
from numpy.typing import NDArray

from boltzkit.kernels.compiler import ConstMatrix, Floats, Matrix, inline, kernel, subroutine
from boltzkit.kernels.functions import sigmoid
from boltzkit.kernels.panels import (
    BAND,
    BAND_ROWS,
    BAND_WIDTH,
    DEPTH,
    add_dense,
    add_rough,
    copy_panel,
)
from boltzkit.kernels.parallel import crew, spread
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    add_product,
    load,
    load_first,
    lowest_bit,
    scratch,
    store,
    store_first,
    to_bits,
    zeros,
)

_TILE = max(2 * WIDE, 64)  # Columns that a sparse row holds in registers.
_DENSE_SHARE, _SAMPLE, _REUSE = 0.35, 128, 6
# Rounding pays from these rows, inner indices and multiplications on.
_ROUGH_ROWS, _ROUGH_DEPTH, _ROUGH_WORK = 18, 18, 5e5

NO_BIAS = np.zeros((0, 0), np.float32)
_NO_SCALE = np.zeros(0, np.float32)


@subroutine
def _add_sparse(
    band: Any, height: int, right: Any, inner: int, depth: int, out: Any, top: int, left: int,
    stop: int,
) -> None:  # fmt: skip
    places, counts = scratch(BAND, DEPTH, int32), scratch(1, BAND, int32)
    n_all = 0
    for i in range(height):
        n = 0
        for k in range(0, depth, 64):
            bits = to_bits(absolute(load_first(band, (i, k), 64, depth - k)) > 0)
            while bits != 0:
                places[i, n] = k + lowest_bit(bits)
                bits &= bits - 1
                n += 1
        counts[0, i], n_all = n, n_all + n
    panel = scratch(DEPTH, _TILE, float32)
    for j in range(left, stop, _TILE):
        count, source = min(_TILE, stop - j), right[inner:, j:]
        # Rows are cheaper to pick from a copy that lies in one piece.
        is_copied = right.strides[1] != 4 or n_all > _REUSE * depth
        if is_copied:
            for k in range(depth * (count < _TILE)):  # Stale numbers could be slow denormals.
                store(panel, (k, 0), zeros(_TILE, float32))
            copy_panel(right, inner, j, depth, count, panel)
            source = panel
        for i in range(height):
            sums = zeros(_TILE, float32)
            if count == _TILE or is_copied:
                for n in range(counts[0, i]):
                    k = uint64(places[i, n])
                    sums = add_product(sums, load(source, (k, 0), _TILE), band[i, k])
            else:
                for n in range(counts[0, i]):
                    k = uint64(places[i, n])
                    sums = add_product(sums, load_first(source, (k, 0), _TILE, count), band[i, k])
            if counts[0, i]:
                sums += load_first(out, (top + i, j), _TILE, count)
                store_first(out, (top + i, j), sums, count)


@inline
def _is_dense(left: Any, right: Any) -> bool:
    """Judge by a sample. Unless it is rough, either route gives the same sums."""
    n_set, (n_rows, depth) = 0, left.shape
    for n in range(_SAMPLE if depth else 0):
        n_set += left[n * n_rows // _SAMPLE, n * 7919 % depth] != 0
    return (n_rows >= 4 and n_set > _SAMPLE * _DENSE_SHARE) or right.shape[1] <= LANES < n_rows


@subroutine
def _multiply_parts(
    first: int, last: int, thread: int, left: Any, right: Any, bias: Any, squash: bool,
    scale: Any, out: Any, part_height: int, part_width: int, is_dense: bool, rough: Any,
) -> None:  # fmt: skip
    n_rows, n_columns = out.shape
    n_across = -(-n_columns // part_width)
    band = scratch(BAND_ROWS, BAND_WIDTH, float32)
    for part in range(first, last):
        top, start = part // n_across * part_height, part % n_across * part_width
        height, stop = min(part_height, n_rows - top), min(start + part_width, n_columns)
        for i in range(top, top + height):
            for j in range(start, stop, LANES):
                count = stop - j if bias.shape[0] > 0 else 0
                values = load_first(bias, (min(i, bias.shape[0] - 1), j), LANES, count)
                store_first(out, (i, j), values, stop - j)
        for inner in range(0, left.shape[1], DEPTH):
            depth = min(DEPTH, left.shape[1] - inner)
            copy_panel(left, top, inner, height, depth, band)
            for k in range(0, min(depth, scale.shape[0]), LANES):
                factors = load_first(scale, inner + k, LANES, depth - k)
                for i in range(height):
                    store(band, (i, k), load(band, (i, k), LANES) * factors)
            if rough is not None:
                add_rough(band, height, right, inner, depth, out, top, start, stop)
            elif is_dense:
                add_dense(band, height, right, inner, depth, out, top, start, stop)
            else:
                _add_sparse(band, height, right, inner, depth, out, top, start, stop)
        if squash:
            for i in range(top, top + height):
                for j in range(start, stop, LANES):
                    fields = load_first(out, (i, j), LANES, stop - j)
                    store_first(out, (i, j), sigmoid(fields), stop - j)


@kernel
def _multiply(
    n_threads: int, loop: int, left: ConstMatrix, right: ConstMatrix, bias: ConstMatrix,
    squash: bool, scale: Floats, out: Matrix, rough: bool,
) -> bool:  # fmt: skip
    """Whether it did the work. The rough kernel leaves sparse factors to the other."""
    is_dense, (n_rows, n_columns) = _is_dense(left, right), out.shape
    if rough is not None and not is_dense:
        return False
    n_down = -(-n_rows // (BAND // 2 if n_columns < n_rows < n_threads * BAND else BAND))
    height = -(-n_rows // (n_down * LANES)) * LANES
    n_down = -(-n_rows // height)
    # With few bands, share out columns: each thread then reads only its part of the right factor.
    by_rows = n_down >= 4 * n_threads or (n_down % n_threads == 0 and n_columns <= 4 * n_rows)
    n_across = 1 if by_rows else n_threads
    width = -(-n_columns // (n_across * WIDE)) * WIDE
    n_parts = n_down * -(-n_columns // width)
    arguments = left, right, bias, squash, scale, out, height, width, is_dense, rough
    spread(n_threads, loop, n_parts, _multiply_parts, arguments)
    return True


def multiply(
    left: NDArray[np.float32],
    right: NDArray[np.float32],
    out: NDArray[np.float32],
    bias: NDArray[np.float32] = NO_BIAS,
    squash: bool = False,
    scale: NDArray[np.float32] = _NO_SCALE,
    rough: bool = False,
) -> None:
    """Write `left @ right + bias`, or with `squash` its sigmoid, to `out`, which is not empty.

    `bias` has one row or as many as `out`, and may be `out`. Both are contiguous along their rows.
    `scale` multiplies the columns of `left`. Training can take a `rough` product, which is faster
    and may round each factor to 1 / 4000 of the largest in its row of `left` or column of `right`.
    """
    n_rows, depth = left.shape
    arguments = *crew(depth * (out.size + 8 * out.shape[1])), left, right, bias, squash, scale, out
    rough = rough and n_rows >= _ROUGH_ROWS and depth >= max(_ROUGH_DEPTH, _ROUGH_WORK / out.size)
    if not (rough and _multiply(*arguments, True)):
        _multiply(*arguments, None)
