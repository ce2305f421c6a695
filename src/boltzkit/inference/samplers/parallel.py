"""Parallel tempering, with even and odd edges in turn, so that a replica keeps its direction."""

from typing import final

import numpy as np
from torch import Tensor

from boltzkit.inference.annealing import Base
from boltzkit.inference.samplers.base import Sampler, copy_states, passes
from boltzkit.machine import Machine


@final
class ParallelTempering(Sampler):
    """Each state is the top of a ladder of replicas. These swap temperatures, and stay in place."""

    def __init__(self, machine: Machine, base: Base, n_chains: int, n_rungs: int) -> None:
        super().__init__(machine, base, n_chains, n_rungs)
        # The replica on each rung of each ladder.
        self._replicas = np.arange(n_chains * n_rungs).reshape(n_chains, n_rungs)
        self._parity = np.zeros(1, np.int64)

    @staticmethod
    def n_replicas(n_rungs: int) -> int:
        return n_rungs

    def _places(self) -> np.ndarray:
        return self._replicas.ravel().argsort() % len(self.rungs)

    def start(self, key: int) -> None:
        self._anneal_to(self._places(), key)

    def advance(self, states: list[Tensor], key: int, n_sweeps: int, adapts: bool) -> None:
        betas, replicas, ladders = self.rungs.betas, self._replicas, np.arange(self.n_chains)
        self._parity ^= 1
        edges, partners = np.arange(self._parity[0], len(betas) - 1, 2), np.arange(len(betas))
        partners[edges], partners[edges + 1] = edges + 1, edges
        copy_states(self.chains.states, replicas[:, -1], states, ladders)
        places = self._places()
        steady = betas[places, None].repeat(n_sweeps + 1, 1)
        gains = self.chains.run(key, steady, toward=betas[partners[places]])
        low, high = replicas[:, edges], replicas[:, edges + 1]
        log_ratios = gains[low] + gains[high]
        self.rungs.note(np.tile(edges, self.n_chains), log_ratios.ravel())
        swaps = passes(log_ratios, key)
        replicas[:, edges], replicas[:, edges + 1] = np.where(swaps, [high, low], [low, high])
        self._count_trips(self._places())
        copy_states(states, ladders, self.chains.states, replicas[:, -1])
