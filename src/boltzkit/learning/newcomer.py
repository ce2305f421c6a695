"""Predicting for a row or a column that training did not see, from a few of its ratings."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax
from torch import Tensor

from boltzkit.kernels.ratings import LINEAR
from boltzkit.models.ratings import BIAS_PRECISION, RatingMachine
from boltzkit.storage.ratings import Codes, Levels, RatingRows

Doubles = NDArray[np.float64]


def new_row_logits(machine: RatingMachine, columns: Codes, levels: Levels) -> Doubles:
    """For every column. A row has no parameters, so this is plain inference."""
    means = machine.means(RatingRows(np.array([0, len(levels)]), columns, levels))
    every = torch.arange(len(machine.weights) - 1, device=means.device)
    return machine.logits(means, every).cpu().double().numpy()


def new_column_logits(
    machine: RatingMachine, features: Tensor, rows: Codes, levels: Levels, precision: float
) -> Doubles:
    """For every row, with the column's weights and biases that are likeliest under the prior.

    The rows' features stay as they are, which leaves a convex problem.
    """
    from scipy.optimize import minimize  # Slow to import.

    spare = torch.full((len(features),), len(machine.weights) - 1, device=features.device)
    average = machine.logits(features, spare).cpu().double().numpy()
    means, basis = (t.cpu().double().numpy() for t in (features, machine.basis[LINEAR:]))
    n_levels, known = basis.shape[1], (average[rows], means[rows])
    # In these units the prior is a standard normal.
    bias_unit, basis = 1 / math.sqrt(BIAS_PRECISION), basis / math.sqrt(precision)

    def logits(own: Doubles, average: Doubles, means: Doubles) -> Doubles:
        weights = own[n_levels:].reshape(-1, len(basis))
        return average + own[:n_levels] * bias_unit + means @ weights @ basis

    def loss(own: Doubles) -> tuple[float, Doubles]:
        logs, is_level = log_softmax(logits(own, *known), 1), np.eye(n_levels)[levels]
        errors = is_level - np.exp(logs)
        slope = np.append(errors.sum(0) * bias_unit, known[1].T @ errors @ basis.T)
        return own @ own / 2 - (logs * is_level).sum(), own - slope

    start = np.zeros(n_levels + means.shape[1] * len(basis))
    return logits(minimize(loss, start, jac=True, method="L-BFGS-B").x, average, means)
