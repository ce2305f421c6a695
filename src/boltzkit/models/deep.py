"""The parameters of a deep Boltzmann machine or a deep belief net, which have the same shapes."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.couplings import Dense
from boltzkit.kernels.tensors import product
from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import WEIGHTS, Named, Restricted, bias_name, numbered
from boltzkit.units import Bernoulli

RECOGNITION, RECOGNITION_BIAS = "recognition", "recognition_bias"


@dataclass(frozen=True)
class Deep:
    """Layers of bits, of these `sizes`, on top of the hidden layer of `bottom`.

    Level `k` joins layer `k - 1` to layer `k`. Its recognition weights guess layer `k` from below.
    In a net that `is_directed`, only the top level is undirected, and it needs no guess.
    """

    bottom: Restricted
    sizes: tuple[int, ...]
    is_directed: bool

    @property
    def widths(self) -> tuple[int, ...]:
        return self.bottom.n_visible, self.bottom.n_hidden, *self.sizes

    @property
    def depth(self) -> int:
        return len(self.sizes) + 1

    def specs(self) -> dict[str, Spec]:
        specs, widths = self.bottom.specs(), self.widths
        for k in range(1, self.depth + 1):
            shape, name = (widths[k - 1], widths[k]), numbered(WEIGHTS, k)
            specs.setdefault(bias_name(k), Spec((1, widths[k])))
            specs.setdefault(name, Spec(shape, True, (bias_name(k - 1), bias_name(k))))
            if self.is_directed and k < self.depth:
                specs[name] = replace(specs[name], between=None)
            if not self.is_directed or k < self.depth:
                specs[numbered(RECOGNITION, k)] = Spec(shape)
                specs[numbered(RECOGNITION_BIAS, k)] = Spec((1, widths[k]))
        return specs

    def level(self, parameters: Named, k: int) -> Machine:
        """The two layers that level `k` joins, as an RBM."""
        if k == 1:
            return self.bottom.machine(parameters)
        layers = tuple(Layer(Bernoulli(), parameters[bias_name(j)]) for j in (k - 1, k))
        return Machine(layers, (Dense(parameters[numbered(WEIGHTS, k)], VISIBLE, HIDDEN),))

    def machine(self, parameters: Named) -> Machine:
        """The undirected part."""
        if self.is_directed:
            return self.level(parameters, self.depth)
        first, *others = (self.level(parameters, k) for k in range(1, self.depth + 1))
        couplings = [replace(m.couplings[0], lower=k, upper=k + 1) for k, m in enumerate(others, 1)]
        layers = (*first.layers, *(machine.layers[HIDDEN] for machine in others))
        return replace(first, layers=layers, couplings=(*first.couplings, *couplings))

    def guess_field(self, parameters: Named, k: int, below: Tensor) -> Tensor:
        weights, bias = (parameters[numbered(name, k)] for name in (RECOGNITION, RECOGNITION_BIAS))
        return product(below, weights, bias)

    def guess_fields(self, parameters: Named, visible: Tensor) -> list[Tensor]:
        """One pass up through the recognition weights. No gradient passes between the levels."""
        fields: list[Tensor] = []
        for k in range(1, self.depth + (not self.is_directed)):
            below = torch.sigmoid(fields[-1].detach()) if fields else visible
            fields.append(self.guess_field(parameters, k, below))
        return fields

    def guess(self, parameters: Named, visible: Tensor) -> list[Tensor]:
        return [torch.sigmoid(field) for field in self.guess_fields(parameters, visible)]
