"""Running a sampler on a fixed machine: tune it until its chains travel, then sample."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from boltzkit.inference import annealing
from boltzkit.inference.annealing import Base
from boltzkit.inference.gibbs import sweep_cost
from boltzkit.inference.keys import derive
from boltzkit.inference.samplers import Sampler
from boltzkit.machine import VISIBLE, Machine

ROUND_SWEEPS = 4
_FEWEST_RUNGS, _MOST_RUNGS, _LEAST_RATE = 8, 256, 0.4
_FIRST_ROUNDS, _SETTLING_TRIPS, _THINNING_TRIPS = 32, 6, 4
# In the rough seconds of `sweep_cost`.
_BUDGET, _ROUND_COST = 30.0, 2e-4
_FEWEST_CHAINS, _MOST_REPLICAS = 16, 2048


def first_rungs(machine: Machine) -> int:
    """The log weight's spread, and so the ladder's length, grows as the root of the units."""
    return min(max(round(math.sqrt(machine.n_units)), _FEWEST_RUNGS), 32)


class Tempered:
    """`states` at beta = 1, settled for `n_rounds` or until each chain has made a few round trips.

    The rounds double between tunings. A ladder whose moves are mostly refused is doubled too.
    """

    def __init__(
        self, kind: type[Sampler], machine: Machine, base: Base, n_wanted: int, key: int,
        n_rounds: int | None = None,
    ) -> None:  # fmt: skip
        self._key, self._n_done, n_rungs = key, 0, first_rungs(machine)
        length, spent, is_new = _FIRST_ROUNDS, 0.0, True
        while True:
            if is_new:
                most = min(_MOST_REPLICAS, 2**25 // machine.n_units) // kind.cost(n_rungs)
                fewest = _FEWEST_CHAINS * n_rungs // kind.cost(n_rungs)
                n_chains = max(2, min(max(n_wanted, fewest), most))
                self.sampler = sampler = kind(machine, base, n_chains, n_rungs)
                sampler.start(derive(key, "start"))
                self.states = annealing.anneal(machine, base, key, 4 * n_rungs, n_chains)[1].states
            sampler.n_trips[:] = 0
            for _ in range(length):
                self._advance(True)
            n_sweeps = ROUND_SWEEPS * n_chains * kind.cost(n_rungs)
            spent += length * (_ROUND_COST + n_sweeps * sweep_cost(machine))
            n_trips = sampler.n_trips[0] / n_chains
            self.trip_rounds = length / max(n_trips, 1)
            is_settled = n_trips >= _SETTLING_TRIPS * kind.n_replicas(n_rungs)
            if self._n_done >= n_rounds if n_rounds else is_settled or 2 * spent > _BUDGET:
                break
            is_rough = length > _FIRST_ROUNDS and float(sampler.rungs.rates.mean()) < _LEAST_RATE
            is_new = is_rough and n_rungs < _MOST_RUNGS and 8 * spent < _BUDGET and not n_rounds
            n_rungs, length = (2 * n_rungs, _FIRST_ROUNDS) if is_new else (n_rungs, 2 * length)
            length = min(length, n_rounds - self._n_done) if n_rounds else length
            sampler.tune()

    def _advance(self, adapts: bool) -> None:
        self._n_done += 1
        self.sampler.advance(self.states, derive(self._key, self._n_done), ROUND_SWEEPS, adapts)

    def rounds(self, n_between: int = 1) -> Iterator[list[Tensor]]:
        """The states again and again, with the sampler's settings held."""
        while True:
            for _ in range(n_between):
                self._advance(False)
            yield self.states

    def sample(self, n_samples: int) -> Tensor:
        n_batches = -(-n_samples // self.sampler.n_chains)
        n_between = min(_THINNING_TRIPS * self.trip_rounds, max(4 * self._n_done / n_batches, 32))
        batches = zip(range(n_batches), self.rounds(math.ceil(n_between)), strict=False)
        return torch.cat([states[VISIBLE].clone() for _, states in batches])[:n_samples]
