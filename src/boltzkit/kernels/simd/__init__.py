"""A vector type for Numba, written as portable LLVM.

Numba widens scalar arithmetic to 64 bits, and its loop vectoriser will not hold an accumulator in
registers across rows. A `Vector` keeps its element type, and LLVM splits it into whatever
registers the CPU has. In arithmetic, a scalar takes the type of the vector beside it.
"""

from boltzkit.kernels.simd.arithmetic import (
    absolute,
    add_pair_products,
    add_product,
    convert,
    count_bits,
    from_bits,
    largest,
    lowest_bit,
    reinterpret,
    running_total,
    square_root,
    to_bits,
    total,
    where,
    zeros,
)
from boltzkit.kernels.simd.memory import (
    as_matrix,
    load,
    load_each,
    load_first,
    prefetch,
    scratch,
    store,
    store_first,
    transpose_tile,
)
from boltzkit.kernels.simd.vector import LANES, WIDE, Vector

__all__ = [
    "LANES",
    "WIDE",
    "Vector",
    "absolute",
    "add_pair_products",
    "add_product",
    "as_matrix",
    "convert",
    "count_bits",
    "from_bits",
    "largest",
    "load",
    "load_each",
    "load_first",
    "lowest_bit",
    "prefetch",
    "reinterpret",
    "running_total",
    "scratch",
    "square_root",
    "store",
    "store_first",
    "to_bits",
    "total",
    "transpose_tile",
    "where",
    "zeros",
]
