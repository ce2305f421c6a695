"""Row sums of softpluses and of products, which free energies spend their time on."""

from typing import Any

from numba import float32

from boltzkit.kernels.compiler import ConstMatrix, Doubles, kernel, subroutine
from boltzkit.kernels.functions import softplus
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, add_product, from_bits, load_first, total, where, zeros

# Sums stay in float32 for this many terms.
_RUN = 8 * LANES


@subroutine
def _sum_rows(first: int, last: int, thread: int, fields: Any, out: Any) -> None:
    width = fields.shape[1]
    for row in range(first, last):
        result = 0.0
        for j in range(0, width, LANES):
            values = softplus(load_first(fields, (row, j), LANES, width - j))
            result += total(where(from_bits((1 << min(width - j, LANES)) - 1), values, 0))
        out[row] = result


@kernel
def sum_softplus(n_threads: int, loop: int, fields: ConstMatrix, out: Doubles) -> None:
    """Sum the softplus of each row of `fields`, which is contiguous along its rows."""
    spread(n_threads, loop, fields.shape[0], _sum_rows, (fields, out))


@subroutine
def _dot_rows(first: int, last: int, thread: int, left: Any, right: Any, out: Any) -> None:
    width = left.shape[1]
    for row in range(first, last):
        result, k = 0.0, min(row, right.shape[0] - 1)
        for start in range(0, width, _RUN):
            sums = zeros(LANES, float32)
            for j in range(start, min(start + _RUN, width), LANES):
                values = load_first(left, (row, j), LANES, width - j)
                sums = add_product(sums, values, load_first(right, (k, j), LANES, width - j))
            result += total(sums)
        out[row] = result


@kernel
def sum_products(
    n_threads: int, loop: int, left: ConstMatrix, right: ConstMatrix, out: Doubles
) -> None:
    """Both are contiguous along their rows, and `right` may have a single row."""
    spread(n_threads, loop, out.shape[0], _dot_rows, (left, right, out))
