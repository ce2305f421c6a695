"""The product of a CSR matrix and a dense one, with the same sums as `product` gives."""

from typing import Annotated, Any

import numpy as np
from numba import float32, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import ConstMatrix, Matrix, kernel, subroutine
from boltzkit.kernels.functions import sigmoid
from boltzkit.kernels.panels import DEPTH
from boltzkit.kernels.parallel import crew, spread
from boltzkit.kernels.simd import LANES, add_product, load_first, store_first, zeros

Places = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Values = Annotated[NDArray[np.float32], types.Array(types.float32, 1, "C", readonly=True)]
_TILE = 4 * LANES


@subroutine
def _multiply_rows(
    first: int, last: int, thread: int, left: Any, right: Any, bias: Any, squash: bool, out: Any
) -> None:
    starts, columns, values = left
    for i in range(first, last):
        for j in range(0, out.shape[1], _TILE):
            count, n = out.shape[1] - j, starts[i]
            total = load_first(bias, (0, j), _TILE, count)
            while n < starts[i + 1]:
                sums, end = zeros(_TILE, float32), (columns[n] // DEPTH + 1) * DEPTH
                while n < starts[i + 1] and columns[n] < end:
                    sums = add_product(
                        sums, load_first(right, (columns[n], j), _TILE, count), values[n]
                    )
                    n += 1
                total += sums
            store_first(out, (i, j), total, count)
        for j in range(0, out.shape[1] * squash, LANES):
            count = out.shape[1] - j
            store_first(out, (i, j), sigmoid(load_first(out, (i, j), LANES, count)), count)


@kernel
def _multiply(
    n_threads: int, loop: int, starts: Places, columns: Places, values: Values, right: ConstMatrix,
    bias: ConstMatrix, squash: bool, out: Matrix,
) -> None:  # fmt: skip
    arguments = (starts, columns, values), right, bias, squash, out
    spread(n_threads, loop, out.shape[0], _multiply_rows, arguments)


def multiply_sparse(
    left: Any, rows: slice, right: NDArray[np.float32], out: NDArray[np.float32],
    bias: NDArray[np.float32], squash: bool = False,
) -> None:  # fmt: skip
    """As `multiply`, for some `rows` of `left`, whose columns are in order.

    `right` is contiguous along its rows, and `bias` has one row.
    """
    starts = left.indptr[rows.start : rows.stop + 1].astype(np.int64)
    own = slice(starts[0], starts[-1])
    columns, values = left.indices[own].astype(np.int64), left.data[own].astype(np.float32)
    team = crew((4 * len(values) + 20 * len(out)) * out.shape[1])
    _multiply(*team, starts - starts[0], columns, values, right, bias, squash, out)
