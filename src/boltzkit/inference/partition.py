"""log Z by the best method that a machine allows, with its error."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration, jumps, strata
from boltzkit.inference.annealing import Base, Doubles, Weights
from boltzkit.inference.gibbs import Streams, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.machine import Machine
from boltzkit.storage.ranks import Team
from boltzkit.units import Bernoulli

N_CHAINS = 128
_TOLERANCE = 0.05
_FIRST_STEPS, _CHECKING_STEPS = 1000, 4000
_BASE_STEPS, _CLEAR_GAIN = 200, 1.0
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


def _sum_of_parts(log_weights: Doubles) -> Estimate:
    """Each row's mean estimates a part of Z."""
    if (peak := log_weights.max()) == -np.inf:
        return Estimate(peak, np.inf, 0.0, "ais")
    terms = np.exp(log_weights - peak) / log_weights.shape[1]
    total, variance = terms.sum(), terms.shape[1] * terms.var(1, ddof=1).sum()
    numbers = peak + np.log(total), np.sqrt(variance) / total, total**2 / np.square(terms).sum()
    value, stderr, ess = map(float, numbers)
    return Estimate(value, stderr, ess, "ais")


def _surely_highest(*estimates: Estimate) -> Estimate:
    """An estimate of log Z errs low when it misses a mode."""
    return max(estimates, key=lambda z: z.value - 2 * z.stderr)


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

    A `team` shares out the chains. Where the `anchors` lie in separate clusters, each is annealed
    by itself too. That misses no cluster, and one run for all misses fewer modes far from the data.
    """
    team, clusters = team or Team(), strata.find(machine, anchors if starts is None else None, key)

    def own(n_all: int) -> range:
        return range(team.rank, n_all, team.size) or range(1)

    def whole(length: int) -> Estimate:
        own_key, chosen = (
            derive(key, length) + team.rank,
            own(n_chains if starts is None else len(starts)),
        )
        if starts is None:
            weights, _ = annealing.anneal(machine, base, own_key, length, len(chosen))
        else:
            weights = annealing.anneal_back(machine, base, own_key, length, starts[list(chosen)])
        weights = Weights(np.concatenate(team.gather(weights.log), 1))
        return _summary(weights, "ais") if starts is None else _summary(weights, "reverse-ais", -1)

    def by_cluster(length: int) -> Estimate:
        assert clusters is not None
        n_each = len(own(max(2, n_chains // len(clusters.bases))))
        log_weights, _ = clusters.anneal_all(derive(key, length) + team.rank, length, n_each)
        return _sum_of_parts(np.concatenate(team.gather(log_weights), 1))

    run, most = whole if clusters is None else by_cluster, n_steps
    if most is None:
        most = int(np.clip(most_work / (n_chains * machine.n_links), _FIRST_STEPS, _MOST_STEPS))
    length = n_steps or _FIRST_STEPS
    while (estimate := run(length)).stderr > tolerance and length < most:
        length = min(most, int(length * np.clip(2 * (estimate.stderr / tolerance) ** 2, 4, 64)))
    if clusters is None:
        return estimate
    return _surely_highest(estimate, whole(min(length, n_steps or _CHECKING_STEPS)))


def find_base(machine: Machine, key: int) -> Base:
    """Where no data says what to anneal from: the machine's own means, as annealing finds them.

    That can miss a far mode of bits that are mostly off, or on, so those starts are tried too.
    """
    fitted = annealing.fit_base(machine, key, _BASE_STEPS, N_CHAINS)
    if machine.graph is not None or not all(isinstance(k.units, Bernoulli) for k in machine.layers):
        return fitted
    off = [torch.full_like(bias, -2) for bias in fitted]
    bases = [fitted, off, [-off[0], *off[1:]]]
    found = [annealed(machine, base, key, _FIRST_STEPS // 2, N_CHAINS // 4).value for base in bases]
    found[0] += _CLEAR_GAIN
    return bases[int(np.argmax(found))]


def anchored(
    machine: Machine, anchors: Tensor | None, key: int, by_ais: Estimate, n_draws: int = 10_000
) -> Estimate:
    """`by_ais`, or an estimate from around the `anchors` if that is more surely as high."""
    if anchors is None:
        return by_ais
    log_weights = jumps.log_weights(machine, anchors, n_draws, key).cpu().double().numpy()
    return _surely_highest(by_ais, _summary(Weights(log_weights[None]), "importance"))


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
