"""The restricted Boltzmann machine."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.units import Bernoulli

WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS = "weights", "visible_bias", "hidden_bias"
_SPREAD = 0.01
# Hidden units that start mostly off learn a better model, and one that is cheaper to sweep.
_HIDDEN_FIELD = -2.0


def rbm_specs(n_visible: int, n_hidden: int) -> dict[str, Spec]:
    return {
        VISIBLE_BIAS: Spec((1, n_visible)),
        HIDDEN_BIAS: Spec((1, n_hidden)),
        WEIGHTS: Spec((n_visible, n_hidden), decays=True, between=(VISIBLE_BIAS, HIDDEN_BIAS)),
    }


def rbm_machine(weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> Machine:
    layers = Layer(Bernoulli(), visible_bias), Layer(Bernoulli(), hidden_bias)
    return Machine(layers, (Dense(weights, VISIBLE, HIDDEN),))


def machine_of(parameters: Parameters | Mapping[str, Tensor]) -> Machine:
    """A view: it follows the parameters as they change."""
    return rbm_machine(parameters[WEIGHTS], parameters[VISIBLE_BIAS], parameters[HIDDEN_BIAS])


def initialise(parameters: Parameters, mean: Tensor, n_rows: float, key: int) -> None:
    """Start near the independent model of `n_rows` with this `mean`, with small random weights."""
    weights, units = parameters[WEIGHTS], Bernoulli()
    generator = torch.Generator().manual_seed(key)
    parameters.values.zero_()
    for name, spec in parameters.specs.items():
        if spread := _SPREAD if name == WEIGHTS else spec.spread:
            noise = torch.randn(spec.shape, generator=generator, dtype=torch.float32)
            parameters[name].copy_(noise.mul_(spread))
    summed = weights.sum(0) if weights.ndim == 3 else weights
    mean, hidden_mean = units.smooth(mean.view(1, -1), n_rows), 1 / (1 + math.exp(-_HIDDEN_FIELD))
    parameters[VISIBLE_BIAS].copy_(units.field_for(mean) - hidden_mean * summed.sum(1))
    parameters[HIDDEN_BIAS].copy_(_HIDDEN_FIELD - (mean.T * summed).sum(0))
