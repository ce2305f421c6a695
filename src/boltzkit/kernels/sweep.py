"""Gibbs sweeps over blocks of units, under a schedule of inverse temperatures.

A thread takes a few chains through all their sweeps, and keeps the input to every unit. When a
block is redrawn, only the weight rows of the units that flipped are added to or taken from its
neighbours' inputs. Rounded weights are multiples of a power of two, so these sums do not drift.

Bernoulli blocks are held as bits. Any other block is `valued`: it has runs, which `draws` redraws,
and passes on each row times its unit's change. A machine of bits alone compiles without all that.

At inverse temperature beta a unit's field is `base + beta * (bias - base + input)`.
"""

from typing import Annotated, Any

import numpy as np
from numba import float32, int32, types
from numpy.typing import NDArray

from boltzkit.kernels.compiler import (
    Doubles,
    Floats,
    Longs,
    Rows,
    Schedules,
    Shorts,
    Table,
    inline,
    kernel,
    subroutine,
)
from boltzkit.kernels.draws import KIND, draw_runs, log_normalizer
from boltzkit.kernels.functions import decay, softplus
from boltzkit.kernels.noise import STATE_WORDS, resume, seed, suspend, uniform
from boltzkit.kernels.packing import LINE
from boltzkit.kernels.parallel import spread
from boltzkit.kernels.row_sums import (
    CHUNK,
    GROUP,
    LIST,
    WORD,
    add_rows,
    add_scaled_rows,
    list_changes,
    list_picks,
)
from boltzkit.kernels.simd import (
    LANES,
    from_bits,
    load,
    scratch,
    store,
    to_bits,
    total,
    where,
    zeros,
)

# The columns of the tables of blocks and of links.
START, SIZE, FIRST_LINK, LAST_LINK, FIRST_RUN, LAST_RUN = range(6)
TARGET, PLANE, OFFSET, WIDTH = range(4)
# The runs; totals (row, frame); bases (row, frame, direction, unit); and working memory for the
# changes of each chain of a group, and for one more row, as (thread, chain, unit).
Valued = Annotated[
    tuple[NDArray[Any], ...] | None,
    types.Tuple([types.int64[:, ::1], *(types.Array(types.float32, n, "C") for n in (2, 4, 3))]),
]


@inline
def _has_runs(blocks: Any, block: int) -> bool:
    return blocks[block, FIRST_RUN] < blocks[block, LAST_RUN]


@subroutine
def _pass_on(
    graph: Any, block: int, bits: Any, flipped: Any, inputs: Any, valued: Any, thread: int
) -> None:
    """Add the effect of a block's changes to its neighbours' inputs, for a group of chains."""
    blocks, links, weights, steps, depths = graph
    start, size, n_chains = blocks[block, START], blocks[block, SIZE], inputs.shape[0]
    lists, height = scratch(GROUP, LIST, int32), -(-size // LINE) * LINE
    for first in range(0, size, CHUNK):
        last = min(first + CHUNK, size)
        for c in range(n_chains):
            if valued is not None and _has_runs(blocks, block):
                list_changes(valued[3][thread, c, start:], first, last, lists[c])
                continue
            list_picks(flipped[c], bits[c], start // WORD, first, last, lists[c])
        for link in range(blocks[block, FIRST_LINK], blocks[block, LAST_LINK]):
            plane, width, target = links[link, PLANE], links[link, WIDTH], links[link, TARGET]
            matrix = weights, links[link, OFFSET], height, width, steps[plane], depths[plane]
            if valued is not None and _has_runs(blocks, block):
                amounts = valued[3][thread, :, start:]
                add_scaled_rows(matrix, lists, (first, last), amounts, inputs, target)
                continue
            add_rows(matrix, lists, inputs, target)


@subroutine
def _draw(start: int, size: int, beta: float, chain: Any, means: Any, share: float) -> None:
    """Redraw a block, and move `means` by `share` of the way to its conditional means."""
    bias, base, inputs, bits, flipped, generator = chain
    a, b, c, d = resume(generator)
    for first in range(start, start + size, WORD):
        drawn = 0
        for unit in range(first, min(first + WORD, start + size), LANES):
            cold = load(base, unit, LANES)
            field = cold + (load(bias, unit, LANES) - cold + load(inputs, unit, LANES)) * beta
            odds = decay(field)
            u, a, b, c, d = uniform(a, b, c, d)
            # Draw the rarer state, so that both tails have the resolution of `u` near zero.
            drawn |= to_bits((u * odds + u < odds) ^ (field > 0)) << (unit - first)
            if share != 0:
                mean = where(field > 0, 1, odds) / (1 + odds) * share
                if share != 1:
                    mean += load(means, unit, LANES) * (1 - share)
                # Tiny means would turn into denormal numbers, which are slow, in later products.
                store(means, unit, where(mean > 1e-20, mean, 0))
        flipped[first // WORD] = bits[first // WORD] ^ drawn
        bits[first // WORD] = drawn
    suspend(generator, a, b, c, d)


@subroutine
def _draw_values(
    block: Any, beta: float, chain: Any, state: Any, means: Any, share: float, valued: Any,
    place: Any,
) -> None:  # fmt: skip
    """`place` is the thread, the chain's number in its group and among all, and their count."""
    bias, base, inputs, _, _, generator = chain
    (runs, totals, bases, memory), (thread, c, number, n_chains) = valued, place
    changes, fields, start = memory[thread, c], memory[thread, -1], block[START]
    for unit in range(start, start + block[SIZE], LANES):
        cold = load(base, unit, LANES)
        rest = load(bias, unit, LANES) - cold + load(inputs, unit, LANES)
        store(fields, unit, cold + rest * beta)
        store(changes, unit, load(state, unit, LANES))
    own = totals[number * len(totals) // n_chains], bases[number * len(bases) // n_chains]
    rows = fields, state, means
    draw_runs(runs[block[FIRST_RUN] : block[LAST_RUN]], *own, rows, share, generator)
    for unit in range(start, start + block[SIZE], LANES):
        store(changes, unit, load(state, unit, LANES) - load(changes, unit, LANES))


@subroutine
def _log_ratio(
    blocks: Any, n_summed: int, old: float, new: float, chain: Any, state: Any, valued: Any
) -> float:
    """log p*(new) - log p*(old) of a chain's state, with the first blocks summed out."""
    bias, base, inputs, bits, _, _ = chain
    ratio = 0.0
    for block in range(blocks.shape[0]):
        start = blocks[block, START]
        change, energy = zeros(LANES, float32), zeros(LANES, float32)
        for unit in range(start, start + blocks[block, SIZE], LANES):
            cold, given = load(base, unit, LANES), load(inputs, unit, LANES)
            rest = load(bias, unit, LANES) - cold + given
            # Each pair shows in two inputs. Pairs with a summed unit cancel between the branches.
            term = given * -0.5
            if block >= n_summed:
                term += rest
            if valued is not None and _has_runs(blocks, block):
                if block < n_summed:
                    kind = valued[0][blocks[block, FIRST_RUN], KIND]
                    after = log_normalizer(kind, cold + rest * new)
                    change += after - log_normalizer(kind, cold + rest * old)
                energy += load(state, unit, LANES) * term
                continue
            if block < n_summed:
                change += softplus(cold + rest * new) - softplus(cold + rest * old)
            energy += where(from_bits(bits[unit // WORD] >> (unit % WORD)), term, 0)
        ratio += total(change) + (new - old) * total(energy)
    return ratio


@subroutine
def _enter(blocks: Any, n_first: int, state: Any, chain: Any) -> None:
    """Read a state. The first colour is redrawn before it is used, so it counts as off."""
    _, _, inputs, bits, _, generator = chain
    for unit in range(0, state.shape[0], WORD):
        store(inputs, unit, zeros(WORD, float32))
        bits[unit // WORD] = 0
    for block in range(n_first, blocks.shape[0]):
        start = blocks[block, START]
        for unit in range(start, start + blocks[block, SIZE], LANES):
            chances = load(state, unit, LANES)
            on = to_bits(chances > 0)
            if on & to_bits(chances < 1):
                u, a, b, c, d = uniform(*resume(generator))
                suspend(generator, a, b, c, d)
                on = to_bits(u > chances) ^ (2**LANES - 1)
            bits[unit // WORD] |= on << (unit % WORD)


@subroutine
def _enter_values(blocks: Any, n_first: int, state: Any, changes: Any) -> None:
    for block in range(blocks.shape[0]):
        start = blocks[block, START]
        for unit in range(start, start + blocks[block, SIZE] * _has_runs(blocks, block), LANES):
            values = load(state, unit, LANES) if block >= n_first else zeros(LANES, float32)
            store(state, unit, values)
            store(changes, unit, values)


@inline
def _chain(biases: Any, work: Any, top: int, c: int) -> Any:
    """All that belongs to chain `top + c`, which is number `c` of its group."""
    bias, base, chains_per_row = biases
    row = (top + c) // chains_per_row if bias.shape[0] > 1 else 0
    return bias[row], base[row], work[0][c], work[1][c], work[2][c], work[3][c]


@subroutine
def _run_chains(
    first: int, last: int, thread: int, key: int, streams: Any, graph: Any, order: Any,
    biases: Any, schedules: Any, averaging: Any, states: Any, means: Any, log_weights: Any,
    memory: Any, valued: Any,
) -> None:  # fmt: skip
    blocks, (betas, toward) = graph[0], schedules
    n_sweeps, looks_ahead = betas.shape[1] - 1, toward.shape[0] > 0
    (n_first, n_last, n_free), (mean_from, first_mean, last_mean) = order, averaging
    bits, flipped, group = memory[1][thread, 0], memory[1][thread, 1], memory[0].shape[1]
    generators = scratch(GROUP, STATE_WORDS, int32)
    for top in range(first, last, group):
        n_chains = min(group, last - top)
        inputs = memory[0][thread][:n_chains]
        work = inputs, bits, flipped, generators
        for c in range(n_chains):
            seed(generators[c], key, streams[top + c])
            _enter(blocks, n_first, states[top + c], _chain(biases, work, top, c))
            if valued is not None:
                _enter_values(blocks, n_first, states[top + c], valued[3][thread, c])
            log_weights[top + c] = 0
        for block in range(n_first, blocks.shape[0]):
            _pass_on(graph, block, bits, bits, inputs, valued, thread)
        for step in range(n_sweeps + looks_ahead):
            for block in range(n_free if step < n_sweeps else 1):
                start, size = blocks[block, START], blocks[block, SIZE]
                is_averaged = step >= mean_from and first_mean <= start < last_mean
                share = 1 / (step - mean_from + 1) if is_averaged else 0.0
                for c in range(n_chains):
                    chain, state = _chain(biases, work, top, c), states[top + c]
                    own = betas[min(top + c, betas.shape[0] - 1)]
                    old, beta = own[step], own[step + 1] if step < n_sweeps else toward[top + c]
                    if block == 0 and beta != old:
                        ratio = _log_ratio(blocks, n_first, old, beta, chain, state, valued)
                        log_weights[top + c] += ratio
                    if step == n_sweeps:
                        continue
                    if valued is not None and _has_runs(blocks, block):
                        rows, place = (state, means[top + c]), (thread, c, top + c, states.shape[0])
                        _draw_values(blocks[block], beta, chain, *rows, share, valued, place)
                        continue
                    _draw(start, size, beta, chain, means[top + c], share)
                if step + (block >= n_free - n_last and not looks_ahead) < n_sweeps:
                    _pass_on(graph, block, bits, flipped, inputs, valued, thread)
        for c in range(n_chains):
            for block in range(n_free):
                start, n_bits = blocks[block, START], blocks[block, SIZE]
                for unit in range(start, start + n_bits * (not _has_runs(blocks, block)), LANES):
                    is_on = from_bits(bits[c, unit // WORD] >> (unit % WORD))
                    store(states, (top + c, unit), where(is_on, 1, 0))


@kernel
def sweep(
    n_threads: int,
    loop: int,
    key: int,
    streams: Longs,
    blocks: Table,
    links: Table,
    n_first: int,
    n_last: int,
    n_free: int,
    weights: Shorts,
    steps: Floats,
    depths: Longs,
    bias: Rows,
    base: Rows,
    betas: Schedules,
    toward: Doubles,
    mean_from: int,
    first_mean: int,
    last_mean: int,
    states: Rows,
    means: Rows,
    log_weights: Doubles,
    inputs: Annotated[NDArray[np.float32], types.float32[:, :, ::1]],
    bits: Annotated[NDArray[np.int64], types.int64[:, :, :, ::1]],
    valued: Valued,
) -> None:
    """Take each row of `states` through one sweep at each of `betas[:, 1:]`.

    `betas` has one row, or one for each chain. `toward` is empty, or the weights' last move.

    The first `n_free` of `blocks` are redrawn, in order. Of those, the first `n_first` form a
    colour, as do the last `n_last`. Where betas change, a block of the first colour has one
    elementwise run at most. A bit between 0 and 1 is taken as a probability, and drawn. The rows
    of `bias` and `base` are shared evenly among the chains, in order. A chain's noise depends on
    `key` and on its entry in `streams`. From sweep `mean_from` on, the conditional means of the
    units from `first_mean` to `last_mean` are averaged into `means`. `inputs` (thread, chain of a
    group, unit) and `bits` (thread, 2, chain, word) are working memory.
    """
    arguments = (
        key, streams, (blocks, links, weights, steps, depths), (n_first, n_last, n_free),
        (bias, base, len(states) // len(bias)), (betas, toward), (mean_from, first_mean, last_mean),
        states, means, log_weights, (inputs, bits), valued,
    )  # fmt: skip
    spread(n_threads, loop, states.shape[0], _run_chains, arguments)
