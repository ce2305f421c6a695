"""Opening chains on the fastest path that a machine allows, and plain Gibbs sampling."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings import Sparse
from boltzkit.inference.chains import Betas, Chains, steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.graphs import GraphChains
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.reference import ReferenceChains
from boltzkit.inference.rounding import FIELD_ERROR, TRAINING_FIELD_ERROR
from boltzkit.inference.tiled import TiledChains, has_tiles
from boltzkit.kernels.tensors import is_compiled
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Bernoulli

Streams = NDArray[np.int64]
_BLOCK_CELLS = 2**22
_PIECE = 500


def row_blocks(n_rows: int, cells_per_row: float) -> list[slice]:
    """Cut rows into even blocks whose working memory stays small."""
    n_blocks = min(n_rows, math.ceil(n_rows * cells_per_row / _BLOCK_CELLS))
    return [slice(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks) for i in range(n_blocks)]


def has_kernel(machine: Machine) -> bool:
    return all(is_compiled(k.bias) and k.units.runs(k.n_units) for k in machine.layers)


def sweep_cost(machine: Machine) -> float:
    """Rough seconds for one sweep of one chain."""
    if isinstance(machine.graph, Sparse):
        return 5e-8 + 3e-9 * machine.n_units + 5e-10 * machine.n_links
    if machine.graph is not None:
        return 5e-8 + 3e-9 * machine.n_units + 1e-11 * machine.n_links
    n_others = sum(not isinstance(layer.units, Bernoulli) for layer in machine.layers)
    return (1 + n_others) * (4e-8 + 2e-10 * machine.n_units + 2e-12 * machine.n_links)


def open_chains(
    machine: Machine,
    n_chains: int,
    visible_first: bool = False,
    streams: Streams | None = None,
    coarse: bool = False,
) -> Chains:
    """`n_chains` chains in all.

    `streams` names the noise of each of the machine's rows. On the CPU, a row then gets the same
    result whichever rows come with it. Training asks for `coarse` rounding, which is faster.
    """
    if streams is not None:
        streams = (streams[:, None] + np.arange(n_chains // len(streams))).ravel()
    if has_tiles(machine, coarse):
        return TiledChains(machine, n_chains, visible_first, streams)
    if not has_kernel(machine):
        return ReferenceChains(machine, n_chains, visible_first)
    if machine.graph is not None:
        return GraphChains(machine, n_chains, streams)
    error = TRAINING_FIELD_ERROR if coarse else FIELD_ERROR
    return CompiledChains(machine, n_chains, visible_first, streams, field_error=error)


def run_in_pieces(
    chains: Chains, key: int, betas: Betas, toward: Betas | None = None
) -> NDArray[np.float64]:
    """`chains.run`, with room for Ctrl-C, which cannot enter a kernel."""
    if len(pieces := range(0, len(betas) - 1, _PIECE)) == 1:
        return chains.run(derive(key, 0), betas, toward=toward)
    weights = (
        chains.run(
            derive(key, i), betas[i : i + _PIECE + 1], toward=toward if i == pieces[-1] else None
        )
        for i in pieces
    )
    return sum(weights, np.zeros(len(chains.states[VISIBLE])))


def start_hidden(chains: Chains, field: Tensor, key: int) -> None:
    """Start chains from a draw of the hidden units. The sweep draws bits itself, and faster."""
    units = chains.machine.layers[HIDDEN].units
    if isinstance(units, Bernoulli):
        chains.states[HIDDEN].copy_(units.mean(field))
    else:
        generator = generator_on(field.device, derive(key, "start"))
        chains.states[HIDDEN].copy_(units.sample(field, generator))


def advance(
    machine: Machine, data: Tensor, n_sweeps: int, key: int, known: Tensor | None = None,
    is_binary: bool = False, opener: Callable[[Machine, int, bool], Chains] = open_chains,
) -> Tensor:  # fmt: skip
    """`data` after `n_sweeps`, with the `known` columns held.

    Grey levels enter the first hidden draw as they are. `opener` may give chains that it has kept
    for this very machine.
    """
    clamped = None if known is None else machine.clamp(data, known)
    free = machine.sized_like(data) if clamped is None else clamped.machine
    is_state = is_binary and known is None
    chains = (opener if free is machine else open_chains)(free, len(data), not is_state)
    if is_state:
        chains.states[VISIBLE].copy_(data)
    elif machine.graph is None:
        start_hidden(chains, machine.drive(data), key)
    else:
        start = free.layers[VISIBLE].units.resolve(data, generator_on(data.device, derive(key)))
        chains.states[VISIBLE].copy_(start if known is None else start.masked_fill(known, 0))
    run_in_pieces(chains, key, steady(n_sweeps))
    if known is None or clamped is None:
        return machine.decode(chains.states[VISIBLE])
    return data.where(known, clamped.complete(chains.states[VISIBLE]))
