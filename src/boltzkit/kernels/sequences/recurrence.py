"""Recurrent cells through time, forward and back. A thread keeps its sequences throughout.

Matrices over time have a row for each frame, sequence by sequence. `LAGS` slides a window over
the sigmoids of its fields. An LSTM's state is its output and then its memory.
"""

from typing import Any

from numba import float32

from boltzkit.kernels.compiler import ConstMatrix, Rows, inline, kernel, subroutine
from boltzkit.kernels.functions import sigmoid
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import (
    LANES,
    WIDE,
    add_product,
    load,
    load_first,
    store,
    store_first,
    zeros,
)

LAGS, GRU, LSTM = range(3)
_TILE = max(2 * WIDE, 64)


@subroutine
def _times(left: Any, right: Any, out: Any, top: int, n_rows: int, spacing: Any) -> None:
    """Rows `top + i * spacing` of `left` times `right`, into the same rows of `out`.

    A step has too few rows to repay the packing of `right` that the general product does.
    """
    (depth, width), n_blocked = right.shape, n_rows - (n_rows % 4 == 1)
    n_tiled, alone = width - width % _TILE, top + n_blocked * spacing
    for j in range(0, n_tiled if n_blocked < n_rows else 0, _TILE):
        sums = zeros(_TILE, float32)
        for k in range(depth):
            sums = add_product(sums, load(right, (k, j), _TILE), left[alone, k])
        store(out, (alone, j), sums)
    last = top + (n_rows - 1) * spacing
    for j in range(0, width, WIDE):
        for i in range(0, n_blocked if j < n_tiled else n_rows, 4):
            r0 = top + i * spacing
            r1, r2 = min(r0 + spacing, last), min(r0 + 2 * spacing, last)
            r3 = min(r0 + 3 * spacing, last)
            sum0 = sum1 = sum2 = sum3 = zeros(WIDE, float32)
            for k in range(depth):
                if j + WIDE <= width:
                    line = load(right, (k, j), WIDE)
                else:
                    line = load_first(right, (k, j), WIDE, width - j)
                sum0 = add_product(sum0, line, left[r0, k])
                sum1 = add_product(sum1, line, left[r1, k])
                sum2 = add_product(sum2, line, left[r2, k])
                sum3 = add_product(sum3, line, left[r3, k])
            store_first(out, (r0, j), sum0, width - j)
            store_first(out, (r1, j), sum1, width - j)
            store_first(out, (r2, j), sum2, width - j)
            store_first(out, (r3, j), sum3, width - j)


@inline
def _tanh(x: Any) -> Any:
    return sigmoid(x + x) * 2 - 1


@inline
def _field(drive: Any, recurrent: Any, at: int, n: int) -> Any:
    return load_first(drive, at, LANES, n) + load_first(recurrent, at, LANES, n)


@subroutine
def _copy(source: Any, start: int, target: Any, at: int, count: int) -> None:
    for j in range(0, count, LANES):
        store_first(target, at + j, load_first(source, start + j, LANES, count - j), count - j)


@subroutine
def _gates(cell: int, size: int, drive: Any, recurrent: Any, gates: Any) -> None:
    """The sigmoids, and after them a GRU's or an LSTM's candidate."""
    n_squashed = size * (cell + 1)
    for j in range(0, n_squashed, LANES):
        n = n_squashed - j
        store_first(gates, j, sigmoid(_field(drive, recurrent, j, n)), n)
    for j in range(0, gates.shape[0] - n_squashed, LANES):
        n, at = size - j, n_squashed + j
        given = load_first(recurrent, at, LANES, n)
        if cell == GRU:
            given = given * load_first(gates, j, LANES, n)
        store_first(gates, at, _tanh(load_first(drive, at, LANES, n) + given), n)


@subroutine
def _advance(cell: int, size: int, gates: Any, before: Any, after: Any) -> None:
    if cell == LAGS:
        _copy(before, size, after, 0, before.shape[0] - size)
        _copy(gates, 0, after, before.shape[0] - size, size)
        return
    for j in range(0, size, LANES):
        n = size - j
        keep, third = (
            load_first(gates, size + j, LANES, n),
            load_first(gates, 2 * size + j, LANES, n),
        )
        if cell == GRU:
            store_first(after, j, third + keep * (load_first(before, j, LANES, n) - third), n)
        else:
            written = load_first(gates, j, LANES, n) * load_first(gates, 3 * size + j, LANES, n)
            memory = keep * load_first(before, size + j, LANES, n) + written
            store_first(after, j, third * _tanh(memory), n)
            store_first(after, size + j, memory, n)


@subroutine
def _run_forward(
    first: int, last: int, thread: int, cell: int, size: int, drives: Any, weights: Any,
    state: Any, before: Any, recurrent: Any, gates: Any,
) -> None:  # fmt: skip
    n_steps = drives.shape[0] // state.shape[0]
    for time in range(n_steps if first < last else 0):
        for lane in range(first, last):
            _copy(state[lane], 0, before[lane * n_steps + time], 0, state.shape[1])
        _times(before, weights, recurrent, first * n_steps + time, last - first, n_steps)
        for lane in range(first, last):
            row = lane * n_steps + time
            _gates(cell, size, drives[row], recurrent[row], gates[row])
            _advance(cell, size, gates[row], before[row], state[lane])


@kernel
def forward(
    n_threads: int, loop: int, cell: int, size: int, drives: Rows, weights: ConstMatrix,
    state: Rows, before: Rows, recurrent: Rows, gates: Rows,
) -> None:  # fmt: skip
    """Take `state` through `drives`, and keep each step's state, recurrent input and gates."""
    arguments = cell, size, drives, weights, state, before, recurrent, gates
    spread(n_threads, loop, state.shape[0], _run_forward, arguments)


@subroutine
def _retreat(cell: int, size: int, step: Any, carry: Any, of_drive: Any, of_input: Any) -> None:
    """Turn `carry`, the slope of the state after a step, into that of its direct path before."""
    before, recurrent, gates = step
    for j in range(0, size, LANES):
        n = size - j
        first = load_first(gates, j, LANES, n)
        if cell == LAGS:
            slope = load_first(carry, carry.shape[0] - size + j, LANES, n) * first * (1 - first)
            store_first(of_drive, j, slope, n)
            store_first(of_input, j, load_first(of_input, j, LANES, n) + slope, n)
            continue
        keep, third = (
            load_first(gates, size + j, LANES, n),
            load_first(gates, 2 * size + j, LANES, n),
        )
        slope = load_first(carry, j, LANES, n)
        if cell == GRU:
            of_third = slope * (1 - keep) * (1 - third * third)
            of_first = of_third * load_first(recurrent, 2 * size + j, LANES, n)
            of_keep = slope * (load_first(before, j, LANES, n) - third)
            store_first(of_input, 2 * size + j, of_third * first, n)
            store_first(carry, j, slope * keep, n)
        else:
            new, old = (
                load_first(gates, 3 * size + j, LANES, n),
                load_first(before, size + j, LANES, n),
            )
            shown = _tanh(keep * old + first * new)
            of_memory = load_first(carry, size + j, LANES, n) + slope * third * (1 - shown * shown)
            of_first, of_keep = of_memory * new, of_memory * old
            of_third, of_new = (
                slope * shown * third * (1 - third),
                of_memory * first * (1 - new * new),
            )
            store_first(of_input, 2 * size + j, of_third, n)
            store_first(of_input, 3 * size + j, of_new, n)
            store_first(of_drive, 3 * size + j, of_new, n)
            store_first(carry, j, zeros(LANES, float32), n)
            store_first(carry, size + j, of_memory * keep, n)
        store_first(of_drive, 2 * size + j, of_third, n)
        for slopes in (of_drive, of_input):
            store_first(slopes, j, of_first * first * (1 - first), n)
            store_first(slopes, size + j, of_keep * keep * (1 - keep), n)
    if cell == LAGS:
        for start in range(carry.shape[0] - size, 0, -size):
            _copy(carry, start - size, carry, start, size)
        for j in range(0, size, LANES):
            store_first(carry, j, zeros(LANES, float32), size - j)


@subroutine
def _run_backward(
    first: int, last: int, thread: int, cell: int, size: int, turned: Any, trace: Any, carry: Any,
    of_read: Any, of_drives: Any, of_recurrent: Any, passed: Any,
) -> None:  # fmt: skip
    (before, recurrent, gates), n_read = trace, turned.shape[1]
    n_steps = before.shape[0] // carry.shape[0]
    for time in range(n_steps - 1 if first < last else -1, -1, -1):
        for lane in range(first, last):
            row = lane * n_steps + time
            step = before[row], recurrent[row], gates[row]
            _retreat(cell, size, step, carry[lane], of_drives[row], of_recurrent[row])
        if time == 0:
            break
        _times(of_recurrent, turned, passed, first * n_steps + time, last - first, n_steps)
        for lane in range(first, last):
            row = lane * n_steps + time
            for j in range(0, n_read, LANES):
                own = load_first(of_read, (row, j), LANES, (n_read - j) * (of_read.shape[0] > 0))
                total = _field(carry[lane], passed[row], j, n_read - j) + own
                store_first(carry, (lane, j), total, n_read - j)


@kernel
def backward(
    n_threads: int, loop: int, cell: int, size: int, turned: ConstMatrix, before: Rows,
    recurrent: Rows, gates: Rows, carry: Rows, of_read: Rows, of_drives: Rows, of_recurrent: Rows,
    passed: Rows,
) -> None:  # fmt: skip
    """Fill the slopes of the drives and of the recurrent inputs. `turned` is the weights, turned.

    `of_read` is empty, or the slope of the part of `before` that the weights read. For `LAGS`,
    `of_recurrent` comes with a slope of its own. `carry` starts as zeros; `passed` is spare room.
    """
    trace = before, recurrent, gates
    arguments = cell, size, turned, trace, carry, of_read, of_drives, of_recurrent, passed
    spread(n_threads, loop, carry.shape[0], _run_backward, arguments)
