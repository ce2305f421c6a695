"""Mean field over the hidden layers of a deep machine, and the bound that it gives."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from boltzkit.machine import HIDDEN, Machine

# Takes visible states, and gives a first guess at the means of every hidden layer.
Guess = Callable[[Tensor], list[Tensor]]
N_ROUNDS = 30


def settle(machine: Machine, drive: Tensor, means: list[Tensor], n_rounds: int) -> list[Tensor]:
    """Better hidden `means`. `drive` is the first hidden layer's field from the visible one alone.

    A round updates the odd layers and then the even ones, and neither step can lower the bound.
    """
    layers = list(machine.layers)
    layers[HIDDEN] = replace(layers[HIDDEN], bias=drive)
    driven, states = replace(machine, layers=tuple(layers)), [None, *means]
    for _ in range(n_rounds):
        for k in (*range(1, len(layers), 2), *range(2, len(layers), 2)):
            states[k] = driven.mean(k, states)
    return [mean for mean in states if mean is not None]


def posterior(machine: Machine, visible: Tensor, guess: Guess) -> list[Tensor]:
    """The hidden means, given whole visible states."""
    drive = machine.field(HIDDEN, [visible, *[None] * (len(machine.layers) - 1)])
    return settle(machine, drive, guess(visible), N_ROUNDS if len(machine.layers) > 2 else 1)


def bound(machine: Machine, visible: Tensor, means: list[Tensor]) -> Tensor:
    """A lower bound on each row's log weight. Given the even layers' means, the odd are summed."""
    even = [None if k % 2 else state for k, state in enumerate([visible, *means])]
    entropies = (torch.special.entr(mean) + torch.special.entr(1 - mean) for mean in means[1::2])
    return sum((e.sum(1, dtype=torch.float64) for e in entropies), machine.log_weight(even))
