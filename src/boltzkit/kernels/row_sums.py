"""Adding up packed rows: those that a set of bits picks out, or each times an amount.

A `matrix` is (numbers, start, height, width, step, depth): it is packed from `numbers[start]` on,
in units of `step`, and no `depth` of its rows overflow 16 bits when added. The functions that add
take a group of lists, each with its own row of `sums`.
"""

from typing import Any

from numba import float32, int16, uint64

from boltzkit.kernels.compiler import inline, subroutine
from boltzkit.kernels.packing import LINE, STRIP, strip_at
from boltzkit.kernels.simd import (
    LANES,
    absolute,
    add_product,
    convert,
    load,
    lowest_bit,
    store,
    to_bits,
    zeros,
)

WORD = 64
# The most bits that one list of picks covers, and the most lists in a group.
CHUNK, GROUP = 1024, 64
# A list has the rows to add from its start up, those to subtract from `CHUNK` down, and then how
# many there are of each.
N_ADDED, N_TAKEN, LIST = CHUNK, CHUNK + 1, CHUNK + 16
_SCALED, _DENSE_SHARE = STRIP // 2, 0.6


@inline
def list_picks(picked: Any, signs: Any, word: int, first: int, last: int, picks: Any) -> None:
    """List the set bits from `first` to `last` of `picked[word:]`, to add where `signs` is set."""
    front, back = 0, CHUNK - 1
    for unit in range(first, last, WORD):
        left, state = picked[word + unit // WORD], signs[word + unit // WORD]
        while left != 0:
            place = lowest_bit(left)
            left &= left - 1
            # Writing to both ends spares a branch that cannot be foreseen.
            picks[uint64(front)] = picks[uint64(back)] = unit + place
            is_added = (state >> place) & 1
            front, back = front + is_added, back + is_added - 1
    picks[N_ADDED], picks[N_TAKEN] = front, CHUNK - 1 - back


def _adder(lanes: int) -> Any:
    @subroutine
    def add(numbers: Any, at: int, step: float, depth: int, lists: Any, sums: Any, to: int) -> None:
        for c in range(sums.shape[0]):
            n_added, n_taken = lists[c, N_ADDED], lists[c, N_TAKEN]
            while n_added + n_taken > 0:
                change, more = zeros(lanes, int16), max(0, n_added - depth)
                for n in range(more, n_added):
                    change += load(numbers, at + lists[c, uint64(n)] * lanes, lanes)
                fewer = max(0, n_taken - depth + n_added - more)
                for n in range(CHUNK - n_taken, CHUNK - fewer):
                    change -= load(numbers, at + lists[c, uint64(n)] * lanes, lanes)
                store(sums, (c, to), load(sums, (c, to), lanes) + convert(change, float32) * step)
                n_added, n_taken = more, fewer

    return add


# LLVM makes slow code of a vector whose length is not a power of two.
_ADDERS = {lanes: _adder(lanes) for lanes in (STRIP, 4 * LINE, 2 * LINE, LINE)}
_add_strip, _add_four, _add_two, _add_line = (_ADDERS[n] for n in (STRIP, 4 * LINE, 2 * LINE, LINE))


@inline
def add_rows(matrix: Any, lists: Any, sums: Any, to: int) -> None:
    """Add and subtract the listed rows, into the columns of `sums` from `to` on."""
    numbers, start, height, width, step, depth = matrix
    left = 0
    while left < width:
        lanes = strip_at(numbers, start, height, width, left)[0].shape[1]
        at = start + left * height
        if lanes == STRIP:
            _add_strip(numbers, at, step, depth, lists, sums, to + left)
        elif lanes == 4 * LINE:
            _add_four(numbers, at, step, depth, lists, sums, to + left)
        elif lanes == 2 * LINE:
            _add_two(numbers, at, step, depth, lists, sums, to + left)
        else:
            _add_line(numbers, at, step, depth, lists, sums, to + left)
        left += lanes


@inline
def list_changes(amounts: Any, first: int, last: int, picks: Any) -> None:
    """List the places from `first` to `last` whose amount is not zero."""
    n_picks = 0
    for unit in range(first, last, WORD):
        left = to_bits(absolute(load(amounts, unit, WORD)) > 0)
        while left != 0:
            picks[uint64(n_picks)] = unit + lowest_bit(left)
            left &= left - 1
            n_picks += 1
    picks[N_ADDED] = n_picks


def _scaled_adder(lanes: int) -> Any:
    @inline
    def add(
        strip: Any, column: int, step: float, lists: Any, amounts: Any, sums: Any, to: int
    ) -> None:
        for c in range(sums.shape[0]):
            change = zeros(lanes, float32)
            for n in range(lists[c, N_ADDED]):
                row = uint64(lists[c, n])
                line = convert(load(strip, (row, column), lanes), float32)
                change = add_product(change, line, amounts[c, row])
            store(sums, (c, to), load(sums, (c, to), lanes) + change * step)

    return add


_add_scaled_half, _add_scaled_line = map(_scaled_adder, (_SCALED, LINE))


@inline
def _add_all_rows(
    strip: Any, column: int, step: float, span: Any, amounts: Any, sums: Any, to: int
) -> None:
    """Five lists at a time share the turning of each row into floats. The sums are the same."""
    last = sums.shape[0] - 1
    for c in range(0, last + 1, 5):
        c1, c2, c3, c4 = min(c + 1, last), min(c + 2, last), min(c + 3, last), min(c + 4, last)
        sum0 = sum1 = sum2 = sum3 = sum4 = zeros(LANES, float32)
        for row in range(uint64(span[0]), uint64(span[1])):
            line = convert(load(strip, (row, column), LANES), float32)
            sum0 = add_product(sum0, line, amounts[c, row])
            sum1 = add_product(sum1, line, amounts[c1, row])
            sum2 = add_product(sum2, line, amounts[c2, row])
            sum3 = add_product(sum3, line, amounts[c3, row])
            sum4 = add_product(sum4, line, amounts[c4, row])
        for n, change in enumerate((sum0, sum1, sum2, sum3, sum4)):
            if c + n <= last:
                store(sums, (c + n, to), load(sums, (c + n, to), LANES) + change * step)


@subroutine
def add_scaled_rows(matrix: Any, lists: Any, span: Any, amounts: Any, sums: Any, to: int) -> None:
    """As `add_rows`, with each listed row times its entry in that list's row of `amounts`.

    The lists cover the rows in `span`.
    """
    numbers, start, height, width, step, _ = matrix
    column, n_listed = 0, 0
    for c in range(sums.shape[0]):
        n_listed += lists[c, N_ADDED]
    is_dense = n_listed > _DENSE_SHARE * (span[1] - span[0]) * (sums.shape[0] + 3)
    while column < width:
        strip, left = strip_at(numbers, start, height, width, column)
        if is_dense:
            _add_all_rows(strip, column - left, step, span, amounts, sums, to + column)
            column += LANES
        elif strip.shape[1] >= _SCALED:
            _add_scaled_half(strip, column - left, step, lists, amounts, sums, to + column)
            column += _SCALED
        else:
            _add_scaled_line(strip, column - left, step, lists, amounts, sums, to + column)
            column += LINE
