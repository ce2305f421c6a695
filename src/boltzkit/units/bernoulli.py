"""Binary units."""

import math
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import BITS
from boltzkit.kernels.tensors import softplus_sums
from boltzkit.units.base import Run, Units


@final
@dataclass(frozen=True)
class Bernoulli(Units):
    """Units in {0, 1}."""

    # Hidden units that start mostly off learn a better model, and one that is cheaper to sweep.
    resting_field = -2.0

    def mean(self, field: Tensor) -> Tensor:
        return torch.sigmoid(field)

    def variance(self, mean: Tensor) -> Tensor:
        return mean * (1 - mean)

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        return self.resolve(self.mean(field), generator)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return softplus_sums(field)

    def field_for(self, mean: Tensor) -> Tensor:
        return torch.logit(mean, eps=1e-7)

    def resolve(self, values: Tensor, generator: torch.Generator) -> Tensor:
        uniform = torch.empty_like(values, memory_format=torch.contiguous_format)
        return uniform.uniform_(generator=generator).lt_(values)

    def count_states(self, n_units: int) -> float:
        return 2.0**n_units if n_units < 1000 else math.inf

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        return (numbers[:, None] >> torch.arange(n_units, device=numbers.device)) & 1

    def runs(self, n_units: int) -> list[Run]:
        return [(BITS, n_units)]
