"""Spins."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import SPINS
from boltzkit.kernels.tensors import wide_sum
from boltzkit.units.base import Run, Units, is_present
from boltzkit.units.bernoulli import Bernoulli

_BITS = Bernoulli()


@final
@dataclass(frozen=True)
class Spin(Units):
    """Units in {-1, 1}."""

    resting_field = Bernoulli.resting_field / 2
    span = 2.0

    def mean(self, field: Tensor) -> Tensor:
        return torch.tanh(field) * is_present(field)

    def variance(self, mean: Tensor) -> Tensor:
        return 1 - mean**2

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        return (2 * _BITS.sample(2 * field, generator) - 1) * is_present(field)

    def log_normalizer(self, field: Tensor) -> Tensor:
        offset = wide_sum(field * is_present(field))
        return _BITS.log_normalizer(2 * field) - offset

    def field_for(self, mean: Tensor) -> Tensor:
        return _BITS.field_for((mean + 1) / 2) / 2

    def count_states(self, n_units: int) -> float:
        return _BITS.count_states(n_units)

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        return 2 * _BITS.states(numbers, n_units) - 1

    def runs(self, n_units: int) -> list[Run]:
        return [(SPINS, n_units)]
