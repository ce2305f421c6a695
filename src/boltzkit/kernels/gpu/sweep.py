"""Gibbs sweeps over two sides of bits in one launch: product, sigmoid, draw and AIS weights.

A chain's row holds the side that is drawn first, and then the second. A `group` of programs owns
some chains for the whole run. Each program draws its share of a side's units, and waits for the
rest of its group before the other side. Groups never wait for each other.
"""

import triton
import triton.language as tl


@triton.jit
def _uniform(key: tl.tensor, streams: tl.tensor, units: tl.tensor, step: tl.tensor) -> tl.tensor:
    """Philox gives each chain's stream two words for the step, and a hash spreads them over units.

    Philox for every unit would cost more than its product does.
    """
    low, high = streams.to(tl.uint32), (streams >> 32).to(tl.uint32)
    zeros = tl.zeros_like(low)
    first, second, _, _ = tl.philox(key, low, high, (step + zeros).to(tl.uint32), zeros, 7)
    bits = first[:, None] + units.to(tl.uint32)[None, :]
    bits = (bits ^ (bits >> 17)) * 0xED5AD4BB
    bits = ((bits ^ (bits >> 11)) + second[:, None]) * 0xAC4C1B51
    bits = (bits ^ (bits >> 15)) * 0x31848BAB
    return ((bits ^ (bits >> 14)).to(tl.float32) + 0.5) * 2.3283063e-10


@triton.jit
def _softplus(field: tl.tensor) -> tl.tensor:
    return tl.maximum(field, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(field)))


@triton.jit
def _meet(arrivals: tl.tensor, n_parts: tl.tensor, n_meetings: tl.tensor) -> None:
    """Wait until all programs of the group have come here for the `n_meetings`-th time."""
    tl.debug_barrier()
    if n_parts > 1:
        count = tl.atomic_add(arrivals, 1, sem="acq_rel", scope="gpu") + 1
        while count < n_parts * n_meetings:
            count = tl.atomic_add(arrivals, 0, sem="acquire", scope="gpu")
        tl.debug_barrier()


@triton.jit
def _draw_side(
    key: tl.tensor, streams: tl.tensor, weights: tl.tensor, bias: tl.tensor, base: tl.tensor,
    bits: tl.tensor, states: tl.tensor, means: tl.tensor, old: tl.tensor, beta: tl.tensor,
    step: tl.tensor, n_sweeps: tl.tensor, mean_from: tl.tensor, first_mean: tl.tensor,
    last_mean: tl.tensor, n_first: tl.tensor, n_second: tl.tensor, part: tl.tensor,
    n_parts: tl.tensor, IS_FIRST: tl.constexpr, WEIGHS: tl.constexpr, COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Returns each chain's gain in log weight from `old` to `beta`, for the first side.

    For the second it returns the slope in beta of the new states' own log weight.
    """
    if IS_FIRST:
        start, size, source, depth = 0, n_first, n_first, n_second
    else:
        start, size, source, depth = n_first, n_second, 0, n_first
    gain = tl.zeros((streams.shape[0],), tl.float32)
    for left in tl.range(part * COLUMNS, size, n_parts * COLUMNS, disable_licm=True):
        own = tl.multiple_of(left, COLUMNS) + tl.arange(0, COLUMNS)
        units = start + own
        rest = tl.load(bias + units[None, :])
        if WEIGHS:
            cold = tl.load(base + units[None, :])
            rest -= cold
        inputs = tl.zeros((streams.shape[0], COLUMNS), tl.float32)
        for top in range(0, depth, DEPTH):
            others = top + tl.arange(0, DEPTH)
            is_unit = others < depth
            # Other programs wrote these, so the nearest cache may not have them.
            given = tl.load(
                bits + (source + others)[None, :], is_unit[None, :], 0.0, cache_modifier=".cg"
            )
            if IS_FIRST:
                places = others[:, None] * n_first + own[None, :]
            else:
                places = others[:, None] + own[None, :] * n_first
            inputs = tl.dot(given, tl.load(weights + places, is_unit[:, None], 0.0), inputs)
        field = rest + inputs
        if WEIGHS:
            field = cold + field * beta[:, None]
        odds = tl.exp(-tl.abs(field))
        # Draw the rarer state, so that both tails have the resolution of the noise near zero.
        is_on = (_uniform(key, streams, units, step + 1) * (1.0 + odds) < odds) ^ (field > 0)
        if WEIGHS:
            if IS_FIRST:
                before = _softplus(cold + (rest + inputs) * old[:, None])
                gain += tl.sum(_softplus(field) - before, 1)
            else:
                gain += tl.sum(tl.where(is_on, rest, 0.0), 1)
        tl.store(bits + units[None, :], is_on.to(tl.float16))
        if step == n_sweeps - 1:
            tl.store(states + units[None, :], is_on.to(tl.float32))
        has_means = (start + left < last_mean) & (start + left + COLUMNS > first_mean)
        if has_means & (step >= mean_from) & (step < n_sweeps):
            is_kept = ((units >= first_mean) & (units < last_mean))[None, :]
            so_far = tl.load(means + units[None, :])
            mean = tl.where(field > 0, 1.0, odds) / (1.0 + odds)
            mean = so_far + (mean - so_far) / (step - mean_from + 1)
            tl.store(means + units[None, :], tl.where(is_kept, mean, so_far))
    return gain


_COUNTS = (
    "n_chains", "chains_per_row", "beta_stride", "n_sweeps", "mean_from", "first_mean", "last_mean",
    "n_parts",
)  # fmt: skip


@triton.jit(do_not_specialize=_COUNTS)
def sweep(
    keys: tl.tensor, streams: tl.tensor, weights: tl.tensor, bias: tl.tensor, base: tl.tensor,
    betas: tl.tensor, bits: tl.tensor, states: tl.tensor, means: tl.tensor, log_weights: tl.tensor,
    arrivals: tl.tensor, n_chains: tl.tensor, chains_per_row: tl.tensor, beta_stride: tl.tensor,
    n_sweeps: tl.tensor, mean_from: tl.tensor, first_mean: tl.tensor, last_mean: tl.tensor,
    n_parts: tl.tensor, n_first: tl.tensor, n_second: tl.tensor, WEIGHS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """`weights` is (second, first), and all arrays are padded to whole `ROWS` and `COLUMNS`.

    If it `WEIGHS`, `betas` has the start, a beta for each sweep and the last move, and each program
    leaves its part of the weights in `log_weights`. Otherwise beta is 1. `arrivals` starts at zero.
    """
    group, part = tl.program_id(0) // n_parts, tl.program_id(0) % n_parts
    rows, width = (group * ROWS + tl.arange(0, ROWS)).to(tl.int64), n_first + n_second
    chains, key, own = tl.minimum(rows, n_chains - 1), tl.load(keys), rows[:, None] * width
    streams, betas = tl.load(streams + chains), betas + chains * beta_stride
    bits, states, means = bits + own, states + own, means + own
    own = (chains // chains_per_row)[:, None] * width
    bias, base = bias + own, base + own

    slope, total = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float64)
    for left in range(part * COLUMNS, n_second, n_parts * COLUMNS):
        units = n_first + tl.multiple_of(left, COLUMNS) + tl.arange(0, COLUMNS)
        is_on = _uniform(key, streams, units, 0) < tl.load(states + units[None, :])
        tl.store(bits + units[None, :], is_on.to(tl.float16))
        if WEIGHS:
            rest = tl.load(bias + units[None, :]) - tl.load(base + units[None, :])
            slope += tl.sum(tl.where(is_on, rest, 0.0), 1)
    old, beta = tl.full((ROWS,), 1.0, tl.float32), tl.full((ROWS,), 1.0, tl.float32)
    for step in tl.range(n_sweeps + WEIGHS, disable_licm=True):
        if WEIGHS:
            old, beta = tl.load(betas + step), tl.load(betas + step + 1)
        _meet(arrivals + group, n_parts, 2 * step + 1)
        gain = _draw_side(
            key, streams, weights, bias, base, bits, states, means, old, beta, step, n_sweeps,
            mean_from, first_mean, last_mean, n_first, n_second, part, n_parts, True, WEIGHS,
            COLUMNS, DEPTH,
        )  # fmt: skip
        total += (gain + slope * (beta - old)).to(tl.float64)
        _meet(arrivals + group, n_parts, 2 * step + 2)
        slope = _draw_side(
            key, streams, weights, bias, base, bits, states, means, old, beta, step, n_sweeps,
            mean_from, first_mean, last_mean, n_first, n_second, part, n_parts, False, WEIGHS,
            COLUMNS, DEPTH,
        )  # fmt: skip
    if WEIGHS:
        tl.store(log_weights + rows * n_parts + part, total)
