"""A top model over directed levels, with recognition conditionals going up (thesis 3.3 and 6.1)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.machine import HIDDEN, VISIBLE, Layer, Machine
from boltzkit.models.deep import Deep
from boltzkit.models.rbm import Named
from boltzkit.units import Bernoulli

# Draws from a machine of one layer, which has a row for each draw.
Draw = Callable[[Machine], Tensor]


def log_probability(law: Machine, data: Tensor) -> Tensor:
    """Under a machine of one layer of independent units. Gaps are summed out."""
    law = law.sized_like(data)
    if data.sum().isnan():
        clamped = law.clamp(data, ~data.isnan())
        log_weight = clamped.log_weight + clamped.machine.log_weight([None])
    else:
        log_weight = law.log_weight([law.encode(data)]) + law.log_jacobian()
    return log_weight - law.log_weight([None])


def drawing(generator: torch.Generator) -> Draw:
    def draw(law: Machine) -> Tensor:
        return law.decode(law.layers[0].units.sample(law.field(0, [None]), generator))

    return draw


@dataclass(frozen=True)
class Stack:
    """A path has a state for each layer below the top's hidden one. The first is data."""

    model: Deep
    parameters: Named

    @property
    def top(self) -> Machine:
        return self.model.machine(self.parameters)

    def generator(self, k: int, above: Tensor) -> Machine:
        """The law of layer `k - 1` given layer `k`."""
        level = self.model.level(self.parameters, k)
        layer = replace(level.layers[VISIBLE], bias=level.field(VISIBLE, [None, above]))
        return replace(level, layers=(layer,), couplings=())

    def recogniser(self, k: int, below: Tensor) -> Machine:
        """The guess at layer `k` given layer `k - 1`. It takes a gap for a zero."""
        if k == 1:
            with torch.no_grad():
                below = self.model.level(self.parameters, 1).encode(below).nan_to_num()
        return Machine((Layer(Bernoulli(), self.model.guess_field(self.parameters, k, below)),), ())

    def ascend(self, data: Tensor, draw: Draw) -> list[Tensor]:
        path = [data]
        for k in range(1, self.model.depth):
            path.append(draw(self.recogniser(k, path[-1])))
        return path

    def descend(self, highest: Tensor, draw: Draw, totals: Tensor | None = None) -> list[Tensor]:
        """`totals` are the sizes of the data's bags, where it has any."""
        path = [highest]
        for k in range(self.model.depth - 1, 0, -1):
            law = self.generator(k, path[0])
            path.insert(0, draw(law if k > 1 or totals is None else law.with_totals(totals)))
        return path

    def log_weight(self, path: list[Tensor]) -> Tensor:
        """log p(path) + log Z."""
        below = (
            log_probability(self.generator(k, path[k]), path[k - 1]) for k in range(1, len(path))
        )
        return sum(below, self.top.log_weight([path[-1], None]))

    def log_guess(self, path: list[Tensor]) -> Tensor:
        """log q(path | data)."""
        terms = [
            log_probability(self.recogniser(k, path[k - 1]), path[k]) for k in range(1, len(path))
        ]
        return torch.stack(terms).sum(0)

    def means(self, data: Tensor) -> list[Tensor]:
        """One deterministic pass up from whole data."""
        means = self.model.guess(self.parameters, self.model.level(self.parameters, 1).encode(data))
        return [*means, self.top.mean(HIDDEN, [means[-1], None])]
