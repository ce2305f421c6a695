"""Gibbs sweeps over the sites of a graph, one site after another.

As in `sweep`, a thread takes one chain through all its sweeps and keeps the input to every unit, so
only the units that change cost more than their draw. The noise of a stretch of two-valued units is
drawn ahead in vectors, as thresholds on their inputs.
"""

from typing import Annotated, Any

import numpy as np
from numba import float32, int32, types, uint64
from numpy.typing import NDArray

from boltzkit.kernels.compiler import (
    Doubles,
    Floats,
    Longs,
    Rows,
    Schedules,
    Table,
    inline,
    kernel,
    subroutine,
)
from boltzkit.kernels.draws import ABSENT, CHOICE, FIRST, KIND, LAST, SPINS, draw_bag, draw_choice
from boltzkit.kernels.functions import logarithm, sigmoid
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
    where,
    zeros,
)

Places = Annotated[NDArray[np.uint32], types.uint32[::1]]
# The most two-valued units in one run.
STRETCH = 512


@inline
def _pass_on(graph: Any, unit: Any, change: float, inputs: Any) -> None:
    starts, neighbours, weights = graph
    if starts.shape[0] > 0:
        for edge in range(uint64(starts[unit]), uint64(starts[unit + uint64(1)])):
            inputs[neighbours[edge]] += change * weights[edge]
    else:
        width = inputs.shape[0]
        for j in range(0, width, LANES):
            row = load(weights, unit * uint64(width) + uint64(j), LANES)
            store(inputs, j, load(inputs, j, LANES) + row * change)


@subroutine
def _draw_twos(run: Any, graph: Any, chain: Any, beta: float, share: float, is_back: bool) -> None:
    bias, base, inputs, state, means, generator, _ = chain
    first, count, low = run[FIRST], run[LAST] - run[FIRST], -1.0 * (run[KIND] == SPINS)
    memory = scratch(3, STRETCH, float32)
    offsets, lows, seen = memory[0], memory[1], memory[2]
    a, b, c, d = resume(generator)
    for at in range(0, count, LANES):
        cold = load(base, first + at, LANES)
        field = cold + (load(bias, first + at, LANES) - cold) * beta
        u, a, b, c, d = uniform(a, b, c, d)
        side, a, b, c, d = uniform(a, b, c, d)
        # Logistic noise as a size and a sign, so that both tails have the resolution near zero.
        size = logarithm(2 / u - 1) * (1 / (1 - low))
        store(offsets, at, where(side > 0.5, field + size, field - size))
        store(lows, at, where(field > ABSENT, low, 0))
    suspend(generator, a, b, c, d)
    gain = float32(beta)
    for n in range(count):
        at = uint64(count - 1 - n if is_back else n)
        unit = uint64(first) + at
        seen[at] = inputs[unit]
        new = max(float32(2) * float32(offsets[at] + gain * seen[at] > 0) - float32(1), lows[at])
        change = new - state[unit]
        if change != 0:
            state[unit] = new
            _pass_on(graph, unit, change, inputs)
    for at in range(0, count if share != 0 else 0, LANES):
        cold = load(base, first + at, LANES)
        rest = load(bias, first + at, LANES) - cold + load_first(seen, at, LANES, count - at)
        mean = sigmoid((cold + rest * beta) * (1 - low)) * (1 - low) + load(lows, at, LANES)
        mean = where(cold > ABSENT, mean, 0) * share + load(means, first + at, LANES) * (1 - share)
        store_first(means, first + at, mean, count - at)


@subroutine
def _draw_site(run: Any, graph: Any, chain: Any, beta: float, share: float) -> None:
    bias, base, inputs, state, means, generator, (fields, drawn) = chain
    first, last = run[FIRST], run[LAST]
    for unit in range(first, last, LANES):
        cold = load(base, unit, LANES)
        rest = load(bias, unit, LANES) - cold + load(inputs, unit, LANES)
        store(fields, unit, cold + rest * beta)
    if last - first <= 2 * LANES:
        u, a, b, c, d = uniform(*resume(generator))
        suspend(generator, a, b, c, d)
        lanes = scratch(1, LANES, float32)[0]
        store(lanes, 0, u)
        draw_choice(lanes[0], first, last - first, (fields, drawn, means), share)
    else:
        draw_bag(1, first, last, (fields, drawn, means), share, generator)
    for label in range(first, last):
        if drawn[label] != state[label]:
            _pass_on(graph, uint64(label), drawn[label] - state[label], inputs)
            state[label] = drawn[label]


@subroutine
def _slope(chain: Any, n_units: int) -> float:
    """How the log weight of a chain's state grows with beta."""
    bias, base, inputs, state, _, _, _ = chain
    slope = 0.0
    for first in range(0, n_units, STRETCH):
        terms = zeros(LANES, float32)
        for unit in range(first, min(first + STRETCH, n_units), LANES):
            rest = load(bias, unit, LANES) - load(base, unit, LANES)
            terms += load(state, unit, LANES) * (rest + load(inputs, unit, LANES) * 0.5)
        slope += total(terms)
    return slope


@subroutine
def _run_chains(
    first: int, last: int, thread: int, key: int, streams: Any, runs: Any, graph: Any, biases: Any,
    schedules: Any, mean_from: int, states: Any, means: Any, log_weights: Any, memory: Any,
) -> None:  # fmt: skip
    (bias, base), (betas, toward), n_runs = biases, schedules, runs.shape[0]
    generator, n_units = scratch(1, STATE_WORDS, int32)[0], runs[n_runs - 1, LAST]
    inputs, spare = memory[3 * thread], (memory[3 * thread + 1], memory[3 * thread + 2])
    for c in range(first, last):
        row, own = c * bias.shape[0] // states.shape[0], betas[min(c, betas.shape[0] - 1)]
        chain = bias[row], base[row], inputs, states[c], means[c], generator, spare
        seed(generator, key, streams[c])
        for unit in range(0, inputs.shape[0], LANES):
            store(inputs, unit, zeros(LANES, float32))
        for unit in range(n_units):
            if states[c, unit] != 0:
                _pass_on(graph, uint64(unit), states[c, unit], inputs)
        log_weight = 0.0
        for step in range(own.shape[0] - 1):
            old, beta = own[step], own[step + 1]
            share = 1 / (step - mean_from + 1) if step >= mean_from else 0.0
            if beta != old:
                log_weight += (beta - old) * _slope(chain, n_units)
            for n in range(n_runs):
                run = runs[n_runs - 1 - n if beta < old else n]
                if run[KIND] == CHOICE:
                    _draw_site(run, graph, chain, beta, share)
                else:
                    _draw_twos(run, graph, chain, beta, share, beta < old)
        if toward.shape[0] > 0:
            log_weight += (toward[c] - own[own.shape[0] - 1]) * _slope(chain, n_units)
        log_weights[c] = log_weight


@kernel
def sweep_graph(
    n_threads: int, loop: int, key: int, streams: Longs, runs: Table, starts: Places,
    neighbours: Places, weights: Floats, bias: Rows, base: Rows, betas: Schedules, toward: Doubles,
    mean_from: int, states: Rows, means: Rows, log_weights: Doubles, memory: Rows,
) -> None:  # fmt: skip
    """As `sweep`, for one layer whose rows are padded by two vectors or more.

    A unit's `neighbours` and `weights` lie between two of `starts`. With no `starts`, the weights
    are a symmetric matrix of padded rows. `memory` has three rows for each thread.
    """
    arguments = (
        key, streams, runs, (starts, neighbours, weights), (bias, base), (betas, toward), mean_from,
        states, means, log_weights, memory,
    )  # fmt: skip
    spread(n_threads, loop, states.shape[0], _run_chains, arguments)
