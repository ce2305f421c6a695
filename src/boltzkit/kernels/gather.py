"""Copying a batch's rows on the cores that will work on them."""

from typing import Any

from boltzkit.kernels.compiler import ConstMatrix, Longs, Matrix, kernel, subroutine
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, load_first, prefetch, store_first


@subroutine
def _copy_rows(first: int, last: int, thread: int, source: Any, rows: Any, out: Any) -> None:
    width = source.shape[1]
    for i in range(first, last):
        row, later = rows[i], rows[min(i + 2, last - 1)]
        for j in range(0, width, LANES):
            prefetch(source, (later, j), 0)
            store_first(out, (i, j), load_first(source, (row, j), LANES, width - j), width - j)


@kernel
def gather(n_threads: int, loop: int, source: ConstMatrix, rows: Longs, out: Matrix) -> None:
    """`out[:] = source[rows]`. Both matrices are contiguous along their rows."""
    spread(n_threads, loop, rows.shape[0], _copy_rows, (source, rows, out))
