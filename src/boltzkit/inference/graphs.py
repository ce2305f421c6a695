"""The sweep over a graph on the CPU kernel, and the colours by which other devices sweep one."""

from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from boltzkit.couplings import Sparse
from boltzkit.inference.chains import Betas, Chains, as_tables
from boltzkit.inference.layout import Integers
from boltzkit.kernels import abreast
from boltzkit.kernels.compiler import aligned_zeros, padded
from boltzkit.kernels.draws import CHOICE, KIND, NEVER
from boltzkit.kernels.graph import STRETCH, sweep_graph
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.simd import LANES
from boltzkit.machine import VISIBLE, Machine
from boltzkit.units import Units

_NO_PLACES = np.zeros(0, np.uint32)
# Fewer chains than these leave too many lanes empty.
_FEWEST_ABREAST = 4


def sites_of(units: Units, n_units: int) -> Integers:
    """The site of each unit. A two-valued unit is a site, and so are a column's categories."""
    kinds, sizes = np.array(units.runs(n_units)).T
    is_first = np.repeat(kinds != CHOICE, sizes)
    is_first[np.cumsum(sizes) - sizes] = True
    return np.cumsum(is_first) - 1


def colour_graph(machine: Machine) -> Integers:
    """A colour for each unit, which differs between sites that are joined."""
    layer = machine.layers[VISIBLE]
    sites = sites_of(layer.units, layer.size)
    if not isinstance(machine.graph, Sparse):
        return sites
    n_sites, (first, second) = sites[-1] + 1, sites[machine.graph.edges.pairs]
    joined = sparse.csr_array((np.ones(len(first), bool), (first, second)), (n_sites,) * 2)
    joined, colours = joined + joined.T, np.full(n_sites, -1)
    ranks = np.random.default_rng(0).permutation(n_sites) + 1
    # Each colour is a maximal independent set, found as Luby (1986) does.
    while (is_open := colours < 0).any():
        colour = colours.max() + 1
        while len(open_sites := np.flatnonzero(is_open)):
            rivals = joined[open_sites].multiply(ranks * is_open).max(axis=1).toarray()
            chosen = open_sites[ranks[open_sites] > rivals]
            colours[chosen], is_open[chosen], is_open[joined[chosen].indices] = colour, False, False
    return colours[sites]


def _list_runs(units: Units, n_units: int) -> Integers:
    runs, start = [], 0
    for kind, size in units.runs(n_units):
        step = size if kind == CHOICE else STRETCH
        runs += [
            (kind, at, min(at + step, start + size)) for at in range(start, start + size, step)
        ]
        start += size
    return np.array(runs, np.int64)


def _fall_together(betas: Betas) -> bool:
    falls = betas[:, 1:] < betas[:, :-1]
    return bool((falls == falls[0]).all())


@final
class GraphChains(Chains):
    """Weights are not rounded. A chain's noise depends only on the key and its `streams` entry."""

    def __init__(self, machine: Machine, n_chains: int, streams: Integers | None = None) -> None:
        layer = machine.layers[VISIBLE]
        self._streams = np.arange(n_chains) if streams is None else streams
        self._runs, self._width = _list_runs(layer.units, layer.size), padded(layer.size, LANES)
        self._width += 2 * LANES
        self._rows = [aligned_zeros((n_chains, self._width), np.float32) for _ in range(2)]
        self.states, self.means = ([torch.from_numpy(rows[:, : layer.size])] for rows in self._rows)
        self._places = [_NO_PLACES, _NO_PLACES]
        # The kernels use noise differently, so named chains take one whatever their number.
        is_many = streams is not None or n_chains >= _FEWEST_ABREAST
        has_twos = (self._runs[:, KIND] != CHOICE).all()
        self._go_abreast = isinstance(machine.graph, Sparse) and has_twos and is_many
        if isinstance(machine.graph, Sparse):
            *self._places, self._edges = machine.graph.edges.both_ways
        else:
            self._weights = aligned_zeros((layer.size * self._width,), np.float32)
        self.machine, self._n_rows = machine, machine.n_rows
        self.refresh()
        self.load(machine)

    def _padded(self, bias: Tensor) -> NDArray[np.float32]:
        rows = np.full((self._n_rows, self._width), NEVER, np.float32)
        rows[:, : bias.shape[1]] = self.machine.layers[VISIBLE].silence(bias.detach()).numpy()
        return rows

    def load(self, machine: Machine, base: Sequence[Tensor] | None = None) -> None:
        is_new, self.machine = machine.couplings is not self.machine.couplings, machine
        self._n_rows = machine.n_rows
        self._base = None if base is None else self._padded(base[VISIBLE])
        self.refresh(is_new)

    def refresh(self, weights: bool = True) -> None:
        self._bias = self._padded(self.machine.layers[VISIBLE].bias)
        values = self.machine.couplings[0].weights.detach()
        if weights and isinstance(self.machine.graph, Sparse):
            self._weights = values[0].numpy().take(self._edges)
        elif weights:
            both = torch.from_numpy(self._weights).view(len(values), -1)[:, : len(values)]
            torch.add(values, values.T, out=both)

    def sampled_machine(self) -> Machine:
        return self.machine

    def run(
        self, key: int, betas: Betas, mean_of: int | None = None, n_averaged: int = 1,
        toward: Betas | None = None,
    ) -> NDArray[np.float64]:  # fmt: skip
        log_weights, n_sweeps = np.empty(len(self._streams)), betas.shape[-1] - 1
        work = (100 * self._width + len(self._weights) // 4) * len(log_weights) * (n_sweeps + 1)
        n_threads, loop = crew(work)
        if self._go_abreast and (betas.ndim == 1 or _fall_together(betas)):
            sweep, memory = abreast.sweep_abreast, abreast.memory_for(n_threads, self._width)
        else:
            sweep, memory = sweep_graph, aligned_zeros((3 * n_threads, self._width), np.float32)
        sweep(
            n_threads, loop, key, self._streams, self._runs, *self._places, self._weights,
            self._bias, self._bias if self._base is None else self._base, *as_tables(betas, toward),
            n_sweeps - (0 if mean_of is None else n_averaged), *self._rows, log_weights, memory,
        )  # fmt: skip
        return log_weights
