"""Equilibrium samples of a machine."""

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration, jumps
from boltzkit.inference.annealing import Base, Weights
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import row_blocks, run_in_pieces
from boltzkit.inference.keys import derive, generator_on
from boltzkit.machine import VISIBLE, Machine

_FEWEST_CHAINS = 64
_LENGTHS = (250, 1000, 4000)


def _exact(machine: Machine, n_samples: int, key: int) -> Tensor:
    log_weights = torch.cat(list(enumeration.log_weights(machine)), dim=1)[0]
    probabilities = log_weights.softmax(0).cpu().numpy()
    numbers = np.random.default_rng(key).choice(len(probabilities), n_samples, p=probabilities)
    states = enumeration.states_numbered(machine, torch.from_numpy(numbers).to(log_weights.device))
    if (visible := states[VISIBLE]) is not None:
        return visible
    generator = generator_on(log_weights.device, key)
    return machine.layers[VISIBLE].units.sample(machine.field(VISIBLE, states), generator)


def _resample(weights: Weights, key: int) -> Tensor:
    """Chain numbers in proportion to the weights, flattened until half the chains still count.

    Weights that are too uneven say more about their own noise than about the modes, and would
    make every sample a copy of one chain.
    """
    n_chains = weights.log.shape[1]
    while weights.ess[0] < n_chains / 2:
        weights = Weights(0.9 * weights.log)
    generator = np.random.default_rng(key)
    return torch.from_numpy(generator.permutation(weights.resample(generator)[0]))


def sample(
    machine: Machine, base: Base, n_samples: int, key: int, n_steps: int | None = None,
    anchors: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Visible states: exact for a small machine, or else annealed, resampled and mixed again."""
    if n_steps is None:
        if enumeration.cost(machine) <= enumeration.CHEAP:
            return _exact(machine, n_samples, key)
        for n_steps in _LENGTHS:
            if n_steps < _LENGTHS[-1]:
                trial, _ = annealing.anneal(machine, base, key, n_steps, _FEWEST_CHAINS)
                if trial.ess[0] > 0.8 * _FEWEST_CHAINS:
                    break
    assert n_steps is not None
    parts = []
    for number, rows in enumerate(row_blocks(n_samples, machine.n_units)):
        own_key, n_wanted = derive(key, "block", number), rows.stop - rows.start
        n_chains = max(n_wanted, _FEWEST_CHAINS)
        weights, chains = annealing.anneal(machine, base, own_key, n_steps, n_chains)
        chosen = _resample(weights, own_key)
        for state in chains.states:
            state.copy_(state[chosen])
        if anchors is not None:
            jumps.share_out(machine, chains.states, anchors, own_key)
        run_in_pieces(chains, derive(own_key, "mix"), steady(n_steps // 4 + 1))
        parts.append(chains.states[VISIBLE][:n_wanted])
    return torch.cat(parts)


def sample_unweighted(
    machine: Machine, n_samples: int, key: int, n_steps: int, as_means: bool
) -> Tensor:
    """Anneal and mix, for machines so large that importance weights would be all noise.

    With `as_means`, the result is the visible means in the last sweep.
    """
    parts, base = [], annealing.fit_base(machine, key, n_steps // 10 + 1, 4)
    for rows in row_blocks(n_samples, machine.n_units):
        own_key = derive(key, rows.start)
        n_wanted, part = rows.stop - rows.start, machine.take(rows)
        own_base = [bias if len(bias) == 1 else bias[rows] for bias in base]
        chains = annealing.open_at_base(part, own_base, n_wanted // part.n_rows, None)
        run_in_pieces(chains, own_key, annealing.schedule(n_steps))
        chains.run(derive(own_key, "last"), steady(n_steps // 10 + 1), VISIBLE)
        parts.append((chains.means if as_means else chains.states)[VISIBLE])
    return torch.cat(parts)
