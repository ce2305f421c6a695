"""Mean field over the hidden layers of a deep machine, or over a graph, and its bound."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from boltzkit.inference.keys import generator_on
from boltzkit.kernels.tensors import wide_sum
from boltzkit.machine import HIDDEN, VISIBLE, Machine, dot

# Takes visible states, and gives a first guess at the means of every hidden layer.
Guess = Callable[[Tensor], list[Tensor]]
N_ROUNDS = 30
_MOST_ROUNDS, _TOLERANCE, _ROUNDING = 500, 1e-4, 1e-7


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
    return sum(map(wide_sum, entropies), machine.log_weight(even))


def fixed_point(graph: Machine, key: int) -> tuple[Tensor, Tensor]:
    """The means of a graph's units in each row, and the lower bound that they give on log Z.

    All fields move at once, by a step that is halved whenever it would lower the bound.
    """
    layer = graph.layers[VISIBLE]

    def judge(field: Tensor) -> tuple[Tensor, Tensor]:
        mean = layer.units.mean(field)
        return mean, graph.log_weight([mean]) + layer.units.log_normalizer(field) - dot(field, mean)

    # Without noise, a symmetric model would stay on the ridge between its modes.
    noise = torch.empty_like(layer.bias[:1]).normal_(generator=generator_on(layer.bias.device, key))
    field = layer.silence(layer.bias + 0.01 * noise)
    (mean, best), steps = judge(field), field.new_ones(len(field), 1)
    for _ in range(_MOST_ROUNDS):
        wanted = graph.field(VISIBLE, [mean])
        steps *= (wanted - field).abs().amax(1, keepdim=True) > _TOLERANCE
        if not steps.any():
            break
        trial = field.lerp(wanted, steps)
        is_up = (judge(trial)[1] >= best - _ROUNDING * (1 + best.abs()))[:, None]
        field, steps = trial.where(is_up, field), torch.where(is_up, steps, steps / 2)
        mean, best = judge(field)
    return mean, best
