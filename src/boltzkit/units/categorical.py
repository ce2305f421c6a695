"""Categorical (Potts) units."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import CHOICE
from boltzkit.kernels.tensors import wide_sum, widest
from boltzkit.units.base import Run, Units, is_present


@cache
def _places(sizes: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each unit's site, and each site's first unit. Recorded steps read them, so they are kept."""
    counts = torch.tensor(sizes)
    return torch.repeat_interleave(counts).to(device), (counts.cumsum(0) - counts).to(device)


@final
@dataclass(frozen=True)
class Categorical(Units):
    """Sites with these numbers of categories. A site has a unit for each, and exactly one is on."""

    sizes: tuple[int, ...]

    @cached_property
    def _width(self) -> int:
        return sum(self.sizes)

    def _over_sites(self, values: Tensor, how: str) -> Tensor:
        """For each unit, the "sum" or the "amax" of its site."""
        if len(set(self.sizes)) == 1:
            sites = values.unflatten(-1, (-1, self.sizes[0]))
            return getattr(sites, how)(-1, keepdim=True).expand_as(sites).flatten(-2)
        frames = values.reshape(-1, self._width)
        sites = _places(self.sizes, values.device)[0].expand_as(frames)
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
        waits = field.new_empty(field.shape, dtype=widest(field.device))
        waits.exponential_(generator=generator)
        scores = field - waits.log()
        return ((scores == self._over_sites(scores, "amax")) & is_present(field)).to(field.dtype)

    def log_normalizer(self, field: Tensor) -> Tensor:
        _, total, peak = self._weights(field)
        n_frames = field.shape[-1] // self._width
        firsts = _places(self.sizes * n_frames, field.device)[1]
        total, peak = total[:, firsts], peak[:, firsts]
        return wide_sum((peak + total.log()) * is_present(peak))

    def field_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-9).log()

    def count_states(self, n_units: int) -> float:
        n_frames = n_units // self._width
        is_few = n_frames * sum(map(math.log2, self.sizes)) < 1000
        return float(math.prod(self.sizes) ** n_frames) if is_few else math.inf

    def states(self, numbers: Tensor, n_units: int) -> Tensor:
        sites = []
        for size in self.sizes * (n_units // self._width):
            sites.append(torch.nn.functional.one_hot(numbers % size, size))
            numbers = numbers // size
        return torch.cat(sites, 1)

    def runs(self, n_units: int) -> list[Run]:
        return [(CHOICE, size) for size in self.sizes]
