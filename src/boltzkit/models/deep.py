"""The parameters of a deep Boltzmann machine."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.inference import feedforward, mean_field
from boltzkit.inference.feedforward import Values
from boltzkit.kernels.tensors import product
from boltzkit.machine import Layer, Machine
from boltzkit.models.levels import RECOGNITION
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import HIDDEN_BIAS, WEIGHTS, Named, Restricted, bias_name, numbered
from boltzkit.units import Bernoulli

RECOGNITION_BIAS = "recognition_bias"


@dataclass(frozen=True)
class Deep:
    """Layers of bits, of these `sizes`, on top of the hidden layer of `frame`.

    Level `k` joins layer `k - 1` to layer `k`. Its recognition weights guess layer `k` from below.
    """

    frame: Restricted
    sizes: tuple[int, ...]

    @property
    def widths(self) -> tuple[int, ...]:
        return self.frame.n_visible, self.frame.n_hidden, *self.sizes

    def specs(self) -> dict[str, Spec]:
        specs, widths = self.frame.specs(), self.widths
        for k in range(1, len(widths)):
            shape, name = (widths[k - 1], widths[k]), numbered(WEIGHTS, k)
            specs.setdefault(bias_name(k), Spec((1, widths[k])))
            specs.setdefault(name, Spec(shape, True, (bias_name(k - 1), bias_name(k))))
            specs[numbered(RECOGNITION, k)] = Spec(shape)
            specs[numbered(RECOGNITION_BIAS, k)] = Spec((1, widths[k]))
        return specs

    def machine(self, parameters: Named) -> Machine:
        first, upper = self.frame.machine(parameters), range(2, len(self.widths))
        layers = (Layer(Bernoulli(), parameters[bias_name(k)]) for k in upper)
        couplings = (Dense(parameters[numbered(WEIGHTS, k)], k - 1, k) for k in upper)
        return replace(
            first, layers=(*first.layers, *layers), couplings=(*first.couplings, *couplings)
        )

    def guess_fields(self, parameters: Named, visible: Tensor) -> list[Tensor]:
        """One pass up through the recognition weights. No gradient passes between the levels."""
        fields: list[Tensor] = []
        for k in range(1, len(self.widths)):
            below = torch.sigmoid(fields[-1].detach()) if fields else visible
            weights, bias = (parameters[numbered(n, k)] for n in (RECOGNITION, RECOGNITION_BIAS))
            fields.append(product(below, weights, bias, rough=True))
        return fields

    @cached_property
    def _names(self) -> list[tuple[str, ...]]:
        """Of each level: its weights and bias, and then recognition's."""
        names = WEIGHTS, HIDDEN_BIAS, RECOGNITION, RECOGNITION_BIAS
        return [tuple(numbered(name, k) for name in names) for k in range(1, len(self.widths))]

    def guess(self, parameters: Named, visible: Values, rough: bool = False) -> list[Values]:
        levels = ((parameters[weights], parameters[bias]) for *_, weights, bias in self._names)
        return feedforward.ascend(visible, levels, rough)

    def means(
        self, parameters: Named, visible: Values, is_quick: bool = False, rough: bool = False
    ) -> list[Values]:
        """Of the hidden layers by mean field, of one round if it `is_quick`, with no machine."""
        first, *ups = (parameters[names[0]] for names in self._names)
        biases = [parameters[names[1]] for names in self._names]
        biases[0] = feedforward.affine(visible, first, biases[0], False, rough)
        guess = self.guess(parameters, visible, rough)
        if is_quick:
            return mean_field.relax(ups, [up.T for up in ups], biases, guess, rough)
        return mean_field.converge(ups, biases, guess)
