"""The general Boltzmann machine: one layer of sites, joined by any graph, hidden ones last."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from boltzkit.couplings import Dense, Sparse
from boltzkit.couplings.sparse import Edges
from boltzkit.inference.graphs import sites_of
from boltzkit.machine import VISIBLE, Layer, Machine
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import VISIBLE_BIAS, WEIGHTS, Named, Restricted
from boltzkit.storage.order import Indices
from boltzkit.units import Bernoulli, Mixed, Spin, Units


@dataclass(frozen=True, eq=False)
class General:
    """`pairs` has the sites that are joined, as (2, pair). Without it, all are.

    Dense weights are half the couplings, since each pair of units has two of them.
    """

    visible: Units
    n_visible: int
    n_hidden: int
    pairs: Indices | None = None

    @property
    def size(self) -> int:
        return self.n_visible + self.n_hidden

    @property
    def hidden(self) -> Units:
        return Spin() if isinstance(self.visible, Spin) else Bernoulli()

    @cached_property
    def units(self) -> Units:
        if not self.n_hidden or isinstance(self.visible, Bernoulli | Spin):
            return self.visible
        groups, places = zip(*self.visible.parts(self.n_visible), strict=True)
        widths = (place.stop - place.start for place in places)
        return Mixed((*groups, self.hidden), (*widths, self.n_hidden))

    @cached_property
    def sites(self) -> Indices:
        return sites_of(self.units, self.size)

    def count_unit_pairs(self, pairs: Indices) -> Indices:
        return np.multiply(*np.bincount(self.sites)[pairs])

    def unit_pairs(self, pairs: Indices) -> tuple[Indices, Indices]:
        """Every unit of one site with every unit of the other, and the pair that each is from."""
        if self.sites[-1] + 1 == self.size:
            return pairs, np.arange(pairs.shape[1])
        sizes, counts = np.bincount(self.sites), self.count_unit_pairs(pairs)
        owners = np.arange(len(counts)).repeat(counts)
        ranks = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        firsts = (np.cumsum(sizes) - sizes)[pairs[:, owners]]
        return firsts + np.stack(np.divmod(ranks, sizes[pairs[1, owners]])), owners

    @cached_property
    def edges(self) -> Edges | None:
        return None if self.pairs is None else Edges(self.unit_pairs(self.pairs)[0], self.size)

    @cached_property
    def n_weights(self) -> int:
        return self.size**2 if self.pairs is None else int(self.count_unit_pairs(self.pairs).sum())

    def as_restricted(self) -> Restricted:
        """An RBM whose units have as many neighbours. Defaults and costs follow it."""
        return Restricted(self.size, -(-self.n_weights // self.size), self.units, self.hidden)

    def specs(self) -> dict[str, Spec]:
        weights = Spec((1, self.n_weights), decays=True)
        if self.pairs is None:
            weights = Spec((self.size,) * 2, decays=2, between=(VISIBLE_BIAS,) * 2, rate=0.5)
        return {VISIBLE_BIAS: Spec((1, self.size)), WEIGHTS: weights}

    def machine(self, parameters: Named) -> Machine:
        links = parameters[WEIGHTS], VISIBLE, VISIBLE
        graph = Dense(*links) if self.edges is None else Sparse(*links, self.edges)
        return Machine((Layer(self.units, parameters[VISIBLE_BIAS]),), (graph,))

    def padded(self, data: Tensor, value: float = torch.nan) -> Tensor:
        """Rows over all units, in which the hidden ones are gaps."""
        if not self.n_hidden:
            return data
        return torch.nn.functional.pad(data, (0, self.n_hidden), value=value)

    @cached_property
    def _hidden_edges(self) -> tuple[Indices, Edges]:
        """The edges among the hidden units: their numbers, and they alone."""
        assert self.edges is not None
        numbers = np.flatnonzero(self.edges.pairs.min(0) >= self.n_visible)
        return numbers, Edges(self.edges.pairs[:, numbers] - self.n_visible, self.n_hidden)

    def hidden_machine(self, machine: Machine, data: Tensor) -> Machine:
        """The hidden units alone, given each of these whole rows."""
        n, weights = self.n_visible, machine.couplings[0].weights
        fields = machine.field(VISIBLE, [self.padded(data, 0)])[:, n:].contiguous()
        layers = (Layer(self.hidden, fields),)
        if self.edges is None:
            return Machine(layers, (Dense(weights[n:, n:].contiguous(), VISIBLE, VISIBLE),))
        numbers, edges = self._hidden_edges
        among = (Sparse(weights[:, numbers], VISIBLE, VISIBLE, edges),) if len(edges) else ()
        return Machine(layers, among)
