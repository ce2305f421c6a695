"""Log-likelihoods of rows under a machine."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from boltzkit.inference import mean_field, partition
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.conditional import gappy_rows
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Effort
from boltzkit.machine import Machine


@dataclass(frozen=True)
class Likelihood:
    """A mean log-likelihood in nats, over `n` rows or frames.

    `stderr` is the error of computing it, and is zero when `method` is "exact". `data_stderr` is
    how far it would move on another sample of as many rows or sequences.
    """

    value: float
    stderr: float
    method: str
    n: int
    data_stderr: float

    def __float__(self) -> float:
        return self.value


def data_stderr(totals: Doubles, sizes: Doubles) -> float:
    """The standard error of `totals.sum() / sizes.sum()` over independent items."""
    if len(totals) < 2:
        return np.inf
    residuals = totals - sizes * totals.sum() / sizes.sum()
    return float(np.sqrt((residuals**2).sum() * len(totals) / (len(totals) - 1)) / sizes.sum())


def log_marginals(
    machine: Machine, data: Tensor, key: int, effort: Effort, guess: mean_field.Guess | None = None
) -> tuple[Doubles, Doubles]:
    """Each row's log weight, summed over the hidden units and its gaps, and the error of that.

    A deep machine needs a `guess`, and its whole rows get the mean-field bound.
    """
    whole = machine.encode(data.nan_to_num() if data.sum().isnan() else data)
    if guess is None:
        log_weights = machine.log_weight([whole, *[None] * (len(machine.layers) - 1)])
    else:
        log_weights = mean_field.bound(machine, whole, mean_field.posterior(machine, whole, guess))
    values = (log_weights + machine.log_jacobian()).cpu().numpy()
    errors = np.zeros(len(data))
    for rows, clamped, streams in gappy_rows(machine, data):
        rest, error = partition.of_each_row(clamped.machine, derive(key, "gaps"), streams, effort)
        places = rows.cpu().numpy()
        values[places], errors[places] = clamped.log_weight.cpu().numpy() + rest, error
    return values, errors
