"""Gaussian units. Their variance is 1: a machine's `Whitening` gives data its own."""

import math
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import NORMALS
from boltzkit.kernels.tensors import wide, wide_sum
from boltzkit.units.base import Run, Units, by_row, is_present

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@final
@dataclass(frozen=True)
class Gaussian(Units):
    """A `basis` of the shape (row, frame, direction, unit) confines each frame to a subspace.

    Its directions are orthonormal, or zero.
    """

    basis: Tensor | None = None

    span = 2.0
    is_bounded = False

    def mean(self, field: Tensor) -> Tensor:
        if self.basis is None:
            return field * is_present(field)
        frames = by_row(field, len(self.basis)).unflatten(2, (self.basis.shape[1], -1))
        along = torch.einsum("rcfu,rfdu->rcfd", frames, self.basis)
        return torch.einsum("rcfd,rfdu->rcfu", along, self.basis).flatten(2).flatten(0, 1)

    def variance(self, mean: Tensor) -> Tensor:
        return torch.ones_like(mean)

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        return self.mean(field + field.new_empty(field.shape).normal_(generator=generator))

    def log_normalizer(self, field: Tensor) -> Tensor:
        mean = self.mean(field)
        if self.basis is None:
            n_free = is_present(field).sum(-1)
        else:
            n_free = self.basis.any(3).sum((1, 2)).repeat_interleave(len(mean) // len(self.basis))
        return wide(n_free) * _LOG_ROOT_TWO_PI - self.log_base(mean)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean

    def log_base(self, state: Tensor) -> Tensor:
        return wide_sum(state.square()) / -2

    def runs(self, n_units: int) -> list[Run]:
        return [(NORMALS, n_units)]

    @property
    def n_rows(self) -> int:
        return 1 if self.basis is None else len(self.basis)

    def take(self, rows: Tensor | slice) -> Units:
        return self if self.basis is None or len(self.basis) == 1 else Gaussian(self.basis[rows])
