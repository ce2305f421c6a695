"""log Z by the best method that a machine allows, with its error."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration, jumps
from boltzkit.inference.annealing import Base, Doubles, Weights
from boltzkit.inference.gibbs import Streams, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.machine import Machine
from boltzkit.storage.ranks import Team

N_CHAINS = 128
_TOLERANCE = 0.05
_FIRST_STEPS = 1000
_TRIAL_DRAWS, _USEFUL_ESS = 500, 4
# AIS stops lengthening at this many steps, or when a run would cost this many weight visits.
_MOST_STEPS = 100_000
_MOST_WORK = 3e12


@dataclass(frozen=True)
class Estimate:
    """A number in nats, with the standard error that its `method` leaves.

    `ess` is the effective sample size of the AIS chains, and is infinite for an exact value.
    """

    value: float
    stderr: float
    ess: float
    method: str

    def __float__(self) -> float:
        return self.value


def _summary(weights: Weights, method: str, sign: int = 1) -> Estimate:
    numbers = sign * weights.log_mean, weights.stderr, weights.ess
    value, stderr, ess = (float(number[0]) for number in numbers)
    return Estimate(value, stderr, ess, method)


def exact(machine: Machine) -> Estimate:
    return Estimate(float(enumeration.log_partition(machine)), 0.0, np.inf, "exact")


def _around(machine: Machine, anchors: Tensor, key: int, n_draws: int) -> Estimate:
    log_weights = jumps.log_weights(machine, anchors, n_draws, key).cpu().double().numpy()
    return _summary(Weights(log_weights[None]), "importance")


def annealed(
    machine: Machine,
    base: Base,
    key: int,
    n_steps: int | None = None,
    n_chains: int = N_CHAINS,
    starts: Tensor | None = None,
    tolerance: float = _TOLERANCE,
    most_work: float = _MOST_WORK,
    anchors: Tensor | None = None,
    team: Team | None = None,
) -> Estimate:
    """AIS, or from `starts` reverse AIS. Without `n_steps`, run until the error is small.

    A `team` shares out the chains.
    """
    team = team or Team()
    own = slice(team.rank, None, team.size) if n_chains >= team.size else slice(1)
    if anchors is not None and _around(machine, anchors, key, _TRIAL_DRAWS).ess < _USEFUL_ESS:
        anchors = None  # Jumps would all be refused.

    def run(length: int) -> Estimate:
        own_key, n_own = derive(key, length) + team.rank, len(range(n_chains)[own])
        if starts is None:
            weights, _ = annealing.anneal(machine, base, own_key, length, n_own, None, anchors)
        else:
            weights = annealing.anneal_back(machine, base, own_key, length, starts[own])
        weights = Weights(np.concatenate(team.gather(weights.log), 1))
        return _summary(weights, "ais") if starts is None else _summary(weights, "reverse-ais", -1)

    if n_steps is not None:
        return run(n_steps)
    most = int(np.clip(most_work / (n_chains * machine.n_links), _FIRST_STEPS, _MOST_STEPS))
    n_steps = _FIRST_STEPS
    while (estimate := run(n_steps)).stderr > tolerance and n_steps < most:
        n_steps = min(most, int(n_steps * np.clip(2 * (estimate.stderr / tolerance) ** 2, 4, 64)))
    return estimate


def anchored(
    machine: Machine, anchors: Tensor | None, key: int, by_ais: Estimate, n_draws: int = 10_000
) -> Estimate:
    """`by_ais`, or an estimate from around the `anchors` if that is more surely as high.

    Either errs low when it misses a mode.
    """
    if anchors is None:
        return by_ais
    return max(
        by_ais, _around(machine, anchors, key, n_draws), key=lambda z: z.value - 2 * z.stderr
    )


@dataclass(frozen=True)
class Effort:
    """How hard to work on each of many rows: lengthen AIS until its error is under `tolerance`."""

    n_chains: int = 32
    n_steps: tuple[int, ...] = (200, 800, 3200)
    tolerance: float = 0.1


def of_each_row(
    machine: Machine, key: int, streams: Streams, effort: Effort
) -> tuple[Doubles, Doubles]:
    """log Z and its standard error for each of a machine's rows, which `streams` name."""
    values, errors = np.empty(len(streams)), np.zeros(len(streams))
    if (cost := enumeration.cost(machine)) <= enumeration.CHEAP_FOR_A_ROW:
        for rows in row_blocks(len(streams), cost / 4):
            values[rows] = enumeration.log_partition(machine.take(rows)).cpu().numpy()
        return values, errors
    for rows in row_blocks(len(streams), effort.n_chains * machine.n_units):
        part, places = machine.take(rows), np.arange(len(streams))[rows]
        base = annealing.fit_base(part, key, effort.n_steps[0] // 4, effort.n_chains, streams[rows])
        for n_steps in effort.n_steps:
            weights, _ = annealing.anneal(
                part, base, derive(key, n_steps), n_steps, effort.n_chains, streams[places]
            )
            values[places], errors[places] = weights.log_mean, weights.stderr
            again = np.flatnonzero(errors[places] > effort.tolerance)
            if len(again) == 0:
                break
            kept = torch.from_numpy(again)
            part, places, base = part.take(kept), places[again], [bias[kept] for bias in base]
    return values, errors
