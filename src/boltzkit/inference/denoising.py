"""Denoising, as inference through a channel that turns units on and off at unknown rates.

The thesis (7.4) reconstructs from the hidden units, which trusts every observed value alike.
Learning the two rates by EM finds out how far to trust each kind, and leaves clean data alone.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from boltzkit.inference.conditional import fill
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Bernoulli

# For each row: the chances that noise turns a unit on, and that it turns one off.
Rates = Tensor
# EM starts from the likeliest of these. From one start alone, a filter can lose its track for good.
_FIRST_RATES = (0.05, 0.05), (0.1, 1e-5), (1e-5, 0.1)
_PASSES, _ITERATIONS = 3, 6
# No prediction is so sure that an observation cannot overrule it.
_SUREST_FIELD = 8.0
_COST_OF_BEING_LOST = 3.0  # In nats.


def explain(field: Tensor, observed: Tensor, rates: Rates) -> tuple[Tensor, Tensor, Tensor]:
    """Given a prior field: the clean means, and their parts where 1 and where 0 was observed."""
    on, off, field = rates[:, :1], rates[:, 1:], field.clamp(-_SUREST_FIELD, _SUREST_FIELD)
    kept = observed * torch.sigmoid(field + torch.log((1 - off) / on))
    lost = (1 - observed) * torch.sigmoid(field + torch.log(off / (1 - on)))
    return torch.where(observed.isnan(), torch.sigmoid(field), kept + lost), kept, lost


def _log_likelihood(field: Tensor, observed: Tensor, rates: Rates) -> Tensor:
    chances = torch.sigmoid(field.clamp(-_SUREST_FIELD, _SUREST_FIELD))
    seen = torch.lerp(rates[:, :1], 1 - rates[:, 1:], chances)
    return torch.lerp((-seen).log1p(), seen.log(), observed).nansum(1)


def settle(
    machine: Machine, observed: Tensor, rates: Rates, fallback: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Mean field for the prior field, and then `judge`."""
    layer, has_lateral = machine.layers[HIDDEN], len(machine.couplings) > 1
    clean = observed.nan_to_num()
    hidden = layer.units.mean(layer.bias).expand(len(clean), -1)
    if layer.n_frames > 1:
        hidden = machine.mean(HIDDEN, [clean, None])
    for _ in range(_ITERATIONS * (1 + has_lateral)):
        field = machine.field(VISIBLE, [clean, hidden])
        new = explain(field, observed, rates)[0]
        # Linked units that all move at once can swing back and forth.
        clean = torch.lerp(clean, new, 0.5) if has_lateral else new
        hidden = machine.mean(HIDDEN, [clean, None])
    return judge(field, observed, rates, fallback)


def judge(
    field: Tensor, observed: Tensor, rates: Rates, fallback: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The clean values under a prior field, and five sums for each row.

    They are the units turned on and off, the clean zeros and ones, and the log-likelihood. A row
    that the `fallback` field explains far better takes that, so a lost filter finds its way back.
    """
    fit = _log_likelihood(field, observed, rates)
    if fallback is not None:
        plain_fit = _log_likelihood(fallback, observed, rates) - _COST_OF_BEING_LOST
        field = torch.where((plain_fit > fit)[:, None], fallback, field)
        fit = torch.maximum(fit, plain_fit)
    clean, kept, lost = explain(field, observed, rates)
    counts = observed - kept, lost, 1 - kept - lost, kept + lost
    return clean, torch.stack([*(count.nansum(1) for count in counts), fit], 1)


def with_learned_rates(attempt: Callable[[Rates], Tensor], like: Tensor) -> None:
    """Call `attempt`, which returns the sums of `judge`, with better and better rates."""
    trials = [attempt(like.new_tensor(rates).expand(len(like), -1)) for rates in _FIRST_RATES]
    sums = torch.stack(trials, 1)
    sums = sums[torch.arange(len(like)), sums[:, :, 4].argmax(1)]
    for _ in range(_PASSES):
        sums = attempt((sums[:, :2] / sums[:, 2:4].clamp(min=1e-6)).clamp(1e-6, 0.45))


def denoise(machine: Machine, observed: Tensor, key: int) -> Tensor:
    """The clean values of rows that each have their own rates. Only bits have such a channel."""
    if not isinstance(machine.layers[VISIBLE].units, Bernoulli):
        machine, whole = machine.sized_like(observed), fill(machine, observed, key)
        return machine.decode(machine.mean(VISIBLE, [machine.encode(whole), machine.infer(whole)]))
    clean = torch.empty_like(observed)

    def attempt(rates: Rates) -> Tensor:
        clean[:], counts = settle(machine, observed, rates)
        return counts

    with_learned_rates(attempt, observed)
    return clean
