"""Categorical (Potts) units."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import CHOICE
from boltzkit.units.base import Run, Units, is_present


@final
@dataclass(frozen=True)
class Categorical(Units):
    """Sites with these numbers of categories. A site has a unit for each, and exactly one is on."""

    sizes: tuple[int, ...]

    @cached_property
    def _sites(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.sizes))

    def _over_sites(self, values: Tensor, how: str) -> Tensor:
        """For each unit, the "sum" or the "amax" of its site."""
        if len(set(self.sizes)) == 1:
            sites = values.unflatten(-1, (-1, self.sizes[0]))
            return getattr(sites, how)(-1, keepdim=True).expand_as(sites).flatten(-2)
        frames = values.reshape(-1, len(self._sites))
        sites = self._sites.to(values.device).expand_as(frames)
        found = frames.new_zeros(len(frames), len(self.sizes))
        found = found.scatter_reduce(1, sites, frames, how, include_self=False)
        return found.gather(1, sites).view(values.shape)

    def _weights(self, field: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        peak = self._over_sites(field.detach(), "amax")
        weights = (field - peak).exp()
        return weights, self._over_sites(weights, "sum"), peak

    def mean(self, field: Tensor) -> Tensor:
        weights, total, _ = self._weights(field)
        return weights / total * is_present(field)

    def variance(self, mean: Tensor) -> Tensor:
        return mean * (1 - mean)

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        # The winner of an exponential race. In float64 there are no ties.
        waits = field.new_empty(field.shape, dtype=torch.float64).exponential_(generator=generator)
        scores = field - waits.log()
        return ((scores == self._over_sites(scores, "amax")) & is_present(field)).to(field.dtype)

    def log_normalizer(self, field: Tensor) -> Tensor:
        _, total, peak = self._weights(field)
        n_frames = field.shape[-1] // len(self._sites)
        firsts = torch.tensor([0, *(self.sizes * n_frames)[:-1]], device=field.device).cumsum(0)
        total, peak = total[:, firsts], peak[:, firsts]
        return ((peak + total.log()) * is_present(peak)).sum(-1, dtype=torch.float64)

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-9).log()

    def count_states(self, n_units: int) -> float:
        n_frames = n_units // len(self._sites)
        is_few = n_frames * sum(map(math.log2, self.sizes)) < 1000
        return float(math.prod(self.sizes) ** n_frames) if is_few else math.inf

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        sites = []
        for size in self.sizes * (n_units // len(self._sites)):
            sites.append(torch.nn.functional.one_hot(numbers % size, size))
            numbers = numbers // size
        return torch.cat(sites, 1)

    def runs(self, n_units: int) -> list[Run]:
        return [(CHOICE, size) for size in self.sizes]
