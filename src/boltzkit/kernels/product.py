"""The matrix product, skipping zeros where that pays, with a bias and a sigmoid fused in.

Each entry is summed in the order of the inner index, so a row's result depends neither on the
other rows nor on the number of threads.
"""

from typing import Any

import numpy as np
from numba import float32, int32
from numpy.typing import NDArray

from boltzkit.kernels.compiler import ConstMatrix, Floats, Matrix, inline, kernel, subroutine
from boltzkit.kernels.functions import sigmoid
from boltzkit.kernels.parallel import crew, spread
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    load,
    load_first,
    lowest_bit,
    scratch,
    store,
    store_first,
    to_bits,
    transpose_tile,
)

_BAND = 128  # Rows of the result that share one pass over the right factor.
_DEPTH = 256  # Inner indices in one pass.
_TILE = max(2 * WIDE, 64)  # Columns that a sparse row holds in registers.
_DENSE_SHARE = 0.4

_NO_BIAS = np.zeros((0, 0), np.float32)
_NO_SCALE = np.zeros(0, np.float32)


@subroutine
def _copy_panel(source: Any, top: int, left: int, height: int, width: int, panel: Any) -> None:
    """Copy part of a matrix of any layout to `panel`, with zeros up to a whole vector."""
    if source.strides[1] == 4:
        for i in range(height):
            for j in range(0, width, LANES):
                store(panel, (i, j), load_first(source, (top + i, left + j), LANES, width - j))
        return
    whole_height = height - height % LANES if source.strides[0] == 4 else 0
    whole_width = width - width % LANES
    for j in range(0, whole_width, LANES):
        for i in range(0, whole_height, LANES):
            transpose_tile(source.T, (left + j, top + i), panel, (i, j))
    for i in range(height):
        for j in range(whole_width if i < whole_height else 0, -(-width // LANES) * LANES):
            panel[i, j] = source[top + i, left + j] if j < width else 0


def _panel_adder(lanes: int) -> Any:
    @inline
    def add(
        band: Any, height: int, panel: Any, depth: int, out: Any, top: int, j: int, count: int
    ) -> None:
        # Six rows keep enough sums in flight to hide the latency of each.
        for i in range(0, height, 6):
            # Past the last row, repeat it.
            i1, i2, i3 = min(i + 1, height - 1), min(i + 2, height - 1), min(i + 3, height - 1)
            i4, i5 = min(i + 4, height - 1), min(i + 5, height - 1)
            sum0 = load_first(out, (top + i, j), lanes, count)
            sum1 = load_first(out, (top + i1, j), lanes, count)
            sum2 = load_first(out, (top + i2, j), lanes, count)
            sum3 = load_first(out, (top + i3, j), lanes, count)
            sum4 = load_first(out, (top + i4, j), lanes, count)
            sum5 = load_first(out, (top + i5, j), lanes, count)
            for k in range(depth):
                line = load(panel, (k, 0), lanes)
                sum0 += line * band[i, k]
                sum1 += line * band[i1, k]
                sum2 += line * band[i2, k]
                sum3 += line * band[i3, k]
                sum4 += line * band[i4, k]
                sum5 += line * band[i5, k]
            store_first(out, (top + i, j), sum0, count)
            store_first(out, (top + i1, j), sum1, count)
            store_first(out, (top + i2, j), sum2, count)
            store_first(out, (top + i3, j), sum3, count)
            store_first(out, (top + i4, j), sum4, count)
            store_first(out, (top + i5, j), sum5, count)

    return add


_add_wide, _add_narrow = _panel_adder(WIDE), _panel_adder(LANES)


@subroutine
def _add_dense(
    band: Any, height: int, right: Any, inner: int, depth: int, out: Any, top: int, left: int,
    stop: int,
) -> None:  # fmt: skip
    panel = scratch(_DEPTH, WIDE, float32)
    for j in range(left, stop, WIDE):
        count = min(WIDE, stop - j)
        _copy_panel(right, inner, j, depth, count, panel)
        if count > LANES:
            _add_wide(band, height, panel, depth, out, top, j, count)
        else:
            _add_narrow(band, height, panel, depth, out, top, j, count)


@subroutine
def _add_sparse(
    band: Any, height: int, right: Any, inner: int, depth: int, out: Any, top: int, left: int,
    stop: int,
) -> None:  # fmt: skip
    places, counts = scratch(_BAND, _DEPTH, int32), scratch(1, _BAND, int32)
    for i in range(height):
        n = 0
        for k in range(0, depth, 64):
            bits = to_bits(absolute(load_first(band, (i, k), 64, depth - k)) > 0)
            while bits != 0:
                places[i, n] = k + lowest_bit(bits)
                bits &= bits - 1
                n += 1
        counts[0, i] = n
    for j in range(left, stop, _TILE):
        count = min(_TILE, stop - j)
        for i in range(height):
            if counts[0, i] == 0:
                continue
            sums = load_first(out, (top + i, j), _TILE, count)
            if count == _TILE:
                for n in range(counts[0, i]):
                    k = places[i, n]
                    sums += load(right, (inner + k, j), _TILE) * band[i, k]
            else:
                for n in range(counts[0, i]):
                    k = places[i, n]
                    sums += load_first(right, (inner + k, j), _TILE, count) * band[i, k]
            store_first(out, (top + i, j), sums, count)


@inline
def _is_dense(band: Any, height: int, depth: int) -> bool:
    """Judge by a few rows: both routes give the same sums."""
    n_set = 0
    for i in range(4):
        for k in range(depth):
            n_set += band[i * height // 4, k] != 0
    return height >= 4 and n_set > 4 * depth * _DENSE_SHARE


@subroutine
def _multiply_parts(
    first: int, last: int, thread: int, left: Any, right: Any, bias: Any, squash: bool,
    scale: Any, out: Any, part_height: int, part_width: int,
) -> None:  # fmt: skip
    n_rows, n_columns = out.shape
    n_across = -(-n_columns // part_width)
    band = scratch(_BAND, _DEPTH, float32)
    for part in range(first, last):
        top, start = part // n_across * part_height, part % n_across * part_width
        height, stop = min(part_height, n_rows - top), min(start + part_width, n_columns)
        for i in range(top, top + height):
            for j in range(start, stop, LANES):
                count = stop - j if bias.shape[0] > 0 else 0
                values = load_first(bias, (min(i, bias.shape[0] - 1), j), LANES, count)
                store_first(out, (i, j), values, stop - j)
        for inner in range(0, left.shape[1], _DEPTH):
            depth = min(_DEPTH, left.shape[1] - inner)
            _copy_panel(left, top, inner, height, depth, band)
            for k in range(0, min(depth, scale.shape[0]), LANES):
                factors = load_first(scale, inner + k, LANES, depth - k)
                for i in range(height):
                    store(band, (i, k), load(band, (i, k), LANES) * factors)
            if right.strides[1] != 4 or _is_dense(band, height, depth):
                _add_dense(band, height, right, inner, depth, out, top, start, stop)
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
    squash: bool, scale: Floats, out: Matrix,
) -> None:  # fmt: skip
    n_rows, n_columns = out.shape
    n_down = -(-n_rows // (_BAND if n_rows >= n_threads * _BAND else _BAND // 2))
    height = -(-n_rows // (n_down * LANES)) * LANES
    n_down = -(-n_rows // height)
    # With few bands, share out columns: each thread then reads only its part of the right factor.
    by_rows = n_down >= 4 * n_threads or (n_down % n_threads == 0 and n_columns <= 4 * n_rows)
    n_across = 1 if by_rows else n_threads
    width = -(-n_columns // (n_across * WIDE)) * WIDE
    n_parts = n_down * -(-n_columns // width)
    arguments = left, right, bias, squash, scale, out, height, width
    spread(n_threads, loop, n_parts, _multiply_parts, arguments)


def multiply(
    left: NDArray[np.float32],
    right: NDArray[np.float32],
    out: NDArray[np.float32],
    bias: NDArray[np.float32] = _NO_BIAS,
    squash: bool = False,
    scale: NDArray[np.float32] = _NO_SCALE,
) -> None:
    """Write `left @ right + bias`, or with `squash` its sigmoid, to `out`, which is not empty.

    `bias` has one row or as many as `out`, and may be `out`. Both are contiguous along their rows.
    `scale` multiplies the columns of `left`.
    """
    work = left.shape[1] * (out.size + 8 * out.shape[1])
    _multiply(*crew(work), left, right, bias, squash, scale, out)
