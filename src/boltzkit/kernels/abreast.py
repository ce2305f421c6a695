"""Sparse graphs, with a row or a chain in each lane of a vector.

An edge is then one multiplication for all of them, and nothing branches on a draw. Rows are turned
into (unit, lane) on the way in, and back on the way out.
"""

from typing import Annotated, Any

import numpy as np
from numba import float32, float64, int32, int64, types, uint64
from numpy.typing import NDArray

from boltzkit.kernels.compiler import (
    ConstMatrix,
    Doubles,
    Floats,
    Longs,
    Matrix,
    Rows,
    Schedules,
    Table,
    inline,
    kernel,
    padded,
    subroutine,
)
from boltzkit.kernels.draws import ABSENT, FIRST, KIND, LAST, SPINS
from boltzkit.kernels.functions import decay
from boltzkit.kernels.graph import Places
from boltzkit.kernels.noise import STATE_WORDS, resume, seed, suspend, uniform
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import (
    LANES,
    load,
    load_first,
    scratch,
    store,
    store_first,
    total,
    transpose_tile,
    where,
    zeros,
)

Memory = Annotated[NDArray[np.float32], types.float32[:, :, :, ::1]]
_N_PARTS = 4


def memory_for(n_threads: int, n_units: int) -> Memory:
    """The last argument of these kernels. Only the parts that a call needs are ever touched."""
    size = n_threads * _N_PARTS * padded(n_units, LANES) * LANES
    memory = np.empty(size + LANES, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(n_threads, _N_PARTS, -1, LANES)


@subroutine
def _turn_in(source: Any, top: int, n_all: int, turned: Any) -> None:
    """From rows that `n_all` chains share evenly, those of the chains from `top` on."""
    tile, rows = scratch(LANES, LANES, float32), scratch(1, LANES, int64)[0]
    for lane in range(LANES):
        rows[lane] = min(top + lane, n_all - 1) * source.shape[0] // n_all
    for j in range(0, source.shape[1], LANES):
        for lane in range(LANES):
            store(tile, (lane, 0), load_first(source, (rows[lane], j), LANES, source.shape[1] - j))
        transpose_tile(tile, (0, 0), turned, (j, 0))


@subroutine
def _turn_out(turned: Any, top: int, target: Any) -> None:
    tile = scratch(LANES, LANES, float32)
    for j in range(0, target.shape[1], LANES):
        transpose_tile(turned, (j, 0), tile, (0, 0))
        for lane in range(min(LANES, target.shape[0] - top)):
            store_first(target, (top + lane, j), load(tile, (lane, 0), LANES), target.shape[1] - j)


@inline
def _input(graph: Any, states: Any, unit: int) -> Any:
    starts, neighbours, weights = graph
    sums = zeros(LANES, float32)
    for edge in range(uint64(starts[uint64(unit)]), uint64(starts[uint64(unit + 1)])):
        sums += load(states, (neighbours[edge], 0), LANES) * weights[edge]
    return sums


@inline
def _bias(bias: Any, turned: Any, unit: int) -> Any:
    if bias.shape[0] == 1:
        return zeros(LANES, float32) + bias[0, uint64(unit)]
    return load(turned, (unit, 0), LANES)


@subroutine
def _add_inputs(
    first: int, last: int, thread: int, graph: Any, states: Any, bias: Any, out: Any, memory: Any
) -> None:
    turned, fields = memory[thread, 0], memory[thread, 1]
    for top in range(first * LANES, last * LANES, LANES):
        _turn_in(states, top, states.shape[0], turned)
        if bias.shape[0] > 1:
            _turn_in(bias, top, states.shape[0], fields)
        for unit in range(states.shape[1]):
            store(fields, (unit, 0), _bias(bias, fields, unit) + _input(graph, turned, unit))
        _turn_out(fields, top, out)


@kernel
def add_inputs(
    n_threads: int, loop: int, starts: Places, neighbours: Places, weights: Floats,
    states: ConstMatrix, bias: ConstMatrix, out: Matrix, memory: Memory,
) -> None:  # fmt: skip
    """`bias`, of one row or of all, plus each unit's weighted sum of its neighbours' `states`."""
    arguments = (starts, neighbours, weights), states, bias, out, memory
    spread(n_threads, loop, -(-states.shape[0] // LANES), _add_inputs, arguments)


@subroutine
def _add_products(
    first: int, last: int, thread: int, pairs: Any, lower: Any, upper: Any, out: Any, memory: Any
) -> None:
    n_rows = lower.shape[0]
    left, right = memory[thread, 0], memory[thread, 1]
    for part in range(first, last):
        for top in range(part * LANES, n_rows, out.shape[0] * LANES):
            _turn_in(lower, top, n_rows, left)
            _turn_in(upper, top, n_rows, right)
            for edge in range(pairs.shape[1]):
                own = load_first(left, (pairs[0, edge], 0), LANES, n_rows - top)
                out[part, edge] += total(own * load(right, (pairs[1, edge], 0), LANES))


@kernel
def add_products(
    n_threads: int, loop: int, pairs: Table, lower: ConstMatrix, upper: ConstMatrix, out: Rows,
    memory: Memory,
) -> None:  # fmt: skip
    """Add up the products of each pair's ends. Each row of `out` gets a share of the rows."""
    spread(n_threads, loop, out.shape[0], _add_products, (pairs, lower, upper, out, memory))


@subroutine
def _sweep_run(
    run: Any, graph: Any, biases: Any, parts: Any, lanes: Any, generator: Any, share: float,
    is_back: bool,
) -> None:  # fmt: skip
    """`lanes` has each chain's beta, and gets the change in the slope of its log weight."""
    (bias, base), (states, means, own_bias, own_base) = biases, parts
    low, beta = float32(-1.0 * (run[KIND] == SPINS)), load(lanes, (0, 0), LANES)
    span, change = float32(1) - low, zeros(LANES, float32)
    a, b, c, d = resume(generator)
    for n in range(run[LAST] - run[FIRST]):
        unit = run[LAST] - 1 - n if is_back else run[FIRST] + n
        cold = _bias(base, own_base, unit)
        rest = _bias(bias, own_bias, unit) - cold + _input(graph, states, unit)
        field = (cold + rest * beta) * span
        odds, on = decay(field), zeros(LANES, float32) + 1
        likelier, rarer = where(field > 0, on, low), where(field > 0, low, on)
        u, a, b, c, d = uniform(a, b, c, d)
        new = where(cold > ABSENT, where(u + u * odds < odds, rarer, likelier), 0)
        change += (new - load(states, (unit, 0), LANES)) * rest
        store(states, (unit, 0), new)
        if share != 0:
            mean = where(cold > ABSENT, (likelier + rarer * odds) / (1 + odds), 0)
            store(means, (unit, 0), mean * share + load(means, (unit, 0), LANES) * (1 - share))
    suspend(generator, a, b, c, d)
    store(lanes, (1, 0), change)


@subroutine
def _sweep_groups(
    first: int, last: int, thread: int, key: int, streams: Any, runs: Any, graph: Any, biases: Any,
    schedules: Any, mean_from: int, states: Any, means: Any, log_weights: Any, memory: Any,
) -> None:  # fmt: skip
    (bias, base), (betas, toward), n_chains = biases, schedules, states.shape[0]
    turned, averaged = memory[thread, 0], memory[thread, 1]
    own_bias, own_base = memory[thread, 2], memory[thread, 3]
    words, lanes = scratch(2, STATE_WORDS, int32), scratch(2, LANES, float32)
    slopes, n_sweeps = scratch(1, LANES, float64)[0], betas.shape[1] - 1
    for top in range(first * LANES, last * LANES, LANES):
        n_lanes, is_weighed = min(LANES, n_chains - top), toward.shape[0] > 0
        for lane in range(LANES):
            chain = min(top + lane, n_chains - 1)
            seed(words[1], key, streams[chain])
            for word in range(0, STATE_WORDS, LANES):
                words[0, word + lane] = words[1, word]
            own = betas[min(chain, betas.shape[0] - 1)]
            for step in range(n_sweeps):
                is_weighed |= own[step] != own[step + 1]
            slopes[lane] = log_weights[chain] = lanes[0, lane] = 0
        _turn_in(states, top, n_chains, turned)
        if mean_from < n_sweeps:
            _turn_in(means, top, n_chains, averaged)
        if bias.shape[0] > 1:
            _turn_in(bias, top, n_chains, own_bias)
            _turn_in(base, top, n_chains, own_base)
        for n in range(runs.shape[0] * is_weighed):
            terms = zeros(LANES, float32)
            for unit in range(runs[n, FIRST], runs[n, LAST]):
                rest = _bias(bias, own_bias, unit) - _bias(base, own_base, unit)
                terms += load(turned, (unit, 0), LANES) * (rest + _input(graph, turned, unit) * 0.5)
            store(lanes, (1, 0), terms)
            for lane in range(LANES):
                slopes[lane] += lanes[1, lane]
        for step in range(n_sweeps):
            is_back = False
            for lane in range(n_lanes):
                own = betas[min(top + lane, betas.shape[0] - 1)]
                log_weights[top + lane] += (own[step + 1] - own[step]) * slopes[lane]
                lanes[0, lane], is_back = own[step + 1], own[step + 1] < own[step]
            share = 1 / (step - mean_from + 1) if step >= mean_from else 0.0
            for n in range(runs.shape[0]):
                run = runs[runs.shape[0] - 1 - n if is_back else n]
                parts = turned, averaged, own_bias, own_base
                _sweep_run(run, graph, biases, parts, lanes, words[0], share, is_back)
                for lane in range(LANES):
                    slopes[lane] += lanes[1, lane]
        for lane in range(n_lanes * (toward.shape[0] > 0)):
            beta = betas[min(top + lane, betas.shape[0] - 1), n_sweeps]
            log_weights[top + lane] += (toward[top + lane] - beta) * slopes[lane]
        _turn_out(turned, top, states)
        if mean_from < n_sweeps:
            _turn_out(averaged, top, means)


@kernel
def sweep_abreast(
    n_threads: int, loop: int, key: int, streams: Longs, runs: Table, starts: Places,
    neighbours: Places, weights: Floats, bias: Rows, base: Rows, betas: Schedules, toward: Doubles,
    mean_from: int, states: Rows, means: Rows, log_weights: Doubles, memory: Memory,
) -> None:  # fmt: skip
    """As `sweep_graph`, for two-valued units, and schedules that all fall at the same steps."""
    arguments = (
        key, streams, runs, (starts, neighbours, weights), (bias, base), (betas, toward), mean_from,
        states, means, log_weights, memory,
    )  # fmt: skip
    spread(n_threads, loop, -(-states.shape[0] // LANES), _sweep_groups, arguments)
