"""Finding the rows of an alignment that are close relatives."""

from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import Longs, inline, kernel, subroutine
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import count_bits, load, to_bits

# Symbols are from 0 to 127, and rows are padded with zeros to a multiple of `SITES`.
Symbols = Annotated[NDArray[np.int8], types.int8[:, ::1]]
SITES = 64


@inline
def _are_close(rows: Any, first: int, second: int, most_changes: int) -> bool:
    n_changes = 0
    for site in range(0, rows.shape[1], SITES):
        differ = load(rows, (first, site), SITES) ^ load(rows, (second, site), SITES)
        n_changes += count_bits(to_bits(differ > 0))
        if n_changes > most_changes:
            return False
    return True


@subroutine
def _count_for_rows(
    first: int, last: int, thread: int, rows: Any, copies: Any, most_changes: int, out: Any
) -> None:
    # The others are taken in tiles that stay in the cache.
    tile = max(1, 2**15 // rows.shape[1])
    for top in range(0, rows.shape[0], tile):
        for row in range(first, last):
            n_close = 0
            for other in range(top, min(top + tile, rows.shape[0])):
                n_close += copies[other] * _are_close(rows, row, other, most_changes)
            out[row] += n_close


@kernel
def count_relatives(
    n_threads: int, loop: int, rows: Symbols, copies: Longs, most_changes: int, out: Longs
) -> None:
    """Add to `out` the `copies` of all rows within `most_changes` of each, itself included."""
    spread(n_threads, loop, rows.shape[0], _count_for_rows, (rows, copies, most_changes, out))


@inline
def _root(parents: Any, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel
def link_relatives(rows: Symbols, most_changes: int, parents: Longs) -> None:
    """Turn `parents`, which counts up, into the first row of each row's family."""
    for row in range(rows.shape[0]):
        for other in range(row):
            if _are_close(rows, row, other, most_changes):
                one, another = _root(parents, row), _root(parents, other)
                parents[max(one, another)] = min(one, another)
    for row in range(rows.shape[0]):
        parents[row] = _root(parents, row)
