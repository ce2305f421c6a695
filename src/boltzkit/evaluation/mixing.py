"""How well a sampler's chains mix."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import sampling
from boltzkit.inference.annealing import Base, Doubles
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.inference.samplers import GIBBS, SAMPLERS, ParallelTempering
from boltzkit.inference.tempering import ROUND_SWEEPS, Tempered
from boltzkit.machine import VISIBLE, Machine

_DIRECTIONS, _AGREEMENT, _FEWEST_STEPS = 3, 1.05, 100


@dataclass(frozen=True)
class Mixing:
    """The worst figures over the log weight and the states' three leading directions.

    `autocorrelation_time` is in sweeps, and `r_hat` is near 1 where all chains agree. The rest is
    of the ladder: its `betas`, the share of moves taken between them, and the round trips from
    the base to the model for each chain. With "auto", these are what parallel tempering achieves,
    and with "gibbs" there is no ladder.
    """

    sampler: str
    autocorrelation_time: float
    r_hat: float
    swap_rates: Doubles
    round_trips: float
    betas: Doubles

    @property
    def is_mixed(self) -> bool:
        return self.r_hat < _AGREEMENT


def _variances(traces: Doubles) -> tuple[float, float]:
    """Within the chains, and over all of them. `traces` is (chain, time)."""
    within = float(traces.var(1, ddof=1).mean())
    return within, within * (1 - 1 / traces.shape[1]) + float(traces.mean(1).var(ddof=1))


def split_r_hat(traces: Doubles) -> float:
    half = traces.shape[1] // 2
    within, overall = _variances(traces[:, : 2 * half].reshape(-1, half))
    return 1.0 if overall == 0 else (overall / within) ** 0.5 if within else np.inf


def autocorrelation_time(traces: Doubles) -> float:
    """Geyer's initial monotone sum. Chains that disagree count as correlated for ever."""
    (within, overall), n_times = _variances(traces), traces.shape[1]
    if overall == 0:
        return 1.0
    spectra = np.abs(np.fft.rfft(traces - traces.mean(1, keepdims=True), 2 * n_times)) ** 2
    covariances = np.fft.irfft(spectra.mean(0))[: n_times - n_times % 2] / (n_times - 1)
    pairs = (1 - (within - covariances) / overall).reshape(-1, 2).sum(1)
    return max(1.0, 2 * float(np.minimum.accumulate(pairs).clip(min=0).sum()) - 1)


def _worst(traces: Doubles, spacing: int) -> tuple[float, float]:
    return spacing * max(map(autocorrelation_time, traces)), max(map(split_r_hat, traces))


def _gibbs_rounds(machine: Machine, starts: list[Tensor], key: int) -> Iterator[list[Tensor]]:
    chains = open_chains(machine, len(starts[VISIBLE]))
    for state, start in zip(chains.states, starts, strict=True):
        state.copy_(start)
    one_sweep = steady(1)
    for own_key in itertools.count(derive(key, "gibbs")):
        chains.run(own_key, one_sweep)
        yield chains.states


def diagnose(
    machine: Machine, base: Base, anchors: Tensor | None, sampler: str, n_chains: int,
    n_sweeps: int, key: int, planner: sampling.Planner,
) -> Mixing:  # fmt: skip
    """Chains start from annealed samples, so that they lie in all the modes that can be found."""
    n_steps = max(n_sweeps // 2, _FEWEST_STEPS)
    starts = sampling.settled(machine, base, n_chains, key, n_steps, anchors, planner=planner)
    centred = (starts[VISIBLE] - starts[VISIBLE].mean(0)).cpu().double()
    directions = (centred.T @ torch.linalg.eigh(centred @ centred.T)[1][:, -_DIRECTIONS:]).to(
        starts[VISIBLE]
    )

    def follow(rounds: Iterator[list[Tensor]], length: int) -> Doubles:
        """Several rounds are measured at once, for a call costs more than a few rows do."""
        seen = []
        for block in row_blocks(length, 16 * n_chains * machine.n_units):
            some = itertools.islice(rounds, block.stop - block.start)
            even = [[s[:n_chains].clone() for s in states[::2]] for states in some]
            joined: list[Tensor | None] = [None] * len(machine.layers)
            joined[::2] = visible, *_ = [torch.cat(layer) for layer in zip(*even, strict=True)]
            both = torch.column_stack([machine.log_weight(joined), visible @ directions])
            seen.append(both.unflatten(0, (len(even), -1)))
        return torch.cat(seen).permute(2, 1, 0).cpu().numpy()

    def by_gibbs() -> tuple[str, float, float]:
        return GIBBS, *_worst(follow(_gibbs_rounds(machine, starts, key), n_sweeps), 1)

    if sampler == GIBBS:
        return Mixing(*by_gibbs(), np.zeros(0), 0.0, np.ones(1))
    n_rounds, kind = -(-n_sweeps // ROUND_SWEEPS), SAMPLERS.get(sampler, ParallelTempering)
    tempered = Tempered(kind, machine, base, n_chains, key, n_rounds)
    ladder, n_shown = tempered.sampler, min(n_chains, tempered.sampler.n_chains)
    for state, start in zip(tempered.states, starts, strict=True):
        state[:n_shown] = start[:n_shown]
    ladder.n_trips[:] = ladder.rungs.tried[:] = ladder.rungs.taken[:] = 0
    if sampler in SAMPLERS:
        found = sampler, *_worst(follow(tempered.rounds(), n_rounds), ROUND_SWEEPS)
    else:
        next(tempered.rounds(n_rounds))
        found = by_gibbs()
    n_trips = float(ladder.n_trips[0]) / ladder.n_chains
    return Mixing(*found, ladder.rungs.rates, n_trips, ladder.rungs.betas)
