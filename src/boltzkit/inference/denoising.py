"""Denoising, as inference through a channel that turns units on and off at unknown rates.

The thesis (7.4) reconstructs from the hidden units, which trusts every observed value alike.
Learning the two rates by EM finds out how far to trust each kind, and leaves clean data alone.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from boltzkit.machine import HIDDEN, VISIBLE, Machine

# For each row: the chances that noise turns a unit on, and that it turns one off.
Rates = Tensor
_FIRST_RATE, _PASSES, _ITERATIONS = 0.05, 4, 6


def settle(machine: Machine, observed: Tensor, rates: Rates) -> tuple[Tensor, Tensor]:
    """Mean field for the clean values, and the expected counts from which the rates follow."""
    on, off = rates[:, :1], rates[:, 1:]
    for_one, for_zero = torch.log((1 - off) / on), torch.log(off / (1 - on))
    is_missing = observed.isnan()
    ones, zeros = observed.nan_to_num(), (1 - observed).nan_to_num()
    layer = machine.layers[HIDDEN]
    has_lateral = len(machine.couplings) > 1
    clean, hidden = ones, layer.units.mean(layer.bias).expand(len(ones), -1)
    if layer.n_frames > 1:
        hidden = machine.mean(HIDDEN, [clean, None])
    for _ in range(_ITERATIONS * (1 + has_lateral)):
        field = machine.field(VISIBLE, [clean, hidden])
        kept, lost = ones * torch.sigmoid(field + for_one), zeros * torch.sigmoid(field + for_zero)
        new = torch.where(is_missing, torch.sigmoid(field), kept + lost)
        # Linked units that all move at once can swing back and forth.
        clean = torch.lerp(clean, new, 0.5) if has_lateral else new
        hidden = machine.mean(HIDDEN, [clean, None])
    counts = [ones - kept, lost, ones + zeros - kept - lost, kept + lost]
    return clean, torch.stack([count.sum(1) for count in counts], 1)


def with_learned_rates(attempt: Callable[[Rates], Tensor], like: Tensor) -> None:
    """Call `attempt`, which returns the counts of `settle`, with better and better rates."""
    rates = like.new_full((len(like), 2), _FIRST_RATE)
    for _ in range(_PASSES):
        counts = attempt(rates)
        rates = (counts[:, :2] / counts[:, 2:].clamp(min=1e-6)).clamp(1e-6, 0.45)


def denoise(machine: Machine, observed: Tensor) -> Tensor:
    """The clean values of rows that each have their own rates."""
    clean = torch.empty_like(observed)

    def attempt(rates: Rates) -> Tensor:
        clean[:], counts = settle(machine, observed, rates)
        return counts

    with_learned_rates(attempt, observed)
    return clean
