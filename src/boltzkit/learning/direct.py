"""`Contrast` and `WakeSleep` for the usual deep models and graphs on the CPU, without autograd.

Their machines are views of the parameters, so each statistic goes straight into the gradient.
"""

from dataclasses import replace
from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.couplings import Sparse
from boltzkit.inference import mean_field
from boltzkit.inference.feedforward import Values
from boltzkit.inference.keys import derive, generator_on
from boltzkit.kernels.bits import draw_rows
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.product import multiply
from boltzkit.kernels.tensors import Array, array_product
from boltzkit.learning.negative import Persistent, Restarted
from boltzkit.learning.wake_sleep import _PERTURBING_SWEEPS
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.deep import RECOGNITION_BIAS, Deep
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, bias_name, numbered
from boltzkit.storage.rows import Batch


class _Direct:
    """The batches must be whole rows, of units that need no whitening and have no totals."""

    def __init__(self, parameters: Parameters, machine: Machine, chains: Persistent) -> None:
        self.n_sweeps, self._machine, self._chains = 1, machine, chains
        self._own: dict[str, Values] = {
            name: part.numpy() for name, part in parameters.named().items()
        }
        # The gradient, and under it the means.
        self._moments = {
            k: parameters.view(parameters.moments, k).numpy() for k in parameters.specs
        }

    def tensors(self) -> dict[str, Tensor]:
        return self._chains.tensors()

    def _negative(self, data: list[Array], key: int) -> list[Array]:
        self._chains.chains.refresh()
        states = self._chains(
            self._machine, [*map(torch.from_numpy, data)], None, key, self.n_sweeps
        )
        return [state.numpy() for state in states]

    def _contrast(
        self, data: list[Array], model: list[Array], biases: list[str], weights: list[str]
    ) -> None:
        """For a chain of layers, or for one layer that its `weights` join to itself."""
        sizes = len(data[0]), len(model[0])
        shares = np.array([[1 / sizes[0], -1 / sizes[1]], [1 / sizes[0], 0]], "f4").repeat(sizes, 1)
        states = [np.concatenate(both) for both in zip(data, model, strict=True)]
        for name, state in zip(biases, states, strict=True):
            multiply(shares, state, self._moments[name][:, 0])
        for name, lower, upper in zip(weights, states, states[1:] or states, strict=False):
            multiply(lower.T, upper, self._moments[name][0], scale=shares[0], rough=True)

    def _regress(self, weights: Array, bias: str, given: Array, errors: Array) -> None:
        """The gradient of a directed layer, from its states less their predicted means."""
        errors *= 1 / len(errors)
        multiply(given.T, errors, weights, rough=True)
        errors.sum(0, out=self._moments[bias][0, 0])


@final
class DirectGraph(_Direct):
    def __init__(
        self, parameters: Parameters, machine: Machine, chains: Persistent, is_binary: bool
    ) -> None:
        super().__init__(parameters, machine, chains)
        self._is_binary = is_binary

    def __call__(self, batch: Batch, key: int) -> None:
        rows, machine = torch.from_numpy(batch[0][batch[1]]), self._machine
        if not self._is_binary:
            generator = generator_on(rows.device, derive(key, "grey"))
            rows = machine.layers[VISIBLE].units.resolve(rows, generator)
        model = self._negative(data := [rows.numpy()], key)
        if not isinstance(graph := machine.graph, Sparse):
            return self._contrast(data, model, [VISIBLE_BIAS], [WEIGHTS])
        sides = rows, torch.from_numpy(model[VISIBLE])
        seen, dreamed = (graph.statistics(side, side).numpy() / len(side) for side in sides)
        self._moments[WEIGHTS][0] = seen - dreamed
        self._moments[VISIBLE_BIAS][0] = (sides[0].mean(0) - sides[1].mean(0)).numpy()


@final
class DirectDBM(_Direct):
    def __init__(self, deep: Deep, parameters: Parameters, chains: Persistent) -> None:
        super().__init__(parameters, chains.chains.machine, chains)
        self._deep, levels = deep, range(1, len(deep.widths))
        self._biases = [bias_name(k) for k in range(len(deep.widths))]
        self._weights = [numbered(WEIGHTS, k) for k in levels]

    def __call__(self, batch: Batch, key: int) -> None:
        own, visible = self._own, batch[0][batch[1]]
        guesses = self._deep.guess(own, visible, rough=True)
        (first, *ups), biases = ([own[k] for k in ks] for ks in (self._weights, self._biases[1:]))
        biases[0] = array_product(visible, first, biases[0], rough=True)
        means = mean_field.relax(ups, [up.T for up in ups], biases, guesses, rough=True)
        data = [visible, *means]
        self._contrast(data, self._negative(data, key), self._biases, self._weights)
        for k, below in enumerate([visible, *guesses[:-1]], 1):
            slope, errors = self._moments[numbered(RECOGNITION, k)][0], data[k] - guesses[k - 1]
            self._regress(slope, numbered(RECOGNITION_BIAS, k), below, errors)


def _draw(means: Array, key: int) -> Array:
    bits = np.empty_like(means)
    draw_rows(*crew(10 * bits.size), key, means, np.arange(len(means)), bits)
    return bits


@final
class DirectDBN(_Direct):
    """For visible units that are bits. The top is level number `depth`."""

    def __init__(
        self, depth: int, parameters: Parameters, chains: Persistent, is_contrastive: bool
    ) -> None:
        super().__init__(parameters, chains.chains.machine, chains)
        names = WEIGHTS, RECOGNITION, VISIBLE_BIAS, HIDDEN_BIAS
        *self._levels, self._top = ([numbered(n, k) for n in names] for k in range(1, depth + 1))
        self._restarted = Restarted() if is_contrastive else None

    def _mean(self, state: Array, weights: Array, bias: str) -> Array:
        return array_product(state, weights, self._own[bias], squash=True, rough=True)

    def _top_and_dream(self, highest: Array, key: int) -> Array:
        weights, _, *biases = self._top
        drive = array_product(highest, self._own[weights], self._own[biases[1]], rough=True)
        data = [highest, torch.from_numpy(drive).sigmoid().numpy()]
        self._contrast(data, model := self._negative(data, key), biases, [weights])
        if self._restarted is None:
            return model[VISIBLE]
        # Chains round their weights again when the couplings are new.
        machine = replace(self._machine, couplings=(*self._machine.couplings,))
        start = [torch.from_numpy(highest)], torch.from_numpy(drive)
        return self._restarted(machine, *start, derive(key, "dream"), _PERTURBING_SWEEPS)[0].numpy()

    def __call__(self, batch: Batch, key: int) -> None:
        own, moments, below = self._own, self._moments, batch[0][batch[1]]
        for weights, recognition, visible_bias, hidden_bias in self._levels:
            above = _draw(self._mean(below, own[recognition], hidden_bias), derive(key, weights))
            errors = (below - self._mean(above, own[weights].T, visible_bias)) / len(below)
            multiply(errors.T, above, moments[weights][0], rough=True)
            moments[visible_bias][:, 0] = errors.sum(0), below.mean(0)
            moments[hidden_bias][1, 0], below = above.mean(0), above
        above = self._top_and_dream(below, key)
        for weights, recognition, visible_bias, hidden_bias in reversed(self._levels):
            below = _draw(self._mean(above, own[weights].T, visible_bias), derive(key, recognition))
            errors = above - self._mean(below, own[recognition], hidden_bias)
            self._regress(moments[recognition][0], hidden_bias, below, errors)
            above = below
