"""The contrastive rule: statistics of the data minus statistics of Markov chains.

Persistent CD keeps its chains between updates. CD-k restarts them at the data, and so works
where every row has a machine of its own.
"""

from collections.abc import Callable
from typing import Any, Protocol, final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.compiled import CompiledChains
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.keys import derive
from boltzkit.inference.rounding import TRAINING_FIELD_ERROR
from boltzkit.kernels.product import multiply
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS, machine_of

# The machine that a batch meets, built from these parameters under autograd, and its visible data.
Unroll = Callable[[dict[str, Tensor], Any, int], tuple[Machine, Tensor]]
_FILLING_SWEEPS = 5


class Rule(Protocol):
    """Turns a batch into the gradient, and the means, in its model's `Parameters`."""

    n_sweeps: int

    def __call__(self, batch: Any, key: int) -> None: ...

    def tensors(self) -> dict[str, Tensor]:
        """What the rule carries from one update to the next, to be read or written in place."""


def fill_gaps(machine: Machine, visible: Tensor, key: int) -> Tensor:
    """Draw the missing values given the rest, so that the gradient sums over them."""
    known = ~visible.isnan()
    clamped, _ = machine.clamp(visible, known)
    chains = open_chains(clamped, len(visible))
    chains.run(derive(key, "gaps"), steady(_FILLING_SWEEPS))
    return torch.where(known, visible, chains.states[VISIBLE])


@final
class Contrast:
    """The rule for any two-layer model, on any device.

    Gradients with respect to the machine's tensors are written by hand, and autograd carries
    them back to the parameters. With `persistent` chains, the machine has a single row.
    """

    def __init__(
        self, parameters: Parameters, unroll: Unroll, persistent: Chains | None = None
    ) -> None:
        self.n_sweeps = 1
        self._parameters, self._unroll, self._persistent = parameters, unroll, persistent
        self._leaves = {
            name: parameters[name].detach().requires_grad_() for name in parameters.specs
        }

    def tensors(self) -> dict[str, Tensor]:
        chains = self._persistent
        return {} if chains is None else {f"chains{k}": s for k, s in enumerate(chains.states)}

    def _model_states(self, machine: Machine, data: list[Tensor], key: int) -> list[Tensor]:
        if (chains := self._persistent) is None:
            chains = open_chains(machine, len(data[VISIBLE]), visible_first=True, coarse=True)
            for state, start in zip(chains.states, data, strict=True):
                state.copy_(start)
        else:
            chains.load(machine)
        chains.run(key, steady(self.n_sweeps), HIDDEN)
        return [chains.states[VISIBLE], chains.means[HIDDEN]]

    def __call__(self, batch: Any, key: int) -> None:
        with torch.enable_grad():
            graph, visible = self._unroll(self._leaves, batch, key)
        machine = graph.map_parameters(Tensor.detach)
        if visible.sum().isnan():
            visible = fill_gaps(machine, visible, key)
        data = [visible, machine.mean(HIDDEN, [visible, None])]
        model = self._model_states(machine, data, key)
        n_frames = machine.layers[VISIBLE].n_frames
        of_data, of_model = (1 / (len(states[VISIBLE]) * n_frames) for states in (data, model))
        outputs, slopes = [], []
        for layer, positive, negative in zip(graph.layers, data, model, strict=True):
            if len(layer.bias) == 1:
                positive, negative = positive.sum(0, keepdim=True), negative.sum(0, keepdim=True)
            outputs.append(layer.bias)
            slopes.append((positive * of_data).sub_(negative, alpha=of_model))
        for live, coupling in zip(graph.couplings, machine.couplings, strict=True):
            positive, negative = (
                coupling.statistics(states[coupling.lower], states[coupling.upper])
                for states in (data, model)
            )
            outputs.append(live.weights)
            slopes.append(positive.mul_(of_data).sub_(negative, alpha=of_model))
        self._record(outputs, slopes, machine, data)

    def _record(
        self, outputs: list[Tensor], slopes: list[Tensor], machine: Machine, data: list[Tensor]
    ) -> None:
        parameters, leaves = self._parameters, list(self._leaves.values())
        found = torch.autograd.grad(outputs, leaves, slopes, materialize_grads=True)
        for name, slope in zip(self._leaves, found, strict=True):
            parameters.slope(name).copy_(slope)
        for name, layer, state in zip(
            (VISIBLE_BIAS, HIDDEN_BIAS), machine.layers, data, strict=True
        ):
            parameters.view(parameters.means, name).copy_(state.reshape(-1, layer.n_units).mean(0))


@final
class FusedContrast:
    """`Contrast` for a plain RBM on the CPU, as a few kernel calls on buffers that are bound once."""

    def __init__(
        self,
        parameters: Parameters,
        batch_size: int,
        n_chains: int | None,
        is_binary: bool,
        has_gaps: bool,
    ) -> None:
        """Without `n_chains`, chains restart at the data."""
        self.n_sweeps, self._betas = 1, steady(1)
        self._is_binary, self._has_gaps, self._restarts = is_binary, has_gaps, n_chains is None
        n_chains = n_chains or batch_size
        self.chains = CompiledChains(
            machine_of(parameters), n_chains, True, None, batch_size, TRAINING_FIELD_ERROR
        )
        self._visible, self._hidden = self.chains.state_rows(VISIBLE), self.chains.mean_rows(HIDDEN)
        self._data = self._visible[:batch_size], self._hidden[:batch_size]
        self._hidden_states = self.chains.states[HIDDEN].numpy()
        self._weights, self._bias = parameters[WEIGHTS].numpy(), parameters[HIDDEN_BIAS].numpy()
        self._slope = parameters.slope(WEIGHTS).numpy()
        self._moments = [
            parameters.view(parameters.moments, name)[:, 0].numpy()
            for name in (VISIBLE_BIAS, HIDDEN_BIAS)
        ]
        # Row 0 takes the data's mean minus the chains'; row 1 takes the data's mean.
        self._shares = np.zeros((2, batch_size + n_chains), np.float32)
        self._shares[:, :batch_size], self._shares[0, batch_size:] = 1 / batch_size, -1 / n_chains
        self._signed = self._shares[0]

    def tensors(self) -> dict[str, Tensor]:
        return {f"chains{k}": state for k, state in enumerate(self.chains.states)}

    def __call__(self, batch: NDArray[Any], key: int) -> None:
        chains, (visible, hidden) = self.chains, self._data
        visible[...] = batch
        if self._has_gaps:
            visible[...] = fill_gaps(chains.machine, torch.from_numpy(visible), key).numpy()
        chains.refresh()
        if self._is_binary:
            chains.infer_data()
        else:
            multiply(visible, self._weights, hidden, self._bias, True)
        if self._restarts:
            self._hidden_states[...] = hidden
        if len(self._betas) != self.n_sweeps + 1:
            self._betas = steady(self.n_sweeps)
        chains.run(key, self._betas, HIDDEN)
        multiply(self._visible.T, self._hidden, self._slope, scale=self._signed)
        multiply(self._shares, self._visible, self._moments[VISIBLE])
        multiply(self._shares, self._hidden, self._moments[HIDDEN])
