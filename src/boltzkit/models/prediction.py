"""Looking forward with a causal model: the mean of the next frame, and sampled futures."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import conditional, enumeration
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.inference.keys import derive
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models.causal import Filter, State

N_CHAINS = 4
_SETTLING, _AVERAGED = 10, 30
_BETAS = steady(_SETTLING + _AVERAGED)


class Predictor:
    """The mean frame of each of a machine's rows. Every row meets the same noise."""

    def __init__(self, key: int) -> None:
        self._key = derive(key, "prediction")
        self._chains: Chains | None = None

    def __call__(self, machine: Machine) -> Tensor:
        n_rows, chains = len(machine.layers[VISIBLE].bias), self._chains
        if chains is not None and len(chains.states[VISIBLE]) == n_rows * N_CHAINS:
            chains.load(machine)
        else:
            streams = np.zeros(n_rows, np.int64)
            if enumeration.cost(machine) <= enumeration.CHEAP_FOR_A_ROW / 16:
                return conditional.means(machine, VISIBLE, self._key, streams)
            chains = self._chains = open_chains(machine, n_rows * N_CHAINS, True, streams)
        hidden = machine.layers[HIDDEN]
        chains.states[HIDDEN].unflatten(0, (n_rows, -1)).copy_(
            hidden.units.mean(hidden.bias)[:, None]
        )
        chains.run(self._key, _BETAS, VISIBLE, _AVERAGED)
        return conditional.average_chains(chains.means[VISIBLE], N_CHAINS)


def generate(
    model: Filter,
    state: State,
    inputs: Tensor,
    key: int,
    n_sweeps: int,
    *,
    is_grey: bool,
    sampled_history: bool = False,
    streams: np.ndarray | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Sample a frame for each step of `inputs`, and yield it with its mean given the hidden units.

    A model of grey levels goes on from that mean, which is the kind of frame that it learned from.
    """
    chains, betas = None, steady(n_sweeps)
    for time, known in enumerate(inputs.unbind(1)):
        machine = model.next_machine(state, known)
        if chains is None:
            chains = open_chains(machine, len(known), True, streams)
        else:
            chains.load(machine)
        hidden = machine.layers[HIDDEN]
        chains.states[HIDDEN].copy_(hidden.units.mean(hidden.bias))
        chains.run(derive(key, time), betas, VISIBLE)
        mean = chains.means[VISIBLE].clone()
        frame = mean if is_grey else chains.states[VISIBLE].clone()
        yield frame, mean
        hidden_values = (
            chains.states[HIDDEN].clone()
            if sampled_history
            else machine.mean(HIDDEN, [frame, None])
        )
        state = model.advance(state, frame, known, hidden_values)


def residuals(frames: Tensor, means: Tensor) -> Tensor:
    """Errors in standard deviations. The floor keeps a sure prediction's residual finite."""
    return (frames - means) / torch.sqrt((means * (1 - means)).clamp(min=1e-6))
