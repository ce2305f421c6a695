"""Rectified linear units, as Gaussians cut off at zero, which have a normaliser."""

import math
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor
from torch.special import erfcx, log_ndtr, ndtri

from boltzkit.kernels.draws import POSITIVES
from boltzkit.kernels.tensors import widest
from boltzkit.units.base import Run, Units, is_present
from boltzkit.units.gaussian import Gaussian

# Below this field, the law is an exponential to within a thousandth.
_FAR = -35.0


@final
@dataclass(frozen=True)
class ReLU(Units):
    resting_field = -1.0
    span = 1.5
    is_bounded = False

    def mean(self, field: Tensor) -> Tensor:
        near, far = field.clamp(_FAR, 8), field.clamp(max=_FAR)
        lift = math.sqrt(2 / math.pi) / erfcx(near / -math.sqrt(2))
        tail = (2 / far.square() - 1) / far
        return torch.where(field > _FAR, field + lift, tail) * is_present(field)

    def variance(self, mean: Tensor) -> Tensor:
        return 1 - mean * (mean - self.field_for(mean))

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        wide = field.to(widest(field.device))
        uniform = 1 - wide.new_empty(wide.shape).uniform_(generator=generator)
        near = wide - ndtri(uniform * log_ndtr(wide).exp())
        drawn = torch.where(wide > _FAR, near, uniform.log() / wide).clamp(min=0)
        return drawn.to(field.dtype) * is_present(field)

    def log_normalizer(self, field: Tensor) -> Tensor:
        wide = field.to(widest(field.device))
        cut = log_ndtr(wide * is_present(wide)) * is_present(wide)
        return Gaussian().log_normalizer(wide) + cut.sum(-1)

    def field_for(self, mean: Tensor) -> Tensor:
        """Newton's method."""
        target = mean.to(widest(mean.device)).clamp(min=1e-4)
        field = target - 1 / target
        for _ in range(6):
            now = self.mean(field)
            field = field + (target - now) / torch.maximum(
                1 - now * (now - field), 1 / (4 + field**2)
            )
        return field.to(mean.dtype)

    def log_base(self, state: Tensor) -> Tensor:
        return Gaussian().log_base(state)

    def runs(self, n_units: int) -> list[Run]:
        return [(POSITIVES, n_units)]
