"""Equilibrium samples of a machine."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration, jumps
from boltzkit.inference.annealing import Base, Weights
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import row_blocks, run_in_pieces, sweep_cost
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.samplers import GIBBS, SAMPLERS
from boltzkit.inference.tempering import ROUND_SWEEPS, Tempered
from boltzkit.machine import VISIBLE, Machine

_FEWEST_CHAINS, _MOST_SPARE_CELLS = 64, 2**22
_FEWEST_STEPS, _USUAL_STEPS, _GIBBS_STEPS = 250, 4000, 1000
# The rough seconds that a trial may take, up to the usual length and past it.
_USUAL_COST, _LONG_COST = 5.0, 0.1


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


def _length(machine: Machine, base: Base, key: int) -> int:
    """Enough annealing steps for even weights. Small machines can afford many."""
    n_steps, step_cost = _FEWEST_STEPS, _FEWEST_CHAINS * sweep_cost(machine)
    while n_steps * step_cost < (_LONG_COST if n_steps >= _USUAL_STEPS else _USUAL_COST):
        trial, _ = annealing.anneal(machine, base, key, n_steps, _FEWEST_CHAINS)
        if trial.ess[0] > 0.8 * _FEWEST_CHAINS:
            break
        n_steps *= 4
    return n_steps


def settled(
    machine: Machine, base: Base, n_wanted: int, key: int, n_steps: int | None = None,
    anchors: Tensor | None = None,
) -> list[Tensor]:  # fmt: skip
    """States of all layers: annealed, resampled, shared among the clusters and mixed again."""
    n_steps = n_steps or _length(machine, base, key)
    n_chains = max(n_wanted, min(_FEWEST_CHAINS, _MOST_SPARE_CELLS // machine.n_units))
    weights, chains = annealing.anneal(machine, base, key, n_steps, n_chains)
    chosen = _resample(weights, key)
    for state in chains.states:
        state.copy_(state[chosen])
    if anchors is not None:
        jumps.share_out(machine, chains.states, anchors, key)
    run_in_pieces(chains, derive(key, "mix"), steady(n_steps // 4 + 1))
    return [state[:n_wanted] for state in chains.states]


def _by_gibbs(machine: Machine, base: Base, n_chains: int, key: int, n_steps: int) -> list[Tensor]:
    chains = annealing.open_at_base(machine, base, n_chains, None)
    run_in_pieces(chains, key, np.append([0.0, 0.0], np.ones(n_steps)))
    return chains.states


def sample(
    machine: Machine, base: Base, n_samples: int, key: int, n_steps: int | None = None,
    anchors: Tensor | None = None, sampler: str = "auto",
) -> Tensor:  # fmt: skip
    """Visible states. The "auto" sampler is exact for a small machine, and otherwise anneals."""
    if sampler in SAMPLERS:
        n_rounds = n_steps and -(-n_steps // ROUND_SWEEPS)
        return Tempered(SAMPLERS[sampler], machine, base, n_samples, key, n_rounds).sample(
            n_samples
        )
    if sampler == GIBBS:
        draw = partial(_by_gibbs, n_steps=n_steps or _GIBBS_STEPS)
    elif n_steps is None and enumeration.cost(machine) <= enumeration.CHEAP:
        return _exact(machine, n_samples, key)
    else:
        draw = partial(settled, n_steps=n_steps or _length(machine, base, key), anchors=anchors)
    blocks = enumerate(row_blocks(n_samples, machine.n_units))
    return torch.cat(
        [draw(machine, base, b.stop - b.start, derive(key, "block", n))[VISIBLE] for n, b in blocks]
    )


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
