"""The dense part of a product: a band of the left factor times panels of the right one.

In the rough form both are rounded to integers, in units that belong to each row of the band and
each column of the panel. Two of those fill the place of one float, and are multiplied at once.
"""

from typing import Any

from numba import float32, int16, int32

from boltzkit.kernels.compiler import inline, subroutine
from boltzkit.kernels.functions import ROUNDER
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    add_pair_products,
    add_product,
    as_matrix,
    convert,
    largest,
    load,
    load_first,
    prefetch,
    reinterpret,
    scratch,
    store,
    store_first,
    transpose_tile,
    where,
    zeros,
)

BAND = 128  # Rows of the result that share one pass over the right factor.
DEPTH = 256  # Inner indices in one pass.
# A band's memory has whole sixes of rows, which do not share sets of the cache.
BAND_ROWS, BAND_WIDTH = BAND + 4, DEPTH + LANES
# `DEPTH` products of these fit in 32 bits.
_BAND_LEVELS, _PANEL_LEVELS, _TINY = 4095, 2047, 1e-30


@subroutine
def copy_panel(source: Any, top: int, left: int, height: int, width: int, panel: Any) -> None:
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


@inline
def _higher(peaks: Any, values: Any) -> Any:
    return where(absolute(values) > peaks, absolute(values), peaks)


@inline
def _round_band(band: Any, height: int, depth: int) -> None:
    """Each row's unit goes after its end."""
    for i in range(height):
        peaks = zeros(LANES, float32) + _TINY
        for k in range(0, depth, LANES):
            peaks = _higher(peaks, load(band, (i, k), LANES))
        band[i, DEPTH] = unit = largest(peaks) / _BAND_LEVELS
        for k in range(0, depth, LANES):
            levels = reinterpret(load(band, (i, k), LANES) * (1 / unit) + ROUNDER, int32)
            store(band, (i, k // 2), reinterpret(convert(levels, int16), float32))


def _panel_adder(lanes: int, is_rough: bool) -> Any:
    number = int32 if is_rough else float32

    @inline
    def prepare(panel: Any, depth: int) -> Any:
        peaks = zeros(lanes, float32) + _TINY
        for k in range(depth):
            peaks = _higher(peaks, load(panel, (k, 0), lanes))
        scales = _PANEL_LEVELS / peaks
        for k in range(0, depth, 2):  # Past an odd end, the band has a zero.
            low = reinterpret(load(panel, (k, 0), lanes) * scales + ROUNDER, int32)
            high = reinterpret(load(panel, (k + 1, 0), lanes) * scales + ROUNDER, int32)
            store(panel, (k // 2, 0), reinterpret(((low << 16) >> 16) | (high << 16), float32))
        return 1 / scales

    add_term = add_pair_products if is_rough else add_product

    @inline
    def add(band: Any, panel: Any, ahead: Any, out: Any, top: int, j: int, count: int) -> None:
        """`ahead` is the next panel's source, which is fetched meanwhile."""
        height, depth = band.shape[0], ahead.shape[0]
        share = depth * 6 // height + 1 if ahead.strides[1] == 4 else 0
        if is_rough:
            units = prepare(panel, depth)
        # Six rows keep enough sums in flight to hide the latency of each.
        for i in range(0, height, 6):
            for k in range(i // 6 * share, min(depth, (i // 6 + 1) * share)):
                for column in range(LANES - 1, lanes, LANES):
                    prefetch(ahead, (k, column), 0)
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = zeros(lanes, number)
            rows = as_matrix(band, i * BAND_WIDTH, 6, BAND_WIDTH)
            for k in range((depth + is_rough) >> is_rough):
                line = load(panel, (k, 0), lanes)
                sum0 = add_term(sum0, line, rows[0, k])
                sum1 = add_term(sum1, line, rows[1, k])
                sum2 = add_term(sum2, line, rows[2, k])
                sum3 = add_term(sum3, line, rows[3, k])
                sum4 = add_term(sum4, line, rows[4, k])
                sum5 = add_term(sum5, line, rows[5, k])
            for n, sums in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
                if i + n < height:
                    total = load_first(out, (top + i + n, j), lanes, count)
                    if is_rough:
                        total += convert(sums, float32) * units * rows[n, DEPTH]
                    else:
                        total += sums
                    store_first(out, (top + i + n, j), total, count)

    return add


def _band_adder(is_rough: bool) -> Any:
    add_narrow = _panel_adder(LANES, is_rough)
    add_wide = _panel_adder(WIDE, is_rough) if WIDE > LANES else add_narrow

    @subroutine
    def add(
        band: Any, height: int, right: Any, inner: int, depth: int, out: Any, top: int, left: int,
        stop: int,
    ) -> None:  # fmt: skip
        panel = scratch(DEPTH, WIDE, float32)
        for i in range(height, -(-height // 6) * 6):  # Stale numbers could be slow denormals.
            for k in range(0, depth, LANES):
                store(band, (i, k), zeros(LANES, float32))
        if is_rough:
            _round_band(band, height, depth)
        for j in range(left, stop, WIDE):
            count, ahead = min(WIDE, stop - j), right[inner : inner + depth, j + WIDE :]
            copy_panel(right, inner, j, depth, count, panel)
            if WIDE == LANES or count > LANES:
                add_wide(band[:height], panel, ahead, out, top, j, count)
            else:
                add_narrow(band[:height], panel, ahead, out, top, j, count)

    return add


add_dense, add_rough = _band_adder(False), _band_adder(True)
