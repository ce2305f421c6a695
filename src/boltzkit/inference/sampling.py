"""Equilibrium samples of a machine."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from torch import Tensor

from boltzkit.inference import annealing, enumeration, jumps, strata
from boltzkit.inference.annealing import Base, Doubles, Weights
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains, row_blocks, run_in_pieces, sweep_cost
from boltzkit.inference.keys import derive, generator_on
from boltzkit.inference.samplers import GIBBS, SAMPLERS
from boltzkit.inference.tempering import ROUND_SWEEPS, Tempered
from boltzkit.machine import VISIBLE, Machine

_FEWEST_CHAINS, _WEIGHING_CHAINS, _MOST_SPARE_CELLS = 64, 256, 2**22
_FEWEST_STEPS, _USUAL_STEPS, _GIBBS_STEPS = 250, 4000, 1000
# The rough seconds that a trial may take, up to the usual length and past it.
_USUAL_COST, _LONG_COST = 5.0, 0.1

# `plan`, or something that keeps its answers.
type Planner = Callable[[Machine, Base, int, int | None, Tensor | None], Plan]


def _exact(machine: Machine, n_samples: int, key: int) -> Tensor:
    log_weights = torch.cat(list(enumeration.log_weights(machine)), dim=1)[0]
    probabilities = log_weights.softmax(0).cpu().numpy()
    numbers = np.random.default_rng(key).choice(len(probabilities), n_samples, p=probabilities)
    states = enumeration.states_numbered(machine, torch.from_numpy(numbers).to(log_weights.device))
    if (visible := states[VISIBLE]) is not None:
        return visible
    generator = generator_on(log_weights.device, key)
    return machine.layers[VISIBLE].units.sample(machine.field(VISIBLE, states), generator)


def _resample(log_weights: Doubles, key: int) -> Tensor:
    """Chain numbers in proportion to the weights, flattened until half the chains still count.

    Weights that are too uneven say more about their own noise than about the modes, and would
    make every sample a copy of one chain.
    """
    if not (n_counted := np.isfinite(log_weights).sum()):
        return torch.arange(len(log_weights))
    weights = Weights(log_weights[None])
    while weights.ess[0] < n_counted / 2:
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


def _finished(
    log_weights: Doubles, chains: Chains, key: int, n_steps: int, anchors: Tensor | None,
    n_wanted: int,
) -> list[Tensor]:  # fmt: skip
    chosen = _resample(log_weights, key)[:n_wanted]
    states = [state[chosen] for state in chains.states]
    if n_wanted < len(log_weights):
        chains = open_chains(chains.machine, n_wanted)
    for state, own in zip(chains.states, states, strict=True):
        state.copy_(own)
    if anchors is not None:
        jumps.share_out(chains.machine, chains.states, anchors, key)
    run_in_pieces(chains, derive(key, "mix"), steady(n_steps // 4 + 1))
    return chains.states


def _shares(clusters: strata.Strata, base: Base, key: int, n_steps: int) -> Doubles | None:
    """Of the clusters, or None if one run for all finds much more weight somewhere else."""
    parts = Weights(
        clusters.anneal_all(derive(key, "shares"), n_steps, _WEIGHING_CHAINS)[0]
    ).log_mean
    whole, _ = annealing.anneal(clusters.machine, base, key, n_steps, _FEWEST_CHAINS)
    return softmax(parts) if logsumexp(parts) > whole.log_mean[0] - 1 else None


class Plan(NamedTuple):
    """What all samples of a machine have in common."""

    n_steps: int
    clusters: strata.Strata | None
    shares: Doubles | None


def plan(
    machine: Machine, base: Base, key: int, n_steps: int | None, anchors: Tensor | None
) -> Plan:
    clusters = strata.find(machine, anchors, key)
    n_steps = n_steps or max(
        _length(machine, b, key) for b in (clusters.bases if clusters else [base])
    )
    return Plan(n_steps, clusters, _shares(clusters, base, key, n_steps) if clusters else None)


def settled(
    machine: Machine, base: Base, n_wanted: int, key: int, n_steps: int | None = None,
    anchors: Tensor | None = None, n_layers: int | None = None, planner: Planner = plan,
) -> list[Tensor]:  # fmt: skip
    """The first `n_layers`, or all: annealed, resampled, shared among the clusters, and mixed."""
    n_steps, clusters, shares = planner(machine, base, key, n_steps, anchors)
    generator = np.random.default_rng(key)
    counts = [n_wanted] if shares is None else generator.multinomial(n_wanted, shares).tolist()
    fewest, parts = min(_FEWEST_CHAINS, _MOST_SPARE_CELLS // machine.n_units), []
    for number, count in enumerate(counts):
        for rows in row_blocks(count, machine.n_units):
            n_own, own_key = rows.stop - rows.start, derive(key, number, rows.start)
            how = own_key, n_steps, max(n_own, fewest)
            if clusters is None or shares is None:
                weights, chains = annealing.anneal(machine, base, *how)
                log_weights = weights.log[0]
            else:
                log_weights, chains = clusters.anneal(number, *how)
            states = _finished(log_weights, chains, own_key, n_steps, anchors, n_own)
            parts.append([state.clone() for state in states[:n_layers]])
    order = torch.from_numpy(generator.permutation(n_wanted))
    return [torch.cat(states)[order] for states in zip(*parts, strict=True)]


def _by_gibbs(machine: Machine, base: Base, n_chains: int, key: int, n_steps: int) -> Tensor:
    chains = annealing.open_at_base(machine, base, n_chains, None)
    run_in_pieces(chains, key, np.append([0.0, 0.0], np.ones(n_steps)))
    return chains.states[VISIBLE]


def sample(
    machine: Machine, base: Base, n_samples: int, key: int, n_steps: int | None = None,
    anchors: Tensor | None = None, sampler: str = "auto", planner: Planner = plan,
) -> Tensor:  # fmt: skip
    """Visible states. The "auto" sampler is exact for a small machine, and otherwise anneals."""
    if sampler in SAMPLERS:
        n_rounds = n_steps and -(-n_steps // ROUND_SWEEPS)
        return Tempered(SAMPLERS[sampler], machine, base, n_samples, key, n_rounds).sample(
            n_samples
        )
    if sampler == GIBBS:
        sizes = (rows.stop - rows.start for rows in row_blocks(n_samples, machine.n_units))
        draw = partial(_by_gibbs, machine, base, n_steps=n_steps or _GIBBS_STEPS)
        return torch.cat([draw(size, derive(key, number)) for number, size in enumerate(sizes)])
    if n_steps is None and enumeration.cost(machine) <= enumeration.CHEAP:
        return _exact(machine, n_samples, key)
    return settled(machine, base, n_samples, key, n_steps, anchors, 1, planner)[VISIBLE]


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
