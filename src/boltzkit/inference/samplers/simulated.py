"""Simulated tempering: each chain walks the ladder by itself, under weights that even its stay.

A walker on the top rung is a sample, and changes places with the state that it serves. That
coupling (Salakhutdinov 2010) gives a sample at every moment, and leaves both laws as they are.
"""

from abc import abstractmethod
from typing import final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.annealing import Base, Doubles, Weights
from boltzkit.inference.keys import derive
from boltzkit.inference.samplers.base import Sampler, copy_states, passes
from boltzkit.machine import Machine

Places = NDArray[np.int64]
_SETTLING_SWEEPS, _DAMPING, _LEAST_GAIN = 8, 20, 0.05


class _Walkers(Sampler):
    """A walker keeps its direction until a step is refused."""

    def __init__(self, machine: Machine, base: Base, n_chains: int, n_rungs: int) -> None:
        super().__init__(machine, base, n_chains, n_rungs)
        self._places = np.arange(n_chains) * n_rungs // n_chains
        self._directions = np.arange(n_chains) % 2 * 2 - 1
        self._log_z = np.zeros(n_rungs)

    @abstractmethod
    def _learn(self, places: Places, targets: Places, gains: Doubles) -> None:
        """Improve `_log_z` from the walkers' places, and the gains in log weight on offer."""

    def start(self, key: int) -> None:
        """One pass up the ladder gives the first weights."""
        betas = self.rungs.betas
        for k in range(len(betas) - 1):
            steady, above = (
                np.full(_SETTLING_SWEEPS, betas[k]),
                np.full(self.n_chains, betas[k + 1]),
            )
            gains = self.chains.run(derive(key, k), steady, toward=above)
            self._log_z[k + 1] = self._log_z[k] + Weights(gains[None]).log_mean[0]
        self._anneal_to(self._places, key)

    def tune(self) -> None:
        before = self.rungs.betas.copy()
        super().tune()
        self._log_z[:] = np.interp(self.rungs.betas, before, self._log_z)

    def advance(self, states: list[Tensor], key: int, n_sweeps: int, adapts: bool) -> None:
        betas, places = self.rungs.betas, self._places
        targets = (places + self._directions).clip(0, len(betas) - 1)
        gains = self.chains.run(
            key, betas[places, None].repeat(n_sweeps + 1, 1), toward=betas[targets]
        )
        log_ratios, can_move = gains + self._log_z[places] - self._log_z[targets], targets != places
        self.rungs.note(np.minimum(places, targets)[can_move], log_ratios[can_move])
        if adapts:
            self._learn(places, targets, gains)
        # Walkers about to turn at the top: a second exchange in one visit would undo the first.
        if len(top := np.flatnonzero(~can_move & (places > 0))):
            arrived = [state[top] for state in self.chains.states]
            copy_states(self.chains.states, top, states, top)
            copy_states(states, top, arrived, np.arange(len(top)))
        moves = can_move & passes(log_ratios, key)
        places[moves] = targets[moves]
        self._directions[~moves] *= -1
        self._count_trips(places)


@final
class SimulatedTempering(_Walkers):
    """Marinari and Parisi (1992). Weights follow the mean gains up and down each edge."""

    def _learn(self, places: Places, targets: Places, gains: Doubles) -> None:
        moving = targets != places
        edges, signs = np.minimum(places, targets)[moving], (targets - places)[moving]
        # With the right weights, the steps up and down an edge are equally likely to be taken.
        surpluses = gains[moving] - signs * np.diff(self._log_z)[edges]
        pulls = np.bincount(edges, signs * surpluses, len(self.rungs) - 1)
        counts = np.bincount(edges, minlength=len(pulls))
        self._log_z[1:] += np.cumsum(pulls / (counts + _DAMPING))


@final
class AdaptiveTempering(_Walkers):
    """Coupled adaptive simulated tempering: a rung grows less inviting while it is crowded."""

    def __init__(self, machine: Machine, base: Base, n_chains: int, n_rungs: int) -> None:
        super().__init__(machine, base, n_chains, n_rungs)
        self._gain = np.ones(1)

    def tune(self) -> None:
        """As Wang and Landau (2001), lower the gain once all rungs are in use."""
        is_flat = self.rungs.tried.min() > 0.5 * self.rungs.tried.mean()
        self._gain[:] = np.clip(self._gain * (0.5 if is_flat else 1.5), _LEAST_GAIN, 1)
        super().tune()

    def _learn(self, places: Places, targets: Places, gains: Doubles) -> None:
        shares = np.bincount(places, minlength=len(self.rungs)) / self.n_chains
        self._log_z += self._gain * np.sqrt(len(shares)) * (shares - shares.mean())
