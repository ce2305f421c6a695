"""Pretraining one level of a DBM (Salakhutdinov and Hinton 2009).

An inner layer of a DBM hears from both sides. Alone, a level doubles its input to such a layer, as
if the other side were a copy. That is no proper machine, so it learns by reconstruction.
"""

from typing import final

import torch
from torch import Tensor

from boltzkit.inference.keys import generator_on
from boltzkit.kernels.tensors import product
from boltzkit.learning.gaps import GapFiller
from boltzkit.machine import HIDDEN, VISIBLE
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import WEIGHTS, Restricted, bias_name
from boltzkit.storage.rows import Batch


@final
class DoubledContrast:
    """CD-1, with the fields of the lower and of the upper layer times their `gains`."""

    def __init__(self, model: Restricted, parameters: Parameters, gains: tuple[int, int]) -> None:
        self.n_sweeps, self._parameters, self._gains = 1, parameters, gains
        self._machine, self._fill_gaps = model.machine(parameters.named()), GapFiller()
        self._slope = parameters.slope(WEIGHTS)
        # The gradient, and under it the means.
        self._moments = [parameters.view(parameters.moments, bias_name(k))[:, 0] for k in (0, 1)]

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def __call__(self, batch: Batch, key: int) -> None:
        parameters = self._parameters
        data = torch.as_tensor(batch[0][batch[1]]).to(parameters.values)
        data = self._fill_gaps(self._machine, data, key)
        machine, generator = (
            self._machine.sized_like(data),
            generator_on(data.device, key),
        )

        def field(layer: int, other: Tensor) -> Tensor:
            return machine.field(layer, [other, other]).mul_(self._gains[layer])

        lower, upper = (layer.units for layer in machine.layers)
        visible = machine.encode(data)
        hidden = upper.mean(field(HIDDEN, visible))
        echo = lower.sample(field(VISIBLE, upper.resolve(hidden, generator)), generator)
        states = torch.cat([visible, echo]), torch.cat([hidden, upper.mean(field(HIDDEN, echo))])
        shares = data.new_zeros(2, 2 * len(data))
        shares[:, : len(data)], shares[0, len(data) :] = 1 / len(data), -1 / len(data)
        self._slope.copy_(machine.couplings[0].statistics(states[0], states[1] * shares[:1].T))
        for moments, state in zip(self._moments, states, strict=True):
            moments.copy_(product(shares, state))
