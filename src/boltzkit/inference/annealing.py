"""Annealed importance sampling between independent units and a machine, in either direction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.inference.chains import Betas, Chains
from boltzkit.inference.gibbs import Streams, open_chains, run_in_pieces
from boltzkit.inference.keys import derive
from boltzkit.machine import VISIBLE, Machine

Doubles = NDArray[np.float64]
# The biases of the independent units that annealing starts from: a tensor for each layer.
Base = Sequence[Tensor]

# A fitted base is smoothed as if from this few rows, to cover modes that its chains missed.
_BASE_ROWS = 20


@dataclass(frozen=True)
class Weights:
    """Log importance weights of the shape (n_rows, n_chains)."""

    log: Doubles

    @property
    def log_mean(self) -> Doubles:
        return np.asarray(np.logaddexp.reduce(self.log, axis=1) - np.log(self.log.shape[1]))

    @property
    def relative(self) -> Doubles:
        return np.asarray(np.exp(self.log - self.log_mean[:, None]))

    @property
    def ess(self) -> Doubles:
        return np.asarray(self.log.shape[1] / (self.relative**2).mean(axis=1))

    @property
    def left_out(self) -> Doubles:
        """The log of the sum of all the weights but one, for each one."""
        before = np.logaddexp.accumulate(self.log, axis=1)
        after = np.logaddexp.accumulate(self.log[:, ::-1], axis=1)[:, ::-1]
        return np.column_stack(
            [after[:, 1], np.logaddexp(before[:, :-2], after[:, 2:]), before[:, -2]]
        )

    @property
    def stderr(self) -> Doubles:
        """The jackknife error of `log_mean`, which grows without limit as one weight takes over."""
        return np.asarray(np.sqrt((self.log.shape[1] - 1) * self.left_out.var(axis=1)))

    def resample(self, generator: np.random.Generator) -> NDArray[np.int64]:
        """For each row, as many chain numbers as it has chains, in proportion to the weights."""
        n_chains = self.log.shape[1]
        marks = np.arange(n_chains) + generator.random()
        chosen = [np.cumsum(row).searchsorted(marks) for row in self.relative]
        return np.array(chosen).clip(max=n_chains - 1)


def schedule(n_steps: int) -> Betas:
    """A first sweep draws from the base. Steps shrink toward 1, where chains mix most slowly."""
    return np.append(0, 1 - np.linspace(1, 0, n_steps + 1) ** 2)


def _base_log_partition(machine: Machine, base: Base) -> Doubles:
    parts = zip(machine.layers, base, strict=True)
    terms = [layer.units.log_normalizer(layer.silence(bias)) for layer, bias in parts]
    return sum(terms[1:], terms[0]).cpu().numpy()[:, None]


def _rounding_ratio(chains: Chains) -> Doubles:
    """One more importance step, from the rounded machine to the real one."""
    real, sampled = chains.machine, chains.sampled_machine()
    n_chains = len(chains.states[0])
    if sampled is real:
        return np.zeros(n_chains)
    even = [None if k % 2 else state for k, state in enumerate(chains.states)]
    times = n_chains // real.n_rows
    ratios = real.repeat(times).log_weight(even) - sampled.repeat(times).log_weight(even)
    return ratios.cpu().numpy()


def open_at_base(machine: Machine, base: Base, n_chains: int, streams: Streams | None) -> Chains:
    """`n_chains` for each of the machine's rows, ready to be annealed."""
    chains = open_chains(machine, machine.n_rows * n_chains, streams=streams)
    chains.load(machine, base)
    return chains


def anneal(
    machine: Machine, base: Base, key: int, n_steps: int, n_chains: int,
    streams: Streams | None = None,
) -> tuple[Weights, Chains]:  # fmt: skip
    """Weights whose mean is an unbiased estimate of each row's Z, and the chains at their ends."""
    chains = open_at_base(machine, base, n_chains, streams)
    log_weights = run_in_pieces(chains, key, schedule(n_steps)) + _rounding_ratio(chains)
    return Weights(log_weights.reshape(-1, n_chains) + _base_log_partition(machine, base)), chains


def anneal_back(machine: Machine, base: Base, key: int, n_steps: int, visible: Tensor) -> Weights:
    """Weights whose mean estimates 1 / Z, as far as the `visible` states are like samples."""
    chains = open_chains(machine, len(visible))
    chains.load(machine, base)
    chains.states[VISIBLE].copy_(visible)
    # Settle first: rows of data lie near the machine's modes, but are not drawn from it.
    run_in_pieces(chains, derive(key, "settle"), np.ones(n_steps // 10 + 2))
    log_weights = -_rounding_ratio(chains)
    log_weights += run_in_pieces(chains, key, schedule(n_steps)[:0:-1].copy())
    return Weights(log_weights[None] - _base_log_partition(machine, base))


def base_from_means(machine: Machine, means: Sequence[Tensor], counts: Sequence[float]) -> Base:
    """Independent units with these means, each smoothed as if taken over its count of rows."""
    parts = zip(machine.layers, means, counts, strict=True)
    return [layer.units.field_for(layer.units.smooth(mean, n)) for layer, mean, n in parts]


def fit_base(
    machine: Machine, key: int, n_steps: int, n_chains: int, streams: Streams | None = None
) -> Base:
    """Independent units with about the machine's own means, for when no data gives them."""
    flat = [torch.zeros_like(layer.bias[:1]) for layer in machine.layers]
    chains = open_at_base(machine, flat, n_chains, streams)
    chains.run(derive(key, "base"), schedule(n_steps))
    by_chain = machine.repeat(n_chains)
    means = [
        by_chain.mean(k, chains.states).unflatten(0, (-1, n_chains)).mean(1)
        for k in range(len(machine.layers))
    ]
    return base_from_means(machine, means, [_BASE_ROWS] * len(means))
