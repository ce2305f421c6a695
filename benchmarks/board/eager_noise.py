"""The denoisers' channel in eager PyTorch. Rates are (sequence, 2): turning on, and off."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Channel:
    """It gathers, in `totals`, what EM needs for the next rates."""

    def __init__(self, rates: Tensor) -> None:
        self.on, self.off = rates.T[:, :, None]
        self.if_one = torch.log((1 - self.off) / self.on)
        self.if_zero = torch.log(self.off / (1 - self.on))
        self.totals: Any = 0

    def _parts(self, field: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        field, seen = field.flatten(1).clamp(-8, 8), seen.flatten(1)
        kept = seen * torch.sigmoid(field + self.if_one)
        return kept, (1 - seen) * torch.sigmoid(field + self.if_zero)

    def explain(self, field: Tensor, seen: Tensor) -> Tensor:
        return torch.add(*self._parts(field, seen)).view(seen.shape)

    def _fit(self, field: Tensor, seen: Tensor) -> Tensor:
        chances = torch.lerp(self.on, 1 - self.off, torch.sigmoid(field.flatten(1).clamp(-8, 8)))
        return torch.lerp((-chances).log1p(), chances.log(), seen.flatten(1)).sum(1)

    def judge(self, field: Tensor, seen: Tensor, fallback: Tensor | None = None) -> Tensor:
        fit = self._fit(field, seen)
        if fallback is not None:
            plain = self._fit(fallback, seen) - 3
            field, fit = torch.where((plain > fit)[:, None], fallback, field), fit.maximum(plain)
        kept, lost = self._parts(field, seen)
        counts = seen.flatten(1) - kept, lost, 1 - kept - lost, kept + lost
        self.totals = self.totals + torch.stack([*(count.sum(1) for count in counts), fit], 1)
        return (kept + lost).view(seen.shape)


def with_learned_rates(attempt: Callable[[Channel], Tensor], n_sequences: int) -> Tensor:
    starts = torch.tensor([(0.05, 0.05), (0.1, 1e-5), (1e-5, 0.1)])
    channels = [Channel(rates.expand(n_sequences, -1)) for rates in starts]
    for channel in channels:
        attempt(channel)
    totals = torch.stack([channel.totals for channel in channels], 1)
    totals = totals[torch.arange(n_sequences), totals[:, :, 4].argmax(1)]
    for _ in range(3):
        channel = Channel((totals[:, :2] / totals[:, 2:4].clamp(min=1e-6)).clamp(1e-6, 0.45))
        clean, totals = attempt(channel), channel.totals
    return clean
