"""The rest of an update: an RBM's hidden means and statistics, and centred Adam for any model."""

import triton
import triton.language as tl

from boltzkit.kernels import adam

# Changes to a bias are summed as integers, so that the order of the additions does not matter.
_FIXED_POINT, _EPSILON = tl.constexpr(2.0**44), tl.constexpr(adam.EPSILON)


@triton.jit
def _halves(
    matrix: tl.tensor, stride: tl.tensor, rows: tl.tensor, n_rows: tl.tensor, columns: tl.tensor,
    n_columns: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """A tile in float16, with zeros past the edges."""
    is_inside = (rows < n_rows)[:, None] & (columns < n_columns)[None, :]
    places = rows.to(tl.int64)[:, None] * stride + columns[None, :]
    return tl.load(matrix + places, is_inside, 0).to(tl.float16)


@triton.jit(do_not_specialize=["n_rows"])
def infer(
    visible: tl.tensor, weights: tl.tensor, bias: tl.tensor, fields: tl.tensor, hidden: tl.tensor,
    n_rows: tl.tensor, n_visible: tl.tensor, width: tl.tensor, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """The `fields` and the `hidden` means, whose rows are `width` long as the weights' are."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    field = tl.zeros((ROWS, COLUMNS), tl.float32)
    for top in range(0, n_visible, DEPTH):
        units = top + tl.arange(0, DEPTH)
        given = _halves(visible, n_visible, rows, n_rows, units, n_visible)
        field = tl.dot(given, _halves(weights, width, units, n_visible, columns, width), field)
    field += tl.load(bias + columns, columns < width, 0.0)[None, :]
    is_inside = (rows < n_rows)[:, None] & (columns < width)[None, :]
    places = rows.to(tl.int64)[:, None] * width + columns[None, :]
    tl.store(fields + places, field, is_inside)
    tl.store(hidden + places, tl.sigmoid(field), is_inside)


@triton.jit
def _mean_products(
    visible: tl.tensor, hidden: tl.tensor, visible_stride: tl.tensor, hidden_stride: tl.tensor,
    n_rows: tl.tensor, lower: tl.tensor, upper: tl.tensor, n_visible: tl.tensor,
    n_hidden: tl.tensor, DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """After each layer's last unit comes one that is always on."""
    total = tl.zeros((lower.shape[0], upper.shape[0]), tl.float32)
    for top in range(0, n_rows, DEPTH):
        rows = top + tl.arange(0, DEPTH)
        on = (rows < n_rows).to(tl.float16)[:, None]
        left = _halves(visible, visible_stride, rows, n_rows, lower, n_visible)
        right = _halves(hidden, hidden_stride, rows, n_rows, upper, n_hidden)
        left = tl.where((lower == n_visible)[None, :], on, left)
        total = tl.dot(left.T, tl.where((upper == n_hidden)[None, :], on, right), total)
    return total / n_rows


@triton.jit(do_not_specialize=["n_rows", "n_chains"])
def contrast(
    visible: tl.tensor, hidden: tl.tensor, chain_visible: tl.tensor, chain_hidden: tl.tensor,
    slopes: tl.tensor, visible_slopes: tl.tensor, hidden_slopes: tl.tensor,
    visible_means: tl.tensor, hidden_means: tl.tensor, n_rows: tl.tensor, n_chains: tl.tensor,
    chain_stride: tl.tensor, n_visible: tl.tensor, n_hidden: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """The gradient, and the data's means. The grid covers one more unit than each layer has."""
    lower = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    upper = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    data = _mean_products(
        visible, hidden, n_visible, width, n_rows, lower, upper, n_visible, n_hidden, DEPTH
    )
    slope = data - _mean_products(
        chain_visible, chain_hidden, chain_stride, chain_stride, n_chains, lower, upper, n_visible,
        n_hidden, DEPTH,
    )  # fmt: skip
    lower, upper = tl.broadcast(lower[:, None], upper[None, :])
    tl.store(slopes + lower * width + upper, slope, (lower < n_visible) & (upper < n_hidden))
    is_bias = (lower < n_visible) & (upper == n_hidden)
    tl.store(visible_slopes + lower, slope, is_bias)
    tl.store(visible_means + lower, data, is_bias)
    is_bias = (lower == n_visible) & (upper < n_hidden)
    tl.store(hidden_slopes + upper, slope, is_bias)
    tl.store(hidden_means + upper, data, is_bias)


@triton.jit
def _add_shifts(shifts: tl.tensor, changes: tl.tensor, mask: tl.tensor) -> None:
    tl.atomic_add(shifts, (changes * _FIXED_POINT).to(tl.int64), mask, sem="relaxed")


@triton.jit
def step_tiles(
    tiles: tl.tensor, values: tl.tensor, gradient: tl.tensor, first: tl.tensor, second: tl.tensor,
    centres: tl.tensor, shifts: tl.tensor, rates: tl.tensor, decays: tl.tensor, rate: tl.tensor,
    keep_first: tl.tensor, keep_second: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Adam's step, which adds to `shifts` what the biases must give back.

    A row of `tiles` has the parameter's number, its start, its shape, the places of its two biases
    or -1, whether the rows' bias takes part, and the tile's first row and column.
    """
    tile = tiles + 9 * tl.program_id(0)
    number, start, height = tl.load(tile), tl.load(tile + 1), tl.load(tile + 2)
    width, row_bias, column_bias = tl.load(tile + 3), tl.load(tile + 4), tl.load(tile + 5)
    # Rows are padded to whole vectors.
    start, width = tl.multiple_of(start, 4), tl.multiple_of(width, 4)
    rows = tl.load(tile + 7) + tl.arange(0, ROWS)
    columns = tl.multiple_of(tl.load(tile + 8), 4) + tl.arange(0, COLUMNS)
    is_centred = (row_bias >= 0).to(tl.int64)
    is_row, is_column = rows < height * is_centred, columns < width * is_centred
    is_mutual = rows < height * is_centred * tl.load(tile + 6)
    row_centres = tl.load(centres + row_bias + rows, is_row, 0.0)[:, None]
    column_centres = tl.load(centres + column_bias + columns, is_column, 0.0)[None, :]

    at = start + rows[:, None] * width + columns[None, :]
    is_inside = (rows < height)[:, None] & (columns < width)[None, :]
    old = tl.load(values + at, is_inside, 0.0)
    slope = tl.load(gradient + at, is_inside, 0.0) - old * tl.load(decays + number)
    slope -= row_centres * tl.load(gradient + column_bias + columns, is_column, 0.0)[None, :]
    slope -= column_centres * tl.load(gradient + row_bias + rows, is_mutual, 0.0)[:, None]
    mean = tl.load(first + at, is_inside, 0.0) * keep_first + slope * (1 - keep_first)
    square = tl.load(second + at, is_inside, 0.0) * keep_second + slope * slope * (1 - keep_second)
    change = mean / (tl.sqrt(square) + _EPSILON) * (tl.load(rate) * tl.load(rates + number))
    tl.store(first + at, mean, is_inside)
    tl.store(second + at, square, is_inside)
    tl.store(values + at, old + change, is_inside)
    _add_shifts(shifts + column_bias + columns, tl.sum(change * row_centres, 0), is_column)
    _add_shifts(shifts + row_bias + rows, tl.sum(change * column_centres, 1), is_mutual)


@triton.jit
def recentre(
    values: tl.tensor, shifts: tl.tensor, centres: tl.tensor, means: tl.tensor, share: tl.tensor,
    n_centred: tl.tensor, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Take the `shifts` from the biases, clear them, and move the `centres`."""
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    is_inside = at < n_centred
    shift = tl.load(shifts + at, is_inside).to(tl.float32) / _FIXED_POINT
    tl.store(values + at, tl.load(values + at, is_inside) - shift, is_inside)
    tl.store(shifts + at, 0, is_inside)
    old = tl.load(centres + at, is_inside)
    tl.store(centres + at, old + (tl.load(means + at, is_inside) - old) * tl.load(share), is_inside)
