"""Denoising, as inference through a channel that turns units on and off at unknown rates.

The thesis (7.4) reconstructs from the hidden units, which trusts every observed value alike.
Learning the two rates by EM finds out how far to trust each kind, and leaves clean data alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.conditional import fill
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.sequences import channel
from boltzkit.kernels.sequences.channel import COST_OF_BEING_LOST, SUREST_FIELD
from boltzkit.kernels.tensors import is_compiled, row_major
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Bernoulli

# For each row: the chances that noise turns a unit on, and that it turns one off.
Rates = Tensor
# EM starts from the likeliest of these. From one start alone, a filter can lose its track for good.
_FIRST_RATES = (0.05, 0.05), (0.1, 1e-5), (1e-5, 0.1)
_PASSES, _ITERATIONS = 3, 6
_NOTHING = np.zeros((0, 0), np.float32)


def _by_kernel(
    field: Tensor, observed: Tensor, rates: Rates, fallback: Tensor | None, sums: Any
) -> Tensor:
    clean, plain = np.empty(observed.shape, np.float32), _NOTHING
    if fallback is not None:
        plain = fallback.numpy()
    given = row_major(field).numpy(), row_major(observed).numpy(), rates.numpy()
    channel.explain(*crew(100 * clean.size), *given, plain, clean, sums)
    return torch.from_numpy(clean)


def _parts(field: Tensor, observed: Tensor, rates: Rates) -> tuple[Tensor, Tensor, Tensor]:
    """The clean means, and their parts where 1 and where 0 was observed."""
    on, off, field = rates[:, :1], rates[:, 1:], field.clamp(-SUREST_FIELD, SUREST_FIELD)
    kept = observed * torch.sigmoid(field + torch.log((1 - off) / on))
    lost = (1 - observed) * torch.sigmoid(field + torch.log(off / (1 - on)))
    return torch.where(observed.isnan(), torch.sigmoid(field), kept + lost), kept, lost


def explain(field: Tensor, observed: Tensor, rates: Rates) -> Tensor:
    """The clean means under a prior field."""
    if is_compiled(field):
        return _by_kernel(field, observed, rates, None, _NOTHING)
    return _parts(field, observed, rates)[0]


def _log_likelihood(field: Tensor, observed: Tensor, rates: Rates) -> Tensor:
    chances = torch.sigmoid(field.clamp(-SUREST_FIELD, SUREST_FIELD))
    seen = torch.lerp(rates[:, :1], 1 - rates[:, 1:], chances)
    return torch.lerp((-seen).log1p(), seen.log(), observed).nansum(1)


def settle(
    machine: Machine, observed: Tensor, rates: Rates, fallback: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Mean field for the prior field, and then `judge`."""
    layer, has_lateral = machine.layers[HIDDEN], len(machine.couplings) > 1
    clean = observed.nan_to_num() if layer.n_frames > 1 or has_lateral else None
    if layer.n_frames > 1:
        hidden = machine.mean(HIDDEN, [clean, None])
    else:
        hidden = layer.units.mean(layer.bias).expand(len(observed), -1)
    field = machine.field(VISIBLE, [clean, hidden])
    for _ in range(_ITERATIONS * (1 + has_lateral) - 1):
        new = explain(field, observed, rates)
        # Linked units that all move at once can swing back and forth.
        clean = torch.lerp(clean, new, 0.5) if has_lateral and clean is not None else new
        field = machine.field(VISIBLE, [clean, machine.mean(HIDDEN, [clean, None])])
    return judge(field, observed, rates, fallback)


def judge(
    field: Tensor, observed: Tensor, rates: Rates, fallback: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The clean values under a prior field, and five sums for each row.

    They are the units turned on and off, the clean zeros and ones, and the log-likelihood. A row
    that the `fallback` field explains far better takes that, so a lost filter finds its way back.
    """
    if is_compiled(field):
        sums = np.empty((len(observed), 5), np.float32)
        return _by_kernel(field, observed, rates, fallback, sums), torch.from_numpy(sums)
    fit = _log_likelihood(field, observed, rates)
    if fallback is not None:
        plain_fit = _log_likelihood(fallback, observed, rates) - COST_OF_BEING_LOST
        field = torch.where((plain_fit > fit)[:, None], fallback, field)
        fit = torch.maximum(fit, plain_fit)
    clean, kept, lost = _parts(field, observed, rates)
    counts = observed - kept, lost, 1 - kept - lost, kept + lost
    return clean, torch.stack([*(count.nansum(1) for count in counts), fit], 1)


def with_learned_rates(attempt: Callable[[Rates, int], Tensor], like: Tensor) -> None:
    """Call `attempt`, which returns the sums of `judge`, with better and better rates.

    It is also told how many times over to take its rows, for trials that go side by side.
    """
    n_trials, firsts = len(_FIRST_RATES), like.new_tensor(_FIRST_RATES)
    sums = attempt(firsts.repeat_interleave(len(like), 0), n_trials).unflatten(0, (n_trials, -1))
    sums = sums[sums[:, :, 4].argmax(0), torch.arange(len(like))]
    for _ in range(_PASSES):
        sums = attempt((sums[:, :2] / sums[:, 2:4].clamp(min=1e-6)).clamp(1e-6, 0.45), 1)


def denoise(machine: Machine, observed: Tensor, key: int) -> Tensor:
    """The clean values of rows that each have their own rates. Only bits have such a channel."""
    if not isinstance(machine.layers[VISIBLE].units, Bernoulli):
        machine, whole = machine.sized_like(observed), fill(machine, observed, key)
        return machine.decode(machine.mean(VISIBLE, [machine.encode(whole), machine.infer(whole)]))
    clean = observed

    def attempt(rates: Rates, times: int) -> Tensor:
        nonlocal clean
        clean, counts = settle(machine, observed.repeat(times, 1), rates)
        return counts

    with_learned_rates(attempt, observed)
    return clean
