"""Binary units."""

import math
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.sweep import NEVER
from boltzkit.kernels.tensors import softplus_sums
from boltzkit.units.base import Units


@final
class Bernoulli(Units):
    """Units in {0, 1}, with p(x) proportional to exp(field * x)."""

    def mean(self, field: Tensor) -> Tensor:
        return torch.sigmoid(field)

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        return self.resolve(self.mean(field), generator)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return softplus_sums(field)

    def field_for(self, mean: Tensor) -> Tensor:
        return torch.logit(mean, eps=1e-7)

    def smooth(self, mean: Tensor, n_rows: float) -> Tensor:
        return (mean * n_rows + 0.5) / (n_rows + 1)

    def resolve(self, values: Tensor, generator: torch.Generator) -> Tensor:
        uniform = torch.empty_like(values, memory_format=torch.contiguous_format)
        return uniform.uniform_(generator=generator).lt_(values)

    def silence(self, field: Tensor, absent: Tensor) -> Tensor:
        return torch.where(absent, NEVER, field)

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        return (numbers[:, None] >> torch.arange(n_units, device=numbers.device)) & 1

    def count_states(self, n_units: int) -> float:
        return 2.0**n_units if n_units < 1000 else math.inf
