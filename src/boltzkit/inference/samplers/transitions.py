"""Tempered transitions (Neal 1996; Salakhutdinov 2009): melt a state, cool it, and test it."""

from typing import final

import numpy as np
from torch import Tensor

from boltzkit.inference.annealing import Base, schedule
from boltzkit.inference.gibbs import run_in_pieces
from boltzkit.inference.samplers.base import Rungs, Sampler, copy_states, passes
from boltzkit.machine import Machine


@final
class TemperedTransitions(Sampler):
    """The way down has as many steps as `n_rungs` times the sweeps. Its one edge is the trip."""

    def __init__(self, machine: Machine, base: Base, n_chains: int, n_rungs: int) -> None:
        super().__init__(machine, base, n_chains, n_rungs)
        self.rungs, self._n_rungs = Rungs(2), n_rungs

    @classmethod
    def cost(cls, n_rungs: int) -> int:
        return 2 * n_rungs

    def advance(self, states: list[Tensor], key: int, n_sweeps: int, adapts: bool) -> None:
        every, up = np.arange(self.n_chains), schedule(self._n_rungs * n_sweeps)[1:]
        copy_states(self.chains.states, every, states, every)
        betas = np.concatenate([up[::-1], up[1:-1]])
        log_ratios = run_in_pieces(self.chains, key, betas, np.ones(self.n_chains))
        self.rungs.note(np.zeros_like(every), log_ratios)
        moved = every[passes(log_ratios, key)]
        self.n_trips += len(moved)
        copy_states(states, moved, self.chains.states, moved)
