"""Looking forward with a causal model: the mean of the next frame, and sampled futures."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import conditional, enumeration
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains, row_blocks
from boltzkit.inference.keys import derive
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.causal import Filter, State

N_CHAINS, _SPREAD_CHAINS = 4, 64
_SETTLING, _AVERAGED = 10, 30


def _start_at_biases(chains: Chains) -> None:
    hidden, states = chains.machine.layers[HIDDEN], chains.states[HIDDEN]
    means = hidden.units.mean(hidden.bias)
    if len(means) in (1, len(states)):
        states.copy_(means)
    else:
        states.unflatten(0, (len(means), -1)).copy_(means[:, None])


class Settler:
    """Runs `n_chains` for each of a machine's rows, and leaves them with the visible means.

    Every row meets the same noise. The chains serve again for a machine of as many rows.
    """

    def __init__(
        self, key: int, n_chains: int, n_settling: int = 2 * _SETTLING - 1, n_averaged: int = 1
    ) -> None:
        self._n_chains, self._run = (
            n_chains,
            (key, steady(n_settling + n_averaged), VISIBLE, n_averaged),
        )
        self._chains: Chains | None = None

    def __call__(self, machine: Machine) -> Chains:
        n_rows, chains = len(machine.layers[VISIBLE].bias), self._chains
        if chains is not None and len(chains.states[VISIBLE]) == n_rows * self._n_chains:
            chains.load(machine)
        else:
            streams = np.zeros(n_rows, np.int64)
            chains = self._chains = open_chains(machine, n_rows * self._n_chains, True, streams)
        _start_at_biases(chains)
        chains.run(*self._run)
        return chains


class Predictor:
    """The mean frame of each row, for machines that differ only in their biases."""

    def __init__(self, key: int) -> None:
        self._key = derive(key, "prediction")
        self._settle = Settler(self._key, N_CHAINS, _SETTLING, _AVERAGED)
        self._is_exact: bool | None = None

    def __call__(self, machine: Machine) -> Tensor:
        if self._is_exact is None:
            self._is_exact = enumeration.cost(machine) <= enumeration.CHEAP_FOR_A_ROW / 16
        if self._is_exact:
            streams = np.zeros(len(machine.layers[VISIBLE].bias), np.int64)
            return machine.decode(conditional.means(machine, VISIBLE, self._key, streams))
        means = self._settle(machine).means[VISIBLE]
        return machine.decode(conditional.average_chains(means, N_CHAINS))


def generate(
    model: Filter,
    state: State,
    inputs: Tensor,
    key: int,
    n_sweeps: int,
    *,
    is_grey: bool,
    as_means: bool = False,
    totals: Sequence[int] = (),
    sampled_history: bool = False,
    streams: np.ndarray | None = None,
) -> Iterator[Tensor]:
    """Sample a frame for each step of `inputs`, and yield it or its mean given the hidden units.

    A model of grey levels goes on from that mean, which is the kind of frame that it learned from.
    The size of each bag of counts is drawn from `totals`.
    """
    chains, betas = None, steady(n_sweeps)
    for time, known in enumerate(inputs.unbind(1)):
        machine = model.next_machine(state, known)
        if totals:
            numbers = np.arange(len(known)) if streams is None else streams
            drawn = np.random.default_rng(derive(key, time, "totals")).choice(
                totals, numbers.max() + 1
            )
            machine = machine.with_totals(torch.from_numpy(drawn[numbers, None]).to(known))
        if chains is None:
            chains = open_chains(machine, len(known), True, streams)
        else:
            chains.load(machine)
        _start_at_biases(chains)
        chains.run(derive(key, time), betas, VISIBLE)
        mean: Any = machine.decode(chains.means[VISIBLE].clone()) if is_grey or as_means else None
        frame = mean if is_grey else machine.decode(chains.states[VISIBLE].clone())
        yield mean if as_means else frame
        if sampled_history:
            state = model.advance(state, frame, known, chains.states[HIDDEN])
        else:
            state = model.observe(state, machine, frame, known)


def _spread_of_means(machine: Machine, key: int) -> Tensor:
    """For each row, the variance of the frame's mean over the hidden states."""
    parts, settle = [], Settler(key, _SPREAD_CHAINS)
    for rows in row_blocks(len(machine.layers[VISIBLE].bias), _SPREAD_CHAINS * machine.n_units):
        part = machine.take(rows)
        means = settle(part).means[VISIBLE]
        means = part.repeat(_SPREAD_CHAINS).decode(means)
        parts.append(means.unflatten(0, (-1, _SPREAD_CHAINS)).var(1))
    return torch.cat(parts)


def standardise(machine: Machine, frames: Tensor, means: Tensor, spread: Tensor) -> Tensor:
    """Errors in standard deviations. `spread` is the variance of Gaussian columns' means."""
    # The floor keeps a sure prediction's residual finite.
    variances = machine.layers[VISIBLE].units.variance(means).clamp(min=1e-6)
    if (whitening := machine.whitening) is not None:
        variances = whitening.place(variances, whitening.own(spread) + whitening.noise_variance())
    return (frames - means) / variances.sqrt()


def residuals(machine: Machine, frames: Tensor, key: int) -> Tensor:
    machine = machine.sized_like(frames)
    means = Predictor(key)(machine)
    spread = _spread_of_means(machine, derive(key, "spread")) if machine.whitening else means
    return standardise(machine, frames, means, spread)
