"""The rating model's hidden means, gradient and answers; `models/ratings.py` has the equations.

A gradient takes two passes. The first goes by rows, and leaves each rating a few factors and the
number of a vector. The second goes by columns and adds up their products, so that no two threads
write to one weight and every sum has a fixed order.
"""

import math
from typing import Any

from numba import float32, int64

from boltzkit.kernels.compiler import (
    ConstMatrix,
    Floats,
    Longs,
    Rows,
    Schedules,
    inline,
    kernel,
    subroutine,
)
from boltzkit.kernels.functions import decay, sigmoid
from boltzkit.kernels.grouping import Codes, Levels, Places
from boltzkit.kernels.packing import LINE
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import (
    LANES,
    load,
    load_first,
    prefetch,
    scratch,
    store,
    store_first,
    total,
    zeros,
)

# A column has one weight vector for each term of a quadratic in the rating.
N_TERMS = 3
CONSTANT, LINEAR, QUADRATIC = range(N_TERMS)
# A softmax is one vector.
MOST_LEVELS = LINE
# A row of n inputs has its field divided by sqrt(1 + n / SHORT_ROW).
SHORT_ROW = 9
_AHEAD = 4


@inline
def _is_mine(starts: Any, group: int, first: int, last: int) -> bool:
    """Threads share ratings rather than groups, whose sizes differ a thousandfold."""
    return first <= starts[group] + group < last


@inline
def _fill_means(model: Any, columns: Any, levels: Any, first: int, last: int, means: Any) -> Any:
    """The hidden means given the ratings from `first` to `last`. Returns the field's scale."""
    weights, hidden_bias, basis, n_hidden = model
    width = weights.shape[1]
    for j in range(0, width, LINE):
        store(means, j, zeros(LINE, float32))
    for at in range(first, last):
        top, level = N_TERMS * columns[at], levels[at]
        later = N_TERMS * columns[min(at + _AHEAD, last - 1)]
        a, b, c = basis[CONSTANT, level], basis[LINEAR, level], basis[QUADRATIC, level]
        for j in range(0, width, LINE):
            for line in range(N_TERMS * LINE // LANES):
                prefetch(weights, (later, N_TERMS * j + line * LANES), 0)
            field = load(means, j, LINE) + load(weights, (top + CONSTANT, j), LINE) * a
            field += load(weights, (top + LINEAR, j), LINE) * b
            store(means, j, field + load(weights, (top + QUADRATIC, j), LINE) * c)
    scale = (1 + (last - first) / SHORT_ROW) ** -0.5
    for j in range(0, width, LINE):
        field = load(means, j, LINE) * scale + load(hidden_bias, j, LINE)
        store(means, j, sigmoid(field * 2) * 2 - 1)
    # Adam would grow the padding's rounding errors into hidden units.
    for j in range(n_hidden, width):
        means[j] = 0
    return scale


@subroutine
def _mean_rows(
    first: int, last: int, thread: int, model: Any, starts: Any, columns: Any, levels: Any, out: Any
) -> None:
    for row in range(starts.shape[0] - 1):
        if _is_mine(starts, row, first, last):
            _fill_means(model, columns, levels, starts[row], starts[row + 1], out[row])


@kernel
def hidden_means(
    n_threads: int, loop: int, weights: Rows, hidden_bias: Floats, basis: Rows, n_hidden: int,
    starts: Places, columns: Codes, levels: Levels, out: Rows,
) -> None:  # fmt: skip
    arguments = (weights, hidden_bias, basis, n_hidden), starts, columns, levels, out
    spread(n_threads, loop, columns.shape[0] + starts.shape[0], _mean_rows, arguments)


@inline
def _project(weights: Any, top: int, means: Any) -> Any:
    """A column's linear and quadratic weights, times the hidden means."""
    linear, quadratic = zeros(LINE, float32), zeros(LINE, float32)
    for j in range(0, weights.shape[1], LINE):
        linear += load(weights, (top + LINEAR, j), LINE) * load(means, j, LINE)
        quadratic += load(weights, (top + QUADRATIC, j), LINE) * load(means, j, LINE)
    return total(linear), total(quadratic)


@inline
def _send_up(
    weights: Any, top: int, error: Any, line: Any, curve: Any, slope: Any, factors: Any
) -> None:
    """Add a softmax's `error` to the hidden means' `slope`, and note it in `factors`."""
    linear, quadratic = total(error * line), total(error * curve)
    factors[CONSTANT], factors[LINEAR], factors[QUADRATIC] = 0, linear, quadratic
    store_first(factors, N_TERMS, error, factors.shape[0] - N_TERMS)
    for j in range(0, weights.shape[1], LINE):
        part = load(slope, j, LINE) + load(weights, (top + LINEAR, j), LINE) * linear
        store(slope, j, part + load(weights, (top + QUADRATIC, j), LINE) * quadratic)


@inline
def _softmax(logits: Any, n_levels: int, lanes: Any) -> Any:
    store(lanes, 0, logits)
    peak = lanes[0]
    for level in range(1, n_levels):
        peak = max(peak, lanes[level])
    store(lanes, 0, decay(logits - peak))
    odds = load_first(lanes, 0, MOST_LEVELS, n_levels)
    return odds / total(odds)


@subroutine
def _row_slopes(
    first: int, last: int, thread: int, model: Any, visible_bias: Any, batch: Any, work: Any,
    share: float,
) -> None:  # fmt: skip
    (weights, _, basis, n_hidden), (starts, splits, columns, levels) = model, batch
    vectors, sources, factors = work
    n_levels, shared = factors.shape[1] - N_TERMS, visible_bias.shape[0] - 1
    lanes = scratch(1, MOST_LEVELS, float32)[0]
    line, curve = load(basis, (LINEAR, 0), MOST_LEVELS), load(basis, (QUADRATIC, 0), MOST_LEVELS)
    for row in range(splits.shape[0]):
        if not _is_mine(starts, row, first, last):
            continue
        means, slope, end = vectors[2 * row], vectors[2 * row + 1], starts[row + 1]
        scale = _fill_means(model, columns, levels, starts[row], splits[row], means)
        for j in range(0, weights.shape[1], LINE):
            store(slope, j, zeros(LINE, float32))
        linear, quadratic = _project(weights, N_TERMS * shared, means)
        base = load(visible_bias, (shared, 0), MOST_LEVELS) + line * linear + curve * quadratic
        row_error = zeros(MOST_LEVELS, float32)
        for at in range(splits[row], end):
            top, later = N_TERMS * columns[at], columns[min(at + _AHEAD, end - 1)]
            prefetch(visible_bias, (later, 0), 0)
            for j in range(0, 2 * weights.shape[1], LANES):
                prefetch(weights, (N_TERMS * later + LINEAR, j), 0)
            linear, quadratic = _project(weights, top, means)
            logits = base + load(visible_bias, (columns[at], 0), MOST_LEVELS)
            chances = _softmax(logits + line * linear + curve * quadratic, n_levels, lanes)
            is_level = load(basis, (N_TERMS + levels[at], 0), MOST_LEVELS)
            error = (is_level - chances) * share
            _send_up(weights, top, error, line, curve, slope, factors[at])
            sources[at] = 2 * row
            row_error += error
        at = columns.shape[0] + row
        _send_up(weights, N_TERMS * shared, row_error, line, curve, slope, factors[at])
        sources[at] = 2 * row
        for j in range(0, weights.shape[1], LINE):
            mean = load(means, j, LINE)
            store(slope, j, load(slope, j, LINE) * (1 - mean * mean))
        for j in range(n_hidden, weights.shape[1]):
            slope[j] = 0
        for at in range(starts[row], splits[row]):
            sources[at] = 2 * row + 1
            for term in range(N_TERMS):
                factors[at, term] = basis[term, levels[at]] * scale


@inline
def _add_up(
    places: Any, sources: Any, factors: Any, vectors: Any, column: int, slopes: Any
) -> None:
    """One column's gradient, from the ratings at `places`."""
    weight_slope, bias_slope = slopes
    top, n_levels = N_TERMS * column, factors.shape[1] - N_TERMS
    errors = zeros(MOST_LEVELS, float32)
    for number in range(places.shape[0]):
        at = places[number]
        # Inputs have odd sources and no errors.
        errors += load_first(factors, (at, N_TERMS), MOST_LEVELS, n_levels * (~sources[at] & 1))
    store(bias_slope, (column, 0), errors)
    for j in range(0, vectors.shape[1], LINE):
        a, b, c = zeros(LINE, float32), zeros(LINE, float32), zeros(LINE, float32)
        for number in range(places.shape[0]):
            at = places[number]
            vector = load(vectors, (sources[at], j), LINE)
            a += vector * factors[at, CONSTANT]
            b += vector * factors[at, LINEAR]
            c += vector * factors[at, QUADRATIC]
        store(weight_slope, (top + CONSTANT, j), a)
        store(weight_slope, (top + LINEAR, j), b)
        store(weight_slope, (top + QUADRATIC, j), c)


@subroutine
def _column_slopes(
    first: int, last: int, thread: int, starts: Any, order: Any, work: Any, slopes: Any
) -> None:
    vectors, sources, factors = work
    for column in range(starts.shape[0] - 1):
        if _is_mine(starts, column, first, last):
            places = order[starts[column] : starts[column + 1]]
            _add_up(places, sources, factors, vectors, column, slopes)


@kernel
def gradient(
    n_threads: int, loop: int, weights: Rows, hidden_bias: Floats, basis: Rows, n_hidden: int,
    visible_bias: Rows, starts: Places, splits: Places, columns: Codes, levels: Levels,
    column_starts: Places, order: Places, share: float, vectors: Rows, sources: Longs,
    factors: Rows, weight_slope: Rows, visible_slope: Rows, hidden_slope: Floats,
) -> None:  # fmt: skip
    """The gradient of `share` times the targets' summed log-likelihood.

    Below its terms, `basis` has an identity matrix. `sources` and `factors` have room for every
    rating and then every row, and `order` lists the rows' places as the shared column's.
    """
    model, batch = (weights, hidden_bias, basis, n_hidden), (starts, splits, columns, levels)
    work, n_rows = (vectors, sources, factors), splits.shape[0]
    arguments = model, visible_bias, batch, work, share
    spread(n_threads, loop, columns.shape[0] + n_rows, _row_slopes, arguments)
    by_column = column_starts, order, work, (weight_slope, visible_slope)
    spread(n_threads, loop, order.shape[0] + column_starts.shape[0], _column_slopes, by_column)
    for j in range(0, weights.shape[1], LINE):
        summed = zeros(LINE, float32)
        for row in range(n_rows):
            summed += load(vectors, (2 * row + 1, j), LINE)
        store(hidden_slope, j, summed)


@subroutine
def _chances_of_pairs(
    first: int, last: int, thread: int, model: Any, means: Any, rows: Any, columns: Any, out: Any
) -> None:
    weights, visible_bias, basis = model
    shared, width = visible_bias.shape[0] - 1, means.shape[1]
    for at in range(first, last):
        row, column, later = rows[at], int64(columns[at]), min(at + _AHEAD, last - 1)
        is_own, linear, quadratic = column != shared, zeros(LANES, float32), zeros(LANES, float32)
        for j in range(0, width, LANES):
            prefetch(means, (rows[later], j), 0)
            prefetch(weights, (N_TERMS * columns[later] + LINEAR, j), 0)
            prefetch(weights, (N_TERMS * columns[later] + QUADRATIC, j), 0)
            mean = load_first(means, (row, j), LANES, width - j)
            for top, count in (
                (N_TERMS * shared, width - j),
                (N_TERMS * column, (width - j) * is_own),
            ):
                linear += load_first(weights, (top + LINEAR, j), LANES, count) * mean
                quadratic += load_first(weights, (top + QUADRATIC, j), LANES, count) * mean
        line, curve, peak, odds = total(linear), total(quadratic), -math.inf, 0.0
        for level in range(out.shape[1]):
            bias = visible_bias[shared, level] + is_own * visible_bias[column, level]
            out[at, level] = bias + line * basis[LINEAR, level] + curve * basis[QUADRATIC, level]
            peak = max(peak, out[at, level])
        for level in range(out.shape[1]):
            out[at, level] = math.exp(out[at, level] - peak)
            odds += out[at, level]
        for level in range(out.shape[1]):
            out[at, level] /= odds


@kernel
def level_chances(
    n_threads: int, loop: int, weights: ConstMatrix, visible_bias: ConstMatrix, basis: ConstMatrix,
    means: ConstMatrix, rows: Codes, columns: Codes, out: Schedules,
) -> None:  # fmt: skip
    """The probability of each level, for each pair of a row of `means` and a column."""
    arguments = (weights, visible_bias, basis), means, rows, columns, out
    spread(n_threads, loop, out.shape[0], _chances_of_pairs, arguments)
