"""Adding up 16-bit rows: those that a set of bits picks out, or each times an amount."""

from typing import Any

from numba import float32, int16

from boltzkit.kernels.compiler import inline, subroutine
from boltzkit.kernels.packing import LINE
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    absolute,
    convert,
    load,
    lowest_bit,
    prefetch,
    store,
    to_bits,
    zeros,
)

WORD = 64
# The most bits that one list of picks covers.
CHUNK = 1024
_CACHED = 2**21
_TILE = 256 if WIDE > LANES else 128


@inline
def list_picks(picked: Any, signs: Any, word: int, first: int, last: int, picks: Any) -> int:
    """List the set bits from `first` to `last` of `picked[word:]`, and return their number.

    Row 0 of `picks` gets their places, and row 1 gets 1 where `signs` is set and -1 elsewhere.
    """
    n_picks = 0
    for unit in range(first, last, WORD):
        left, state = picked[word + unit // WORD], signs[word + unit // WORD]
        while left != 0:
            place = lowest_bit(left)
            left &= left - 1
            picks[0, n_picks], picks[1, n_picks] = unit + place, 2 * ((state >> place) & 1) - 1
            n_picks += 1
    return n_picks


@inline
def warm(numbers: Any) -> None:
    """Fetch rows that other cores wrote. In order they come much faster than as they are picked."""
    if numbers.shape[0] <= _CACHED:
        for at in range(0, numbers.shape[0], LINE):
            prefetch(numbers, at, 0)


def _adder(lanes: int) -> Any:
    @inline
    def add(matrix: Any, column: int, picks: Any, n_picks: int, sums: Any, at: int) -> None:
        numbers, start, width, step, depth = matrix
        for first in range(0, n_picks, depth):
            change = zeros(lanes, int16)
            for n in range(first, min(first + depth, n_picks)):
                change += load(numbers, start + column + picks[0, n] * width, lanes) * picks[1, n]
            old = load(sums, at + column, lanes)
            store(sums, at + column, old + convert(change, float32) * step)

    return add


# LLVM makes slow code of a vector whose length is not a power of two.
_add_tile, _add_four, _add_two, _add_line = map(_adder, (_TILE, 4 * LINE, 2 * LINE, LINE))


@subroutine
def add_rows(matrix: Any, columns: Any, picks: Any, n_picks: int, sums: Any, at: int) -> None:
    """Add a range of `columns` of the picked rows, signed, to `sums[at:]`.

    `matrix` is (numbers, start, width, step, depth): rows of `width` from `numbers[start]` on, in
    units of `step`, of which no `depth` overflow 16 bits when added.
    """
    column, stop = columns
    while column < stop:
        if column + _TILE <= stop:
            _add_tile(matrix, column, picks, n_picks, sums, at)
            column += _TILE
        elif column + 4 * LINE <= stop:
            _add_four(matrix, column, picks, n_picks, sums, at)
            column += 4 * LINE
        elif column + 2 * LINE <= stop:
            _add_two(matrix, column, picks, n_picks, sums, at)
            column += 2 * LINE
        else:
            _add_line(matrix, column, picks, n_picks, sums, at)
            column += LINE


@inline
def list_changes(amounts: Any, first: int, last: int, picks: Any) -> int:
    """List the places from `first` to `last` whose amount is not zero, and return their number."""
    n_picks = 0
    for unit in range(first, last, WORD):
        left = to_bits(absolute(load(amounts, unit, WORD)) > 0)
        while left != 0:
            picks[n_picks] = unit + lowest_bit(left)
            left &= left - 1
            n_picks += 1
    return n_picks


def _scaled_adder(lanes: int) -> Any:
    @inline
    def add(
        matrix: Any, column: int, picks: Any, n_picks: int, amounts: Any, sums: Any, at: int
    ) -> None:
        numbers, start, width, step, _ = matrix
        change = zeros(lanes, float32)
        for n in range(n_picks):
            row = load(numbers, start + column + picks[n] * width, lanes)
            change += convert(row, float32) * amounts[picks[n]]
        store(sums, at + column, load(sums, at + column, lanes) + change * step)

    return add


_SCALED_TILE = _TILE // 2
_add_scaled_tile, _add_scaled_line = map(_scaled_adder, (_SCALED_TILE, LINE))


@subroutine
def add_scaled_rows(
    matrix: Any, columns: Any, picks: Any, n_picks: int, amounts: Any, sums: Any, at: int
) -> None:
    """As `add_rows`, with each picked row times its entry in `amounts`."""
    column, stop = columns
    while column < stop:
        if column + _SCALED_TILE <= stop:
            _add_scaled_tile(matrix, column, picks, n_picks, amounts, sums, at)
            column += _SCALED_TILE
        else:
            _add_scaled_line(matrix, column, picks, n_picks, amounts, sums, at)
            column += LINE
