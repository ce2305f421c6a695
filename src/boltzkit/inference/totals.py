"""log Z and samples of a machine with counts, for every size of its bag.

With the visible units summed out, the log weight of a hidden state is linear in the bag's total,
which so acts as an inverse temperature. One population, annealed from an empty bag up a ladder of
totals and resampled on the way, serves them all.
"""

import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from boltzkit.inference import annealing, enumeration
from boltzkit.inference.annealing import Base, Doubles, Weights
from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.inference.partition import Estimate
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Counts

Totals = NDArray[np.int64]
# The population's groups are independent, and their spread gives the error.
_GROUPS = 4
_MOST_LISTED = 2**16


def totals_of(machine: Machine, data: Tensor) -> Totals:
    """The size of each row's bag, which is zero where there is none."""
    totals = machine.sized_like(data).layers[VISIBLE].totals
    return np.zeros(len(data), np.int64) if totals is None else totals[:, 0].long().cpu().numpy()


@dataclass(frozen=True)
class Climb:
    """How hard to work: the chains of a group, the sweeps on a rung, and the ratio of rungs."""

    n_chains: int = 128
    n_sweeps: int = 10
    growth: float = 1.02


class _Rung(NamedTuple):
    """The log weights of the chains at `total`, and their growth with it, as (group, chain)."""

    total: int
    log_weights: Doubles
    slopes: Doubles

    def at(self, total: int) -> Weights:
        return Weights(self.log_weights + (total - self.total) * self.slopes)


class Ladder:
    """Rungs are built as they are needed. An answer does not depend on the questions before it."""

    def __init__(self, machine: Machine, base: Base, key: int, climb: Climb) -> None:
        self._machine, self._key, self._climb = machine, key, climb
        empty, hidden = self._sized(0), machine.layers[HIDDEN]
        n_states = hidden.units.count_states(hidden.size)
        self.is_exact = n_states <= _MOST_LISTED and enumeration.cost(empty) <= enumeration.MODERATE
        if self.is_exact:
            numbers = torch.arange(int(n_states), device=hidden.bias.device)
            self._hidden = hidden.units.states(numbers, hidden.size).to(hidden.bias)
            log_weights = self._log_weights(0)[None] + np.log(n_states)
        else:
            is_free = isinstance(machine.layers[VISIBLE].units, Counts)
            base = [layer.bias for layer in machine.layers] if is_free else base
            n_steps, n_chains = 1 if is_free else 100 * climb.n_sweeps, _GROUPS * climb.n_chains
            weights, chains = annealing.anneal(empty, base, key, n_steps, n_chains)
            self._chains = open_chains(empty, n_chains, visible_first=True)
            self._hidden = self._chains.states[HIDDEN].copy_(chains.states[HIDDEN])
            log_weights = weights.log.reshape(_GROUPS, -1)
        self._rungs = [self._rung(0, log_weights)]

    def _sized(self, total: int) -> Machine:
        return self._machine.with_totals(torch.tensor([[float(total)]]))

    def _log_weights(self, total: int) -> Doubles:
        machine = self._sized(total)
        blocks = row_blocks(len(self._hidden), machine.n_units)
        return (
            torch.cat([machine.log_weight([None, self._hidden[b]]) for b in blocks]).cpu().numpy()
        )

    def _rung(self, total: int, log_weights: Doubles) -> _Rung:
        machine, slopes = self._machine, []
        found = machine.layers[VISIBLE].units.find(Counts, machine.layers[VISIBLE].n_units)
        assert found is not None
        for rows in row_blocks(len(self._hidden), machine.n_units):
            slopes.append(
                machine.field(VISIBLE, [None, self._hidden[rows]])[:, found[1]].logsumexp(1)
            )
        return _Rung(
            total, log_weights, torch.cat(slopes).double().cpu().numpy().reshape(log_weights.shape)
        )

    def _below(self, total: int) -> _Rung:
        while not self.is_exact:
            last = self._rungs[-1]
            if (step := max(last.total + 1, int(last.total * self._climb.growth))) > total:
                break
            weights, key = last.at(step), derive(self._key, "rung", step)
            chosen = weights.resample(np.random.default_rng(key))
            chosen += np.arange(_GROUPS)[:, None] * self._climb.n_chains
            self._hidden.copy_(self._hidden[chosen.ravel()])
            self._chains.load(self._sized(step))
            self._chains.run(key, steady(self._climb.n_sweeps))
            self._rungs.append(self._rung(step, weights.log_mean[:, None] + 0 * weights.log))
        return self._rungs[bisect.bisect(self._rungs, total, key=lambda rung: rung.total) - 1]

    def log_partitions(self, totals: Totals, shares: Doubles) -> tuple[Doubles, Estimate]:
        """log Z for each of `totals`, and the sum of those times `shares`."""
        distinct, places = np.unique(totals, return_inverse=True)
        groups = Weights(np.array([self._below(n).at(n).log_mean for n in distinct.tolist()]))
        values = groups.log_mean[places]
        if self.is_exact:
            return values, Estimate(float(values @ shares), 0.0, np.inf, "exact")
        stderr = np.sqrt((_GROUPS - 1) * (shares @ groups.left_out[places]).var())
        ess = self._climb.n_chains * groups.ess.min()
        return values, Estimate(float(values @ shares), float(stderr), float(ess), "ais")

    def sample(self, totals: Totals) -> Tensor:
        """A visible state for each of `totals`, from a ladder that has not been climbed yet."""
        generator = np.random.default_rng(derive(self._key, "sample"))
        hidden = self._hidden.new_empty(len(totals), self._hidden.shape[1])
        for total in np.unique(totals).tolist():
            # Each group counts the same: their own weights are too noisy to share out samples by.
            log = self._below(total).at(total).log
            chances = np.exp(log - logsumexp(log, axis=1, keepdims=True)).ravel() / len(log)
            rows = np.flatnonzero(totals == total)
            hidden[rows] = self._hidden[generator.choice(len(chances), len(rows), p=chances)]
        parts = []
        for rows in row_blocks(len(totals), self._machine.n_units):
            machine = self._machine.with_totals(torch.from_numpy(totals[rows, None]).to(hidden))
            chains = open_chains(machine, len(hidden[rows]), visible_first=True)
            chains.states[HIDDEN].copy_(hidden[rows])
            chains.run(derive(self._key, "mix", rows.start), steady(5 * self._climb.n_sweeps))
            parts.append(chains.states[VISIBLE])
        return torch.cat(parts)
