"""Grouping ratings by row or by column, and dealing a batch of them into inputs and targets."""

from typing import Annotated

import numpy as np
from numba import float32, int32, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import Longs, kernel
from boltzkit.kernels.noise import STATE_WORDS, resume, seed, uniform
from boltzkit.kernels.simd import LANES, scratch, store

Codes = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
Levels = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Places = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Ints = Annotated[NDArray[np.int32], types.int32[::1]]
Bytes = Annotated[NDArray[np.uint8], types.uint8[::1]]


@kernel
def _counting_sort(codes: Codes, starts: Longs, order: Longs) -> None:
    for at in range(codes.shape[0]):
        starts[codes[at]] += 1
    for group in range(1, starts.shape[0]):
        starts[group] += starts[group - 1]
    for at in range(codes.shape[0] - 1, -1, -1):
        starts[codes[at]] -= 1
        order[starts[codes[at]]] = at


def group_by(codes: Codes, n_groups: int) -> tuple[Longs, Longs]:
    """A stable sort: `order[starts[g] : starts[g + 1]]` are the places of the code g."""
    starts, order = np.zeros(n_groups + 1, np.int64), np.empty(len(codes), np.int64)
    _counting_sort(codes, starts, order)
    return starts, order


@kernel
def drop_repeats(starts: Longs, order: Longs, columns: Codes, latest: Longs) -> None:
    """Keep the last place of each column in each group, and close the gaps in `order`."""
    n_kept = 0
    for group in range(starts.shape[0] - 1):
        first, last = starts[group], starts[group + 1]
        starts[group] = n_kept
        for at in range(first, last):
            latest[columns[order[at]]] = at
        for at in range(first, last):
            if latest[columns[order[at]]] == at:
                order[n_kept] = order[at]
                n_kept += 1
    starts[starts.shape[0] - 1] = n_kept


@kernel
def deal(
    rows: Places, all_starts: Places, all_columns: Codes, all_levels: Levels, chance: float,
    key: int, starts: Places, splits: Longs, columns: Ints, levels: Bytes,
) -> None:  # fmt: skip
    """Copy `rows`. With this `chance` a rating goes before its row's split, and otherwise after."""
    state, draws = scratch(1, STATE_WORDS, int32)[0], scratch(1, LANES, float32)[0]
    seed(state, key, 0)
    a, b, c, d = resume(state)
    for number in range(rows.shape[0]):
        front, back, source = starts[number], starts[number + 1] - 1, all_starts[rows[number]]
        for step in range(back + 1 - front):
            if step % LANES == 0:
                noise, a, b, c, d = uniform(a, b, c, d)
                store(draws, 0, noise)
            # Writing to both ends costs less than a branch that cannot be predicted.
            columns[front] = columns[back] = all_columns[source + step]
            levels[front] = levels[back] = all_levels[source + step]
            is_input = draws[step % LANES] < chance
            front, back = front + is_input, back - 1 + is_input
        splits[number] = front
