"""The last step of a fit whose chains do not cross between the data's clusters.

Such chains say little about the clusters' shares, which training then leaves to chance. Annealing
each cluster does say. The likelihood is concave in the visible biases, so a few steps of MCMC
maximum likelihood along the leading directions put the shares right, and change little else.
"""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.keys import derive
from boltzkit.inference.strata import PROBING_SWEEPS, Strata
from boltzkit.machine import VISIBLE, Machine

# Rounds with a small share of the samples find the way, and one with the rest ends there.
_MOST_ROUNDS, _SMALL_SHARE = 8, 0.06
_FEWEST_SAMPLES, _MOST_SAMPLES, _FEWEST_STEPS, _MOST_STEPS = 600, 8000, 60, 2000
# A cluster anneals quickly, so many short runs tell its weight better than a few long ones.
_USUAL_STEPS, _MOST_CELLS = 400, 2**25
# The most that a round adds to a row's log weight, for each of the data's deviations.
_LONGEST_STEP = 4.0


def cost_range(machine: Machine) -> tuple[float, float]:
    """Rough seconds: the least that is of use, and the most."""
    least, most = PROBING_SWEEPS + _FEWEST_SAMPLES * _FEWEST_STEPS, _MOST_SAMPLES * _MOST_STEPS
    return 0.03 + least * sweep_cost(machine), 0.03 + most * sweep_cost(machine)


def _tilt(offsets: Doubles, log_weights: Doubles) -> Doubles:
    """The change that brings weighted samples, at these `offsets` from the data's mean, onto it."""
    from scipy import optimize  # Slow to import, and few fits need it.

    def loss(tilt: Doubles) -> tuple[float, Doubles]:
        logs = offsets @ tilt + log_weights - log_weights.max()
        return special.logsumexp(logs), special.softmax(logs) @ offsets

    bounds = [(-_LONGEST_STEP, _LONGEST_STEP)] * offsets.shape[1]
    return optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x


def balance(clusters: Strata, rows: Tensor, mean: Tensor, key: int, budget: float) -> None:
    """Move the visible bias in place, until the model's mean is the data's along the directions.

    `mean` covers the data's columns, which in a graph come before the hidden units.
    """
    machine, width = clusters.machine, mean.shape[1]
    spreads = (rows[:, :width] @ clusters.directions[:width]).std(0)
    directions = clusters.directions[:width] / spreads.clamp(min=0.1)
    n_sweeps = budget / sweep_cost(machine)
    n_samples = min(n_sweeps / _USUAL_STEPS, _MOST_CELLS / machine.n_units)
    n_samples = np.clip(n_samples, _FEWEST_SAMPLES, _MOST_SAMPLES)
    n_steps = int(np.clip(n_sweeps / n_samples, _FEWEST_STEPS, _MOST_STEPS))

    def step(number: int, share: float) -> bool:
        """Whether it was as long as a step may be."""
        n_each = max(2, int(share * n_samples / len(clusters.bases)))
        log_weights, samples = clusters.anneal_all(derive(key, "balance", number), n_steps, n_each)
        if np.isinf(log_weights.max(1)).any():  # A cluster's weight is unknown.
            return False
        offsets = ((samples[:, :width] - mean) @ directions).cpu().double().numpy()
        tilt = _tilt(offsets, log_weights.ravel())
        machine.layers[VISIBLE].bias[:, :width] += directions @ torch.from_numpy(tilt).to(
            directions
        )
        return bool(np.abs(tilt).max() >= _LONGEST_STEP)

    for number in range(_MOST_ROUNDS):
        if not step(number, _SMALL_SHARE):
            break
    step(_MOST_ROUNDS, 1 - (number + 1) * _SMALL_SHARE)
