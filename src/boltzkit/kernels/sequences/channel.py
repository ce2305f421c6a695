"""The denoisers' channel, which `inference.denoising` describes and gives in PyTorch."""

from typing import Any

from numba import float32

from boltzkit.kernels.compiler import ConstMatrix, Rows, inline, kernel, subroutine
from boltzkit.kernels.functions import logarithm, sigmoid
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.simd import LANES, from_bits, load_first, store_first, total, where, zeros

# No prediction is so sure that an observation cannot overrule it.
SUREST_FIELD = 8.0
COST_OF_BEING_LOST = 3.0  # In nats.
# Sums in float32 lanes are moved to float64 after this many values.
_PIECE = 1024


@inline
def _read(field: Any, seen: Any, j: int) -> Any:
    """Prior chances, observed values, and which of those exist and are no gaps."""
    n = seen.shape[0] - j
    fields, values = load_first(field, j, LANES, n), load_first(seen, j, LANES, n)
    fields = where(fields > SUREST_FIELD, SUREST_FIELD, fields)
    chances = sigmoid(where(fields < -SUREST_FIELD, -SUREST_FIELD, fields))
    return chances, values, where(from_bits((1 << min(n, LANES)) - 1), values, -1) > -1


@subroutine
def _fit(field: Any, seen: Any, on: float, off: float) -> float:
    result = 0.0
    for j in range(0, seen.shape[0], LANES):
        chances, values, is_seen = _read(field, seen, j)
        one = chances * (1 - off - on) + on
        terms = values * logarithm(one) + (1 - values) * logarithm(1 - one)
        result += total(where(is_seen, terms, 0))
    return result


@subroutine
def _explain_rows(
    first: int, last: int, thread: int, fields: Any, observed: Any, rates: Any, fallback: Any,
    clean: Any, sums: Any,
) -> None:  # fmt: skip
    for row in range(first, last):
        field, seen, on, off = fields[row], observed[row], rates[row, 0], rates[row, 1]
        fit = _fit(field, seen, on, off) if sums.shape[0] > 0 else 0.0
        if fallback.shape[0] > 0:
            plain_fit = _fit(fallback[0], seen, on, off) - COST_OF_BEING_LOST
            field, fit = (fallback[0], plain_fit) if plain_fit > fit else (field, fit)
        turned_on = turned_off = n_seen = n_ones = 0.0
        for start in range(0, seen.shape[0], _PIECE):
            a = b = c = d = zeros(LANES, float32)
            for j in range(start, min(start + _PIECE, seen.shape[0]), LANES):
                chances, values, is_seen = _read(field, seen, j)
                stayed, dropped = chances * (1 - off), chances * off
                kept = values * stayed / (stayed + (1 - chances) * on)
                lost = (1 - values) * dropped / (dropped + (1 - chances) * (1 - on))
                store_first(clean, (row, j), where(is_seen, kept + lost, chances), len(seen) - j)
                a, b = a + where(is_seen, values - kept, 0), b + where(is_seen, lost, 0)
                c, d = c + where(is_seen, 1, 0), d + where(is_seen, kept + lost, 0)
            turned_on, turned_off = turned_on + total(a), turned_off + total(b)
            n_seen, n_ones = n_seen + total(c), n_ones + total(d)
        if sums.shape[0] > 0:
            for k, value in enumerate((turned_on, turned_off, n_seen - n_ones, n_ones, fit)):
                sums[row, k] = value


@kernel
def explain(
    n_threads: int, loop: int, fields: ConstMatrix, observed: ConstMatrix, rates: ConstMatrix,
    fallback: ConstMatrix, clean: Rows, sums: Rows,
) -> None:  # fmt: skip
    """Matrices are contiguous along their rows. `fallback` and `sums` may have no rows."""
    arguments = fields, observed, rates, fallback, clean, sums
    spread(n_threads, loop, observed.shape[0], _explain_rows, arguments)
