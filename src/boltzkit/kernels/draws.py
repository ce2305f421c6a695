"""Draws, means and normalisers of units whose states the sweep holds as numbers, not as bits.

A block of such units is a list of runs, each of one kind. All functions here take the rows of one
chain: its `fields`, its `states`, and `means`, which move by `share` toward the conditional ones.
"""

import math
from typing import Any

from numba import float32, int32

from boltzkit.kernels.compiler import inline, subroutine
from boltzkit.kernels.functions import decay, logarithm, mills_ratio, sigmoid, sine, softplus
from boltzkit.kernels.noise import resume, suspend, uniform
from boltzkit.kernels.simd import (
    LANES,
    count_bits,
    from_bits,
    largest,
    load,
    load_each,
    load_first,
    running_total,
    scratch,
    square_root,
    store,
    store_first,
    to_bits,
    total,
    where,
    zeros,
)

# The field of padding and of absent units, which keeps them at zero.
NEVER = -1e30
# The kinds of run. A choice is one draw among its units, and a bag is as many as its total.
BITS, SPINS, NORMALS, POSITIVES, CHOICE, BAG = range(6)
# The columns of the table of runs.
KIND, FIRST, LAST, FRAME = range(4)

ABSENT = NEVER / 2
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# Above this field, a normal proposal for a positive unit succeeds more often than an exponential.
_NORMAL_PROPOSAL = 0.47
_MOST_PROPOSALS = 64


@inline
def _leading(values: Any, count: int, otherwise: float) -> Any:
    return where(from_bits((1 << min(count, LANES)) - 1), values, otherwise)


@inline
def _average(means: Any, at: int, count: int, mean: Any, share: float) -> None:
    if share != 1:
        mean = mean * share + load(means, at, LANES) * (1 - share)
    store_first(means, at, mean, count)


@inline
def _normal(u: Any, v: Any) -> Any:
    """One half of a Box-Muller pair."""
    return square_root(logarithm(u) * -2) * sine((v - 0.5) * math.pi)


@inline
def _positive_mass(field: Any) -> Any:
    """The mass of exp(field x - x^2 / 2) over x > 0, divided by exp(field^2 / 2) if field > 0."""
    ratio = mills_ratio(field)
    return where(field > 0, _ROOT_TWO_PI - ratio * decay(field * field * 0.5), ratio)


@inline
def _draw_positive(field: Any, generator: Any) -> Any:
    """By rejection, with the exponential proposal of Robert (1995) for low fields."""
    a, b, c, d = resume(generator)
    scale = (square_root(field * field + 4) + field) * 0.5
    scale = where(field > -100, scale, -1 / field)
    drawn, is_normal = zeros(LANES, float32), field > _NORMAL_PROPOSAL
    for _ in range(_MOST_PROPOSALS):
        u, a, b, c, d = uniform(a, b, c, d)
        v, a, b, c, d = uniform(a, b, c, d)
        exponential = 0 - logarithm(u) * scale
        miss = exponential - scale
        exponential = where(v < decay(miss * miss * 0.5), exponential, 0)
        drawn = where(drawn > 0, drawn, where(is_normal, field + _normal(u, v), exponential))
        if to_bits(drawn > 0) == 2**LANES - 1:
            break
    suspend(generator, a, b, c, d)
    return drawn


@subroutine
def _draw_each(kind: int, first: int, last: int, rows: Any, share: float, generator: Any) -> None:
    fields, states, means = rows
    for unit in range(first, last, LANES):
        field = load_first(fields, unit, LANES, last - unit)
        is_present = field > ABSENT
        field = where(is_present, field, 0)
        if kind == POSITIVES:
            drawn = mean = _draw_positive(field, generator)
            if share != 0:
                height = where(field > 0, decay(field * field * 0.5), 1)
                mean = field + height / _positive_mass(field)
        else:
            a, b, c, d = resume(generator)
            u, a, b, c, d = uniform(a, b, c, d)
            if kind == NORMALS:
                v, a, b, c, d = uniform(a, b, c, d)
                drawn, mean = field + _normal(u, v), field
            else:
                low = -1.0 if kind == SPINS else 0.0
                field = field * (1 - low)
                odds = decay(field)
                drawn = where((u * odds + u < odds) ^ (field > 0), 1, low)
                mean = sigmoid(field) * (1 - low) + low
            suspend(generator, a, b, c, d)
        store_first(states, unit, where(is_present, drawn, 0), last - unit)
        if share != 0:
            _average(means, unit, last - unit, where(is_present, mean, 0), share)


@subroutine
def _draw_within(basis: Any, first: int, rows: Any, share: float, generator: Any) -> None:
    """Normal units that may only move along the rows of `basis`, which are orthonormal or zero."""
    fields, states, means = rows
    n_directions, size = basis.shape
    along, noisy = scratch(1, LANES, float32)[0], scratch(1, LANES, float32)[0]
    a, b, c, d = resume(generator)
    # The rows of a machine differ in their padding, which must not change the noise of later runs.
    _, next_a, next_b, next_c, next_d = uniform(b ^ 0x5BD1E995, c, d, a)
    suspend(generator, next_a, next_b, next_c, next_d)
    for top in range(0, n_directions, LANES):
        count = min(LANES, n_directions - top)
        u, a, b, c, d = uniform(a, b, c, d)
        v, a, b, c, d = uniform(a, b, c, d)
        store(noisy, 0, _normal(u, v))
        for k in range(count):
            products = zeros(LANES, float32)
            for j in range(0, size, LANES):
                direction = load_first(basis, (top + k, j), LANES, size - j)
                products += direction * load_first(fields, first + j, LANES, size - j)
            along[k] = total(products)
            noisy[k] += along[k]
        for j in range(0, size, LANES):
            state = mean = zeros(LANES, float32)
            for k in range(count):
                direction = load_first(basis, (top + k, j), LANES, size - j)
                state, mean = state + direction * noisy[k], mean + direction * along[k]
            if top > 0:
                state += load(states, first + j, LANES)
            store_first(states, first + j, state, size - j)
            if share != 0:
                kept = load(means, first + j, LANES) * (1.0 if top > 0 else 1 - share)
                store_first(means, first + j, kept + mean * share, size - j)


@subroutine
def draw_bag(n_draws: int, first: int, last: int, rows: Any, share: float, generator: Any) -> None:
    """Draws from the softmax of the fields, which become its running total."""
    fields, states, means = rows
    peaks = zeros(LANES, float32) + NEVER
    for unit in range(first, last, LANES):
        field = _leading(load(fields, unit, LANES), last - unit, NEVER)
        peaks = where(field > peaks, field, peaks)
    peak, mass = largest(peaks), 0.0
    n_draws = n_draws if peak > ABSENT else 0
    for unit in range(first, last, LANES):
        weights = _leading(decay(load(fields, unit, LANES) - peak), last - unit, 0)
        store_first(fields, unit, running_total(weights) + mass, last - unit)
        store_first(states, unit, weights * (1.0 if share != 0 else 0.0), last - unit)
        mass += total(weights)
    if share != 0:
        for unit in range(first, last, LANES):
            mean = load(states, unit, LANES) * (n_draws / mass)
            _average(means, unit, last - unit, where(mean > 1e-20, mean, 0), share)
            store_first(states, unit, zeros(LANES, float32), last - unit)
    a, b, c, d = resume(generator)
    words, end = scratch(1, LANES, int32)[0], fields[last - 1]
    for n in range(0, n_draws, LANES):
        u, a, b, c, d = uniform(a, b, c, d)
        units, span, marks = zeros(LANES, int32) + first, last - first, u * end
        while span > 1:
            half = span >> 1
            units = where(load_each(fields, units + (half - 1)) < marks, units + half, units)
            span -= half
        store(words, 0, units)
        for lane in range(min(LANES, n_draws - n)):
            states[words[lane]] += 1
    suspend(generator, a, b, c, d)


@inline
def draw_choice(u: float, first: int, size: int, rows: Any, share: float) -> None:
    """`draw_bag` for one draw among two vectors of units at most, all in registers."""
    fields, states, means = rows
    low = _leading(load(fields, first, LANES), size, NEVER)
    high = _leading(load(fields, first + LANES, LANES), max(size - LANES, 0), NEVER)
    peak = largest(where(low > high, low, high))
    low, high = (
        where(low > ABSENT, decay(low - peak), 0),
        where(high > ABSENT, decay(high - peak), 0),
    )
    low_mass = total(low)
    mass = low_mass + total(high)
    below = to_bits(running_total(low) < u * mass) | (
        to_bits(running_total(high) + low_mass < u * mass) << LANES
    )
    chosen = (1 << min(count_bits(below), size - 1)) * (peak > ABSENT)
    store_first(states, first, where(from_bits(chosen), 1, 0), size)
    store_first(states, first + LANES, where(from_bits(chosen >> LANES), 1, 0), size - LANES)
    if share != 0:
        _average(means, first, size, low / max(mass, 1), share)
        _average(means, first + LANES, size - LANES, high / max(mass, 1), share)


@subroutine
def draw_runs(runs: Any, totals: Any, basis: Any, rows: Any, share: float, generator: Any) -> None:
    """`totals` and `basis` have an entry for each frame. A basis with no rows leaves all free."""
    uniforms, n_used = scratch(1, LANES, float32)[0], LANES
    for run in range(runs.shape[0]):
        kind, first, last = runs[run, KIND], runs[run, FIRST], runs[run, LAST]
        if kind == CHOICE and last - first <= 2 * LANES:
            if n_used == LANES:
                u, a, b, c, d = uniform(*resume(generator))
                suspend(generator, a, b, c, d)
                store(uniforms, 0, u)
                n_used = 0
            draw_choice(uniforms[n_used], first, last - first, rows, share)
            n_used += 1
        elif kind >= CHOICE:
            n_draws = int(totals[runs[run, FRAME]]) if kind == BAG else 1
            draw_bag(n_draws, first, last, rows, share, generator)
        elif kind == NORMALS and runs[run, FRAME] >= 0 and basis.shape[0] > 0:
            _draw_within(basis[runs[run, FRAME]], first, rows, share, generator)
        else:
            _draw_each(kind, first, last, rows, share, generator)


@inline
def log_normalizer(kind: int, field: Any) -> Any:
    """Of spins, normals or positives, up to a constant."""
    field = where(field > ABSENT, field, 0)
    if kind == SPINS:
        return softplus(field * 2) - field
    if kind == NORMALS:
        return field * field * 0.5
    return where(field > 0, field * field * 0.5, 0) + logarithm(_positive_mass(field))
