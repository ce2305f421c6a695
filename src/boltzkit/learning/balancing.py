"""The last step of a fit whose chains cross slowly between the data's clusters.

Such chains say little about the clusters' shares, which training then leaves to chance. Annealed
samples do say. The likelihood is concave in the visible biases, so a few steps of MCMC maximum
likelihood along the data's leading directions put the shares right, and change little else.
"""

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from boltzkit.inference import annealing
from boltzkit.inference.annealing import Base, Doubles
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains, sweep_cost
from boltzkit.inference.keys import derive
from boltzkit.machine import VISIBLE, Machine

_DIRECTIONS, _PROBE_CHAINS, _PROBE_SWEEPS, _STUCK = 6, 128, 300, 0.6
# Each round's share of the samples. The first ones only have to find the way.
_ROUNDS = 0.1, 0.1, 0.1, 0.2, 0.5
_FEWEST_SAMPLES, _MOST_SAMPLES, _FEWEST_STEPS, _MOST_STEPS = 1500, 6000, 300, 4000
_LONGEST_STEP = 2.0


def cost_range(machine: Machine) -> tuple[float, float]:
    """Rough seconds: the least that is of use, and the most."""
    least, most = _FEWEST_SAMPLES * _FEWEST_STEPS, _MOST_SAMPLES * _MOST_STEPS
    return 0.1 + least * sweep_cost(machine), 0.1 + most * sweep_cost(machine)


def leading_directions(rows: Tensor, key: int) -> Tensor:
    """As columns, each scaled so that the rows have a deviation of 1 along it."""
    centred = (rows - rows.mean(0)).cpu()
    generator = torch.Generator().manual_seed(key)
    basis = torch.randn(rows.shape[1], min(_DIRECTIONS, *rows.shape), generator=generator)
    for _ in range(10):
        basis = torch.linalg.qr(centred.T @ (centred @ basis)).Q
    spreads = (centred @ basis).std(0)
    return (basis / spreads)[:, spreads > 1e-3].to(rows)


def is_stuck(machine: Machine, rows: Tensor, directions: Tensor, key: int) -> bool:
    """Whether chains that start at `rows` remember their places along any direction."""
    starts = rows[torch.arange(_PROBE_CHAINS) * len(rows) // _PROBE_CHAINS]
    chains = open_chains(machine, _PROBE_CHAINS)
    chains.states[VISIBLE].copy_(starts)
    chains.run(derive(key, "probe"), steady(_PROBE_SWEEPS))
    places = torch.cat([starts @ directions, chains.states[VISIBLE] @ directions], 1)
    return bool((places.T.corrcoef().diagonal(directions.shape[1]) > _STUCK).any())


def _tilt(offsets: Doubles, log_weights: Doubles, longest: float) -> Doubles:
    """The change that brings samples, at these `offsets` from the data's mean, onto it."""

    def loss(tilt: Doubles) -> tuple[float, Doubles]:
        logs = offsets @ tilt + log_weights - log_weights.max()
        return special.logsumexp(logs), special.softmax(logs) @ offsets

    size = offsets.shape[1]
    return optimize.minimize(loss, np.zeros(size), jac=True, bounds=[(-longest, longest)] * size).x


def balance(
    machine: Machine, base: Base, anchors: Tensor | None, mean: Tensor, directions: Tensor,
    key: int, budget: float,
) -> None:  # fmt: skip
    """Move the visible bias in place, until samples have the data's `mean` along `directions`."""
    n_sweeps = budget / sweep_cost(machine)
    n_samples = np.clip(n_sweeps / _MOST_STEPS * 2, _FEWEST_SAMPLES, _MOST_SAMPLES)
    n_steps = int(np.clip(n_sweeps / n_samples, _FEWEST_STEPS, _MOST_STEPS))
    longest, last = _LONGEST_STEP, np.zeros(directions.shape[1])
    for number, share in enumerate(_ROUNDS):
        own_key, n_own = derive(key, "balance", number), int(share * n_samples)
        weights, chains = annealing.anneal(machine, base, own_key, n_steps, n_own, None, anchors)
        offsets = ((chains.states[VISIBLE] - mean) @ directions).cpu().double().numpy()
        tilt = _tilt(offsets, weights.log[0], longest)
        if tilt @ last < 0 and np.abs(last).max() >= longest:  # It has stepped over the answer.
            longest /= 2
            tilt = _tilt(offsets, weights.log[0], longest)
        last = tilt
        machine.layers[VISIBLE].bias.add_(directions @ torch.from_numpy(tilt).to(directions))
