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
from boltzkit.kernels.tensors import wide_sum
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.units import Counts

Totals = NDArray[np.int64]
# The population's groups are independent, and their spread gives the error.
_GROUPS = 4
_MOST_LISTED = 2**16
N_PEAKS, _ASCENTS, _LEVELS = 64, 4, (3000, 300, 100, 30)


def totals_of(machine: Machine, data: Tensor) -> Totals:
    """The size of each row's bag, which is zero where there is none."""
    totals = machine.sized_like(data).layers[VISIBLE].totals
    return np.zeros(len(data), np.int64) if totals is None else totals[:, 0].long().cpu().numpy()


def _bag(machine: Machine) -> slice:
    found = machine.layers[VISIBLE].units.find(Counts, machine.layers[VISIBLE].n_units)
    assert found is not None
    return found[1]


def word_peaks(machine: Machine, total: float, n_words: int) -> Tensor:
    """The hidden fields of the likeliest bags that hold one word `total` times."""
    hidden, words = machine.layers[HIDDEN], _bag(machine)
    fields = torch.add(hidden.bias, machine.couplings[0].weights[words], alpha=total)
    heights = hidden.units.log_normalizer(fields) + total * machine.layers[VISIBLE].bias[0, words]
    return fields[heights.topk(min(n_words, len(heights))).indices]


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


def highest(machine: Machine, hidden: Tensor) -> Tensor:
    """The `N_PEAKS` rows of `hidden` whose log weights rise fastest with the total."""
    slopes = machine.field(VISIBLE, [None, hidden])[:, _bag(machine)].logsumexp(1)
    return hidden[slopes.argsort(descending=True, stable=True)[torch.arange(N_PEAKS) % len(hidden)]]


class _Floor:
    """The mean-field lower bound on log Z, at the best of some narrow modes.

    For fixed words' shares, the hidden fields and the rest of the bound are linear in the total.
    """

    def __init__(self, machine: Machine, peaks: Tensor | None) -> None:
        self._hidden, found = machine.layers[HIDDEN], []
        sizes = [machine.with_totals(torch.full((1, 1), n)).layers[VISIBLE] for n in (0.0, 1.0)]
        means = self._hidden.units.mean(word_peaks(machine, _LEVELS[0], 2 * N_PEAKS))
        means = means if peaks is None else torch.cat([means, peaks])
        for total in _LEVELS:
            for _ in range(_ASCENTS):
                field = machine.field(VISIBLE, [None, means])
                visible = [layer.units.mean(field) for layer in sizes]
                drives = [machine.field(HIDDEN, [state, None]) for state in visible]
                means = self._hidden.units.mean(torch.lerp(drives[0], drives[1], total))
            rests = [
                layer.units.log_normalizer(field) - wide_sum(state * (field - layer.bias))
                for layer, state in zip(sizes, visible, strict=True)
            ]
            found.append((*drives, *rests))
        self._parts = [torch.cat(part) for part in zip(*found, strict=True)]

    def __call__(self, total: int) -> float:
        fields, rests = (self._parts[k].lerp(self._parts[k + 1], total) for k in (0, 2))
        return float((self._hidden.units.log_normalizer(fields) + rests).max())


class Ladder:
    """Rungs are built as they are needed. An answer does not depend on the questions before it.

    `peaks` are some training rows' means of the odd layers. They guard against missed modes.
    """

    def __init__(
        self, machine: Machine, base: Base, key: int, climb: Climb, peaks: Tensor | None = None
    ) -> None:
        self._width, base = (
            machine.layers[VISIBLE].size,
            [torch.cat(list(base[k::2]), 1) for k in (0, 1)],
        )
        machine = machine.folded()
        self._machine, self._key, self._climb = machine, key, climb
        empty, hidden = self._sized(0), machine.layers[HIDDEN]
        is_alone = isinstance(machine.layers[VISIBLE].units, Counts)
        n_states = hidden.units.count_states(hidden.size)
        self.is_exact = n_states <= _MOST_LISTED and enumeration.cost(empty) <= enumeration.MODERATE
        if self.is_exact:
            numbers = torch.arange(int(n_states), device=hidden.bias.device)
            self._hidden = hidden.units.states(numbers, hidden.size).to(hidden.bias)
            log_weights = self._log_weights(0)[None] + np.log(n_states)
        else:
            base = [layer.bias for layer in machine.layers] if is_alone else base
            n_steps, n_chains = 1 if is_alone else 100 * climb.n_sweeps, _GROUPS * climb.n_chains
            weights, chains = annealing.anneal(empty, base, key, n_steps, n_chains)
            self._chains = open_chains(empty, n_chains, visible_first=True)
            self._hidden = self._chains.states[HIDDEN].copy_(chains.states[HIDDEN])
            log_weights = weights.log.reshape(_GROUPS, -1)
        self._rungs = [self._rung(0, log_weights)]
        self._floor = None if self.is_exact else _Floor(machine, peaks)

    def _sized(self, total: int) -> Machine:
        return self._machine.with_totals(torch.tensor([[float(total)]]))

    def _log_weights(self, total: int) -> Doubles:
        machine = self._sized(total)
        blocks = row_blocks(len(self._hidden), machine.n_units)
        return (
            torch.cat([machine.log_weight([None, self._hidden[b]]) for b in blocks]).cpu().numpy()
        )

    def _slopes(self, hidden: Tensor) -> Doubles:
        machine, blocks = self._machine, row_blocks(len(hidden), self._machine.n_units)
        fields = (machine.field(VISIBLE, [None, hidden[rows]])[:, _bag(machine)] for rows in blocks)
        return torch.cat([field.logsumexp(1) for field in fields]).cpu().double().numpy()

    def _rung(self, total: int, log_weights: Doubles) -> _Rung:
        return _Rung(total, log_weights, self._slopes(self._hidden).reshape(log_weights.shape))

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
        logs = np.array([self._below(n).at(n).log_mean for n in distinct.tolist()])
        if self._floor is not None:
            logs = np.maximum(logs, [[self._floor(n)] for n in distinct.tolist()])
        groups = Weights(logs)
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
            alike = np.flatnonzero(totals == total)
            hidden[alike] = self._hidden[generator.choice(len(chances), len(alike), p=chances)]
        parts = []
        for rows in row_blocks(len(totals), self._machine.n_units):
            machine = self._machine.with_totals(torch.from_numpy(totals[rows, None]).to(hidden))
            chains = open_chains(machine, len(hidden[rows]), visible_first=True)
            chains.states[HIDDEN].copy_(hidden[rows])
            chains.run(derive(self._key, "mix", rows.start), steady(5 * self._climb.n_sweeps))
            parts.append(chains.states[VISIBLE][:, : self._width])
        return torch.cat(parts)
