"""Rows of independent bits."""

from typing import Any

from numba import int32

from boltzkit.kernels.compiler import Longs, Rows, kernel, subroutine
from boltzkit.kernels.noise import STATE_WORDS, resume, seed, uniform
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, load_first, scratch, store_first, where

# Rows that share one stream of noise.
_GROUP = 64


@subroutine
def _draw_groups(
    first: int, last: int, thread: int, key: int, means: Any, chosen: Any, out: Any
) -> None:
    generator, width = scratch(1, STATE_WORDS, int32)[0], out.shape[1]
    for group in range(first, last):
        seed(generator, key, group)
        a, b, c, d = resume(generator)
        for row in range(group * _GROUP, min((group + 1) * _GROUP, out.shape[0])):
            for j in range(0, width, LANES):
                u, a, b, c, d = uniform(a, b, c, d)
                is_off = u > load_first(means, (chosen[row], j), LANES, width - j)
                store_first(out, (row, j), where(is_off, 0, 1), width - j)


@kernel
def draw_rows(n_threads: int, loop: int, key: int, means: Rows, chosen: Longs, out: Rows) -> None:
    """Draw each row of `out` from its `chosen` row of `means`."""
    spread(n_threads, loop, -(-out.shape[0] // _GROUP), _draw_groups, (key, means, chosen, out))
