"""Pseudo-likelihood (Besag 1977) and composite likelihood (Lindsay 1988), which need no chains.

Both climb the probability of a block of sites given all the others, by listing the block's states.
A pseudo-likelihood's blocks are single sites.
"""

import itertools
import math
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.couplings import Sparse
from boltzkit.inference.graphs import sites_of
from boltzkit.inference.keys import derive, generator_on
from boltzkit.kernels.draws import CHOICE, SPINS
from boltzkit.kernels.tensors import product
from boltzkit.learning.contrast import Unroll
from boltzkit.learning.gaps import GapFiller
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.parameters import Parameters, Terms
from boltzkit.models.rbm import bias_name

MOST_LABELS = 64
_MOST_STATES, _CELLS = 16, 2**20


class _Sites:
    """Each site's `units` and its `states` over them, padded to one size with states of zeros."""

    def __init__(self, layer: Layer) -> None:
        kinds, sizes = np.array(layer.units.runs(layer.size)).T
        _, firsts, widths = np.unique(
            sites_of(layer.units, layer.size), return_index=True, return_counts=True
        )
        kinds, places = kinds.repeat(sizes)[firsts], np.arange(widths.max())
        is_real = places < widths[:, None]
        states = np.eye(max(2, len(places)), len(places)) * is_real[:, None]
        states[kinds != CHOICE, 1, 0] = -1.0 * (kinds[kinds != CHOICE] == SPINS)
        n_states = np.where(kinds == CHOICE, widths, 2)
        parts = firsts[:, None] + places * is_real, np.arange(states.shape[1]) < n_states[:, None]
        self.units, self.exists = (torch.from_numpy(p).to(layer.bias.device) for p in parts)
        self.states, self.is_real = (torch.from_numpy(p).to(layer.bias) for p in (states, is_real))


def _single_site_terms(graph: Machine, machine: Machine, data: Tensor) -> Terms:
    """The gradient of a graph's pseudo-likelihood, which is that of a logistic regression."""
    layer, coupling = machine.layers[VISIBLE], machine.couplings[0]
    if isinstance(coupling, Sparse):
        errors = (data - machine.mean(VISIBLE, [data])).div_(len(data))
        slope = coupling.statistics(data, errors) + coupling.statistics(errors, data)
    else:
        field = product(data, coupling.weights + coupling.weights.T, layer.bias, rough=True)
        errors = (data - layer.units.mean(field)).div_(len(data))
        slope = (half := coupling.statistics(data, errors)) + half.T
    return [(graph.layers[VISIBLE].bias, errors.sum(0, True)), (graph.couplings[0].weights, slope)]


@final
class BlockLikelihood:
    """An update takes random blocks, as many as a fixed amount of work allows."""

    def __init__(
        self, parameters: Parameters, unroll: Unroll, machine: Machine, is_composite: bool
    ) -> None:
        self.n_sweeps, self._parameters, self._unroll = 0, parameters, unroll
        self._leaves, self._fill_gaps = parameters.leaves(), GapFiller()
        self._sites = sites = _Sites(layer := machine.layers[VISIBLE])
        n_sites, n_states = sites.exists.shape
        size = max(2, int(math.log(_MOST_STATES + 1, n_states))) if is_composite else 1
        self._pairs = None
        if is_composite and isinstance(machine.graph, Sparse):
            # Sites that are not joined are no more than single ones.
            pairs = np.unique(sites_of(layer.units, layer.size)[machine.graph.edges.pairs], axis=1)
            alone = np.setdiff1d(np.arange(n_sites), pairs)
            pairs = np.concatenate([pairs, [alone, (alone + 1) % n_sites]], axis=1)
            self._pairs, size = torch.from_numpy(pairs.T).to(sites.units), 2
        choices = itertools.product(range(n_states), repeat=min(size, n_sites))
        self._choices = torch.tensor(list(choices), device=layer.bias.device)

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def _blocks(self, cells_of_state: int, generator: torch.Generator) -> Tensor:
        (n_states, size), n_sites = self._choices.shape, len(self._sites.units)
        n_blocks = max(1, _CELLS // (cells_of_state * n_states))
        n_all = n_sites if self._pairs is None else len(self._pairs)
        order = torch.randperm(n_all, generator=generator, device=generator.device)
        if self._pairs is not None:
            return self._pairs[order[:n_blocks]]
        return order[: n_sites // size * size].view(-1, size)[:n_blocks]

    def _log_probability(
        self, machine: Machine, data: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The mean over rows of the sum over sites, as far as the chosen blocks tell."""
        sites, graph = self._sites, machine.graph
        field = machine.field(VISIBLE, [data, None])
        blocks = self._blocks(len(data) * (1 if graph else machine.layers[HIDDEN].size), generator)
        units, places = sites.units[blocks].flatten(1), (blocks[:, None], self._choices)
        states, exists = sites.states[places].flatten(2), sites.exists[places].all(2)
        own = data[:, units].transpose(0, 1) * sites.is_real[blocks].flatten(1)[:, None]
        given = field[:, units].transpose(0, 1)
        # Log weights, as (block, row, state), and those of the rows as they are.
        if graph is not None:
            within = graph.among(units)
            given = given - own @ within
            listed = given @ states.mT + ((states @ within) * states).sum(2)[:, None] / 2
            seen = ((given + own @ within / 2) * own).sum(2)
        else:
            weights, hidden = machine.couplings[0].weights[units], machine.layers[HIDDEN].units
            drive = machine.drive(data)
            fields = (drive - own @ weights)[:, :, None] + (states @ weights)[:, None]
            listed = hidden.log_normalizer(fields.flatten(0, 2)).view(fields.shape[:3])
            listed = listed + given @ states.mT
            seen = hidden.log_normalizer(drive) + (given * own).sum(2)
        logs = seen - listed.masked_fill(~exists[:, None], -math.inf).logsumexp(2)
        return logs.mean() * len(sites.units) / blocks.shape[1]

    def __call__(self, batch: Any, key: int) -> None:
        with torch.enable_grad():
            unrolled = self._unroll(self._leaves | self._parameters.fixed, batch, key)
        assert unrolled is not None
        graph, data = unrolled[:2]
        machine = graph.map_parameters(Tensor.detach)
        generator = generator_on(data.device, derive(key, "blocks"))
        data = machine.layers[VISIBLE].units.resolve(self._fill_gaps(machine, data, key), generator)
        if machine.graph is not None and self._choices.shape[1] == 1:
            terms = _single_site_terms(graph, machine, data)
        else:
            with torch.enable_grad():
                total = self._log_probability(graph, data, generator)
            terms = [(total, torch.ones_like(total))]
        self._parameters.take_gradient(self._leaves, terms)
        for k in range(len(machine.layers)):
            self._parameters.note_means(bias_name(k), machine.infer(data) if k else data)
