"""The contract that every sampler meets, and the ladder of temperatures that they share."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.annealing import Base, Doubles, open_at_base, schedule
from boltzkit.inference.chains import Betas
from boltzkit.machine import Machine

# Keeps two rungs from falling together where every move between them is taken.
_LEAST_BARRIER = 0.02


class Rungs:
    """Inverse temperatures from 0 to 1. Edge `k` joins rung `k` to the next."""

    def __init__(self, n_rungs: int) -> None:
        self.betas: Betas = schedule(n_rungs - 1)[1:]
        self.tried, self.taken = np.zeros((2, n_rungs - 1))
        self.last_gain = self.last_rate = 0.0

    def __len__(self) -> int:
        return len(self.betas)

    def note(self, edges: NDArray[np.int64], log_ratios: Doubles) -> None:
        chances = np.exp(np.minimum(log_ratios, 0))
        self.last_gain = float(log_ratios.max(initial=0))
        self.last_rate = float(chances.sum() / max(chances.size, 1))
        np.add.at(self.tried, edges, 1)
        np.add.at(self.taken, edges, chances)

    @property
    def rates(self) -> Doubles:
        """The share of moves taken along each edge, since the last tuning."""
        return (self.taken + 5e-4) / (self.tried + 1e-3)

    def tune(self) -> None:
        """Move the rungs so that every edge refuses equally often (Syed et al. 2022)."""
        barrier = np.cumsum([0, *(1 - self.rates + _LEAST_BARRIER)])
        even = np.interp(np.linspace(0, barrier[-1], len(self)), barrier, self.betas)
        self.betas[1:-1] = (self.betas[1:-1] + 3 * even[1:-1]) / 4
        self.tried[:] = self.taken[:] = 0


class Sampler(ABC):
    """Moves `n_chains` states of a machine, and leaves the law of their even layers as it is.

    It works with `chains` of its own, on the path from the independent `base` to the machine. Its
    NumPy attributes are its state, so they change only in place.
    """

    def __init__(self, machine: Machine, base: Base, n_chains: int, n_rungs: int) -> None:
        self.rungs, self.n_chains = Rungs(n_rungs), n_chains
        self.chains = open_at_base(machine, base, n_chains * self.n_replicas(n_rungs), None)
        self.n_trips = np.zeros(1)
        self._is_fresh = np.zeros(len(self.chains.states[0]))

    @staticmethod
    def n_replicas(n_rungs: int) -> int:
        """Its own chains for each that it moves."""
        return 1

    @classmethod
    def cost(cls, n_rungs: int) -> int:
        """Of moving one state, against plain sweeps of it."""
        return cls.n_replicas(n_rungs)

    def start(self, key: int) -> None:  # noqa: B027
        """Bring its own chains near their laws, before the first move."""

    @abstractmethod
    def advance(self, states: list[Tensor], key: int, n_sweeps: int, adapts: bool) -> None:
        """Move `states` in place. A sampler that `adapts` is not exact, but learns its settings."""

    def tune(self) -> None:
        """Learn from the moves since the last call."""
        self.rungs.tune()

    def tensors(self) -> dict[str, Tensor]:
        arrays: dict[str, Any] = vars(self) | vars(self.rungs)
        own = {k: torch.from_numpy(v) for k, v in arrays.items() if isinstance(v, np.ndarray)}
        return own | {f"replicas{k}": state for k, state in enumerate(self.chains.states)}

    def _anneal_to(self, places: NDArray[np.int64], key: int) -> None:
        self.chains.run(key, self.rungs.betas[places, None] * schedule(4 * len(self.rungs)))

    def _count_trips(self, places: NDArray[np.int64]) -> None:
        """A round trip ends when a chain that has been on the lowest rung reaches the highest."""
        is_top = places == len(self.rungs) - 1
        self.n_trips += self._is_fresh[is_top].sum()
        self._is_fresh[is_top], self._is_fresh[places == 0] = 0, 1


def passes(log_ratios: Doubles, key: int) -> NDArray[np.bool_]:
    """The Metropolis test."""
    return log_ratios + np.random.default_rng(key).exponential(size=log_ratios.shape) > 0


def copy_states(
    targets: list[Tensor], to: NDArray[np.int64], sources: list[Tensor], chosen: NDArray[np.int64]
) -> None:
    rows = torch.from_numpy(np.stack([to, chosen])).to(targets[0].device)
    for target, source in zip(targets[::2], sources[::2], strict=True):
        target.index_copy_(0, rows[0], source.index_select(0, rows[1]))
