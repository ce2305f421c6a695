"""Row sums of the softplus, which free energies spend their time on."""

from typing import Any

from boltzkit.kernels.compiler import ConstMatrix, Doubles, kernel, subroutine
from boltzkit.kernels.functions import softplus
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, from_bits, load_first, total, where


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
