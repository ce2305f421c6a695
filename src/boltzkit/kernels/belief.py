"""Recognition's paths up a belief net of bits, and chains that fill its gaps.

A thread takes one row through all its paths and keeps every field, so a new path costs only the
weights of the units in which it differs from the last.

Layers lie side by side, each padded to `TILE`. A net is three such rows: the units' `STATES`, and
their fields from above (`DOWN`; for the top's visible layer, its bias) and from below (`UP`). A
unit's row of weights has those to the layer below it, and then those to the layer above.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import boolean, float32, int32, int64, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import (
    ConstMatrix,
    Floats,
    Longs,
    Rows,
    Schedules,
    Table,
    inline,
    kernel,
    subroutine,
)
from boltzkit.kernels.functions import sigmoid, softplus
from boltzkit.kernels.noise import STATE_WORDS, resume, seed, suspend, uniform
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import (
    LANES,
    absolute,
    load,
    load_first,
    lowest_bit,
    scratch,
    store,
    store_first,
    to_bits,
    total,
    where,
    zeros,
)

Memory = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
TILE, _STRETCH = 64, 1024
# The columns of the table of layers: where each starts, its size, and where its weights start.
START, SIZE, FIRST_WEIGHT = range(3)
STATES, DOWN, UP, _NEW, _DATA, _TOTAL, _SAVED = range(7)
N_ROWS = _SAVED + 3


@subroutine
def _take_new(layers: Any, weights: Any, k: int, net: Any) -> None:
    """Give layer `k` the states in `_NEW`, and pass the changes on to the fields beside it."""
    places, changes = scratch(1, _STRETCH, int32)[0], scratch(1, _STRETCH, float32)[0]
    start, above, below = layers[k, START], layers[k + 1, START], layers[max(k - 1, 0), START]
    width = layers[k + 2, START] - above + start - below
    for first in range(start, above, _STRETCH):
        n_changed = 0
        for at in range(first, min(first + _STRETCH, above), TILE):
            bits = to_bits(
                absolute(load(net, (_NEW, at), TILE) - load(net, (STATES, at), TILE)) > 0
            )
            while bits != 0:
                unit = at + lowest_bit(bits)
                places[n_changed], changes[n_changed] = unit, net[_NEW, unit] - net[STATES, unit]
                net[STATES, unit] = net[_NEW, unit]
                bits &= bits - 1
                n_changed += 1
        # A few rows at a time, which the processor can then fetch ahead.
        for top in range(0, n_changed, 8):
            for j in range(0, width, TILE):
                is_up = below + j >= start
                to = DOWN + is_up, below + j + is_up * (above - start)
                sums, origin = load(net, to, TILE), layers[k, FIRST_WEIGHT] + j - start * width
                for n in range(top, min(top + 8, n_changed)):
                    sums += load(weights, origin + places[n] * width, TILE) * changes[n]
                store(net, to, sums)


@subroutine
def _draw(layers: Any, k: int, source: int, net: Any, generator: Any) -> None:
    a, b, c, d = resume(generator)
    for at in range(layers[k, START], layers[k, START] + layers[k, SIZE], LANES):
        u, a, b, c, d = uniform(a, b, c, d)
        is_on = u < sigmoid(load(net, (source, at), LANES))
        store(net, (_NEW, at), where(is_on, 1, 0))
    suspend(generator, a, b, c, d)


@subroutine
def _propose(layers: Any, weights: Any, net: Any, generator: Any) -> None:
    for k in range(1, layers.shape[0] - 2):
        _draw(layers, k, int64(UP), net, generator)
        _take_new(layers, weights, k, net)


@subroutine
def _log_chance(net: Any, source: int, start: int, stop: int, skips_gaps: bool) -> float:
    sums = zeros(LANES, float32)
    for at in range(start, stop, LANES):
        field = load(net, (source, at), LANES)
        terms = load(net, (STATES, at), LANES) * field - softplus(field)
        sums += where(load(net, (_DATA, at), LANES) > -1, terms, 0) if skips_gaps else terms
    return total(sums)


@subroutine
def _log_weight(layers: Any, net: Any, skips_gaps: bool) -> float:
    """log p(path) - log q(path | data) + log Z."""
    result, top = 0.0, layers.shape[0] - 2
    for k in range(top + 1):
        start, stop = layers[k, START], layers[k, START] + layers[k, SIZE]
        if k < top - 1:
            result += _log_chance(net, int64(DOWN), start, stop, skips_gaps and k == 0)
        elif k < top:
            for unit in range(start, stop, LANES):
                result += total(load(net, (STATES, unit), LANES) * load(net, (DOWN, unit), LANES))
        if k > 0:  # The top's hidden states stay zero, which sums them out.
            result -= _log_chance(net, int64(UP), start, stop, boolean(False))
    return result


@subroutine
def _take_gaps(layers: Any, weights: Any, source: int, net: Any) -> None:
    """Make the visible layer the data, with the values in the row `source` where it has NaN."""
    for at in range(0, layers[0, SIZE], LANES):
        data = load(net, (_DATA, at), LANES)
        store(net, (_NEW, at), where(data > -1, data, load(net, (source, at), LANES)))
    _take_new(layers, weights, int64(0), net)


@inline
def _copy(source: Any, first: int, net: Any, place: int) -> None:
    for row in range(3):
        for at in range(0, net.shape[1], LANES):
            store(net, (place + row, at), load(source, (first + row, at), LANES))


@subroutine
def _fill(layers: Any, weights: Any, n_rounds: int, net: Any, generator: Any) -> None:
    """Leave a draw in the visible states, and their means in `_TOTAL`."""
    n_greedy, lanes = n_rounds // 4, scratch(1, LANES, float32)[0]
    _propose(layers, weights, net, generator)
    for number in range(n_rounds):
        _draw(layers, int64(0), int64(DOWN), net, generator)
        _take_gaps(layers, weights, int64(_NEW), net)
        if number < n_greedy:
            _propose(layers, weights, net, generator)
            continue
        for at in range(0, layers[0, SIZE], LANES):
            means = sigmoid(load(net, (DOWN, at), LANES)) / (n_rounds - n_greedy)
            store(net, (_TOTAL, at), load(net, (_TOTAL, at), LANES) + means)
        _copy(net, 0, net, _SAVED)
        before = _log_weight(layers, net, boolean(False))
        _propose(layers, weights, net, generator)
        u, a, b, c, d = uniform(*resume(generator))
        suspend(generator, a, b, c, d)
        store(lanes, 0, u)
        if math.log(lanes[0]) > _log_weight(layers, net, boolean(False)) - before:
            _copy(net, _SAVED, net, 0)


@subroutine
def _walk_rows(
    first: int, last: int, thread: int, key: int, streams: Any, model: Any, data: Any,
    n_rounds: int, as_mean: bool, whole: Any, log_weights: Any, memory: Any,
) -> None:  # fmt: skip
    (layers, weights, empty), net, width = model, memory[thread], data.shape[1]
    generator = scratch(1, STATE_WORDS, int32)[0]
    for row in range(first, last):
        seed(generator, key, streams[row])
        _copy(empty, 0, net, 0)
        sums = zeros(LANES, float32)
        for at in range(0, width, LANES):
            values = load_first(data, (row, at), LANES, width - at)
            sums += values
            store(net, (_DATA, at), values)
            store(net, (_TOTAL, at), zeros(LANES, float32))
        _take_gaps(layers, weights, int64(_TOTAL), net)
        if math.isnan(total(sums)):
            _fill(layers, weights, n_rounds, net, generator)
            _take_gaps(layers, weights, _TOTAL if as_mean else STATES, net)
        for at in range(0, width, LANES):
            store_first(whole, (row, at), load(net, (STATES, at), LANES), width - at)
        for path in range(log_weights.shape[1]):
            _propose(layers, weights, net, generator)
            log_weights[row, path] = _log_weight(layers, net, boolean(True))


@kernel
def walk(
    n_threads: int, loop: int, key: int, streams: Longs, layers: Table, weights: Floats,
    empty: Rows, data: ConstMatrix, n_rounds: int, as_mean: bool, whole: Rows,
    log_weights: Schedules, memory: Memory,
) -> None:  # fmt: skip
    """Fill each row's gaps into `whole`, and then weigh a path for each column of `log_weights`.

    `layers` ends with the top's hidden layer and one of no units. `empty` is the net with all units
    off, and fields far below zero in its padding. `memory` is zeros, as (thread, `N_ROWS`, unit).
    """
    arguments = (
        key, streams, (layers, weights, empty), data, n_rounds, as_mean, whole, log_weights, memory,
    )  # fmt: skip
    spread(n_threads, loop, data.shape[0], _walk_rows, arguments)
