"""Counts: the replicated softmax (Salakhutdinov and Hinton 2009)."""

from dataclasses import dataclass, replace
from typing import final

import torch
from torch import Tensor

from boltzkit.kernels.draws import BAG
from boltzkit.kernels.tensors import wide
from boltzkit.units.base import Run, Units, by_row, is_present


@final
@dataclass(frozen=True)
class Counts(Units):
    """A bag of draws from one softmax over `width` words.

    A state stands for one ordering of its words, so there is no multinomial coefficient. The
    number of draws is not modelled: `totals` gives it, as (row, frame), or as (1, 1) for all.
    """

    width: int
    totals: Tensor

    def _bags(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """Fields and totals, as (row, its share of the fields, frame, word)."""
        bags = by_row(field, len(self.totals)).unflatten(2, (-1, self.width))
        totals = self.totals.to(field)[:, None, :, None]
        return bags, totals * is_present(bags.amax(3, keepdim=True))

    def mean(self, field: Tensor) -> Tensor:
        bags, totals = self._bags(field)
        return (bags.softmax(3) * totals).flatten(2).flatten(0, 1)

    def variance(self, mean: Tensor) -> Tensor:
        bags = mean.unflatten(1, (-1, self.width))
        return (bags * (1 - bags / bags.sum(2, keepdim=True).clamp(min=1e-9))).flatten(1)

    def sample(self, field: Tensor, generator: torch.Generator) -> Tensor:
        bags, totals = self._bags(field)
        edges, counts = wide(bags).softmax(3).cumsum(3), bags.new_zeros(bags.shape)
        draws = torch.arange(int(totals.max()), device=field.device)
        for some in draws.split(max(self.width, 256)):
            marks = edges.new_empty(*bags.shape[:3], len(some)).uniform_(generator=generator)
            words = torch.searchsorted(edges, marks * edges[..., -1:]).clamp(max=self.width - 1)
            counts.scatter_add_(3, words, (some < totals).to(counts.dtype))
        return counts.flatten(2).flatten(0, 1)

    def log_normalizer(self, field: Tensor) -> Tensor:
        bags, totals = self._bags(field)
        return (wide(bags.logsumexp(3, keepdim=True)) * totals).sum((2, 3)).flatten()

    def field_for(self, mean: Tensor) -> Tensor:
        bags = mean.clamp(min=1e-12).unflatten(1, (-1, self.width))
        return (bags / bags.sum(2, keepdim=True)).log().flatten(1)

    def smooth(self, mean: Tensor, n_rows: float) -> Tensor:
        """A few words more, spread evenly."""
        bags = mean.unflatten(1, (-1, self.width))
        extra = (bags.sum(2, keepdim=True) + 1) / (self.width * (n_rows + 1))
        return (bags + extra).flatten(1)

    def runs(self, n_units: int) -> list[Run]:
        return [(BAG, n_units)]

    @property
    def n_rows(self) -> int:
        return len(self.totals)

    def take(self, rows: Tensor | slice) -> Units:
        if len(self.totals) == 1:
            return self
        return replace(self, totals=self.totals[rows])
