"""One pass that centres the gradient, applies weight decay and takes an Adam step."""

from typing import Any

from numba import float32

from boltzkit.kernels.compiler import Floats, Table, inline, kernel, subroutine
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, load, square_root, store, total, zeros

# The columns of the table of bands. A band is a few rows of one parameter. The two biases are
# places in the flat buffer, or -1 if the band is not centred; SHIFTS is a place in working memory.
# MUTUAL is 0 for directed weights, which leave their rows' bias alone.
PARAMETER, OFFSET, HEIGHT, WIDTH, ROW_BIAS, COLUMN_BIAS, SHIFTS, MUTUAL = range(8)
EPSILON = 1e-8
# Added to every gradient, because denormal moments are slow on some CPUs.
FLOOR = 1e-15


@inline
def _step(buffers: Any, at: int, slope: Any, decay: float, rate: float, settings: Any) -> Any:
    values, _, first, second = buffers
    keep_first, keep_second, unbias_second = settings
    old = load(values, at, LANES)
    slope = slope - old * decay + FLOOR
    mean = load(first, at, LANES) * keep_first + slope * (1 - keep_first)
    square = load(second, at, LANES) * keep_second + slope * slope * (1 - keep_second)
    change = mean * rate / (square_root(square * unbias_second) + EPSILON)
    store(first, at, mean)
    store(second, at, square)
    store(values, at, old + change)
    return change


@subroutine
def _step_bands(
    first: int, last: int, thread: int, bands: Any, buffers: Any, centres: Any, shifts: Any,
    rates: Any, decays: Any, rate: float, settings: Any,
) -> None:  # fmt: skip
    gradient = buffers[1]
    for band in range(first, last):
        height, width, out = bands[band, HEIGHT], bands[band, WIDTH], bands[band, SHIFTS]
        rows, columns = bands[band, ROW_BIAS], bands[band, COLUMN_BIAS]
        own_rate, decay = rate * rates[bands[band, PARAMETER]], decays[bands[band, PARAMETER]]
        start = bands[band, OFFSET]
        if rows < 0:
            for at in range(start, start + height * width, LANES):
                _step(buffers, at, load(gradient, at, LANES), decay, own_rate, settings)
            continue
        for j in range(0, width, LANES):
            store(shifts, out + j, zeros(LANES, float32))
        for i in range(height):
            row_slope, row_centre = gradient[rows + i] * bands[band, MUTUAL], centres[rows + i]
            row_shift = zeros(LANES, float32)
            for j in range(0, width, LANES):
                at, column_centre = start + i * width + j, load(centres, columns + j, LANES)
                slope = load(gradient, at, LANES) - column_centre * row_slope
                slope -= load(gradient, columns + j, LANES) * row_centre
                change = _step(buffers, at, slope, decay, own_rate, settings)
                row_shift += change * column_centre
                store(shifts, out + j, load(shifts, out + j, LANES) + change * row_centre)
            shifts[out + width + i] = total(row_shift)


@kernel
def adam_step(
    n_threads: int,
    loop: int,
    bands: Table,
    values: Floats,
    gradient: Floats,
    first: Floats,
    second: Floats,
    means: Floats,
    centres: Floats,
    shifts: Floats,
    rates: Floats,
    decays: Floats,
    rate: float,
    keep_first: float,
    keep_second: float,
    unbias_second: float,
    centre_share: float,
) -> None:
    """Climb `gradient`, move the biases to offset the weights' change, and update `centres`."""
    buffers, settings = (values, gradient, first, second), (keep_first, keep_second, unbias_second)
    arguments = bands, buffers, centres, shifts, rates, decays, rate, settings
    spread(n_threads, loop, bands.shape[0], _step_bands, arguments)
    for band in range(bands.shape[0]):
        rows, columns = bands[band, ROW_BIAS], bands[band, COLUMN_BIAS]
        width, out = bands[band, WIDTH], bands[band, SHIFTS]
        if rows >= 0:
            for j in range(0, width, LANES):
                shifted = load(values, columns + j, LANES) - load(shifts, out + j, LANES)
                store(values, columns + j, shifted)
            for i in range(bands[band, HEIGHT] * bands[band, MUTUAL]):
                values[rows + i] -= shifts[out + width + i]
    for at in range(0, centres.shape[0], LANES):
        old = load(centres, at, LANES)
        store(centres, at, old + (load(means, at, LANES) - old) * centre_share)
