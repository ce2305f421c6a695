"""Mean field over the hidden layers of a deep machine, or over a graph, and its bound."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.feedforward import Values, affine, cheapest
from boltzkit.inference.keys import generator_on
from boltzkit.kernels.tensors import dot, wide_sum
from boltzkit.machine import HIDDEN, VISIBLE, Machine

# Takes visible states, and gives a first guess at the means of every hidden layer.
Guess = Callable[[Tensor], list[Tensor]]
N_ROUNDS, _ROUNDS_A_CHECK = 30, 3
_MOST_ROUNDS, _TOLERANCE, _ROUNDING = 500, 1e-4, 1e-7


def relax(
    ups: list[Values], downs: list[Values], biases: list[Values], means: list[Values],
    rough: bool = False,
) -> list[Values]:  # fmt: skip
    """A round over hidden layers, which the weights `ups` join; `downs` are their transposes.

    The first of `biases` includes the visible layer's input. A round updates the odd layers and
    then the even ones, and neither step can lower the bound.
    """
    means, top = list(means), len(ups)
    for k in (*range(0, top + 1, 2), *range(1, top + 1, 2)):
        means[k] = biases[k]
        if k > 0:
            means[k] = affine(means[k - 1], ups[k - 1], means[k], k == top, rough)
        if k < top:
            means[k] = affine(means[k + 1], downs[k], means[k], True, rough)
    return means


def converge(ups: list[Values], biases: list[Values], means: list[Values]) -> list[Values]:
    """Rounds until a row's means stand still, or `N_ROUNDS`. They are written over the first."""
    downs = [up.T.copy() if isinstance(up, np.ndarray) else up.T for up in ups]
    rows, own, biases = np.arange(len(means[0])), means, list(biases)
    for done in range(_ROUNDS_A_CHECK, N_ROUNDS + 1, _ROUNDS_A_CHECK):
        for _ in range(_ROUNDS_A_CHECK):
            before, own = own, relax(ups, downs, biases, own)
        pairs = zip(before[1::2], own[1::2], strict=True)
        n_moving = sum((abs(old - new) > _TOLERANCE).any(1) for old, new in pairs)
        moving = np.flatnonzero(torch.as_tensor(n_moving).cpu().numpy() * (done < N_ROUNDS))
        if len(moving) < len(rows):
            for whole, part in zip(means, own, strict=True):
                whole[rows] = part
            if not len(moving):
                break
            rows, own, biases[0] = rows[moving], [part[moving] for part in own], biases[0][moving]
    return means


def _upper_parts(machine: Machine, drive: Tensor) -> tuple[list[Values], list[Values]]:
    biases = drive, *(layer.bias for layer in machine.layers[2:])
    return [cheapest(c.weights) for c in machine.couplings[1:]], list(map(cheapest, biases))


def settle(machine: Machine, drive: Tensor, means: list[Tensor], n_rounds: int) -> list[Tensor]:
    """Better hidden `means`, for training. `drive` is the first hidden layer's field from below."""
    (ups, biases), own = _upper_parts(machine, drive), list(map(cheapest, means))
    for _ in range(n_rounds):
        own = relax(ups, [up.T for up in ups], biases, own, rough=True)
    return list(map(torch.as_tensor, own))


def posterior(machine: Machine, visible: Tensor, guess: Guess) -> list[Tensor]:
    """The hidden means, given whole visible states."""
    drive = machine.field(HIDDEN, [visible, *[None] * (len(machine.layers) - 1)])
    means = converge(*_upper_parts(machine, drive), list(map(cheapest, guess(visible))))
    return list(map(torch.as_tensor, means))


def bound(machine: Machine, visible: Tensor, means: list[Tensor]) -> Tensor:
    """A lower bound on each row's log weight. Given the even layers' means, the odd are summed."""
    even = [None if k % 2 else state for k, state in enumerate([visible, *means])]
    chances = torch.cat([part for mean in means[1::2] for part in (mean, 1 - mean)], 1)
    return machine.log_weight(even) - wide_sum(chances.clamp(min=1e-30).log_().mul_(chances))


def fixed_point(graph: Machine, key: int) -> tuple[Tensor, Tensor]:
    """The means of a graph's units in each row, and the lower bound that they give on log Z.

    All fields move at once, by a step that is halved whenever it would lower the bound.
    """
    layer = graph.layers[VISIBLE]

    def judge(part: Machine, field: Tensor) -> tuple[Tensor, Tensor]:
        """The field that the means of this one call for, and their bound."""
        wanted = part.field(VISIBLE, [mean := layer.units.mean(field)])
        gains = wanted.lerp(part.layers[VISIBLE].bias, 0.5).sub_(field)
        return wanted, dot(mean, gains) + layer.units.log_normalizer(field)

    # Without noise, a symmetric model would stay on the ridge between its modes.
    noise = torch.empty_like(layer.bias[:1]).normal_(generator=generator_on(layer.bias.device, key))
    field = layer.silence(layer.bias + 0.01 * noise)
    (wanted, best), steps = judge(graph, field), field.new_ones(len(field), 1)
    rows, fields, bounds = (
        torch.arange(len(field), device=field.device),
        field.clone(),
        best.clone(),
    )
    for _ in range(_MOST_ROUNDS):
        move = wanted - field
        steps *= move.abs().amax(1, keepdim=True) > _TOLERANCE
        if not len(moving := steps.nonzero()[:, 0]):
            break
        if 2 * len(moving) < len(rows):  # A few slow rows must not keep all the others at work.
            fields[rows], bounds[rows], graph = field, best, graph.take(moving)
            parts = rows, field, wanted, best, steps, move
            rows, field, wanted, best, steps, move = (part[moving] for part in parts)
        called_for, found = judge(graph, trial := field.addcmul(move, steps))
        if len(down := (found < best - _ROUNDING * (1 + best.abs())).nonzero()[:, 0]):
            trial[down], called_for[down], found[down] = field[down], wanted[down], best[down]
            steps[down] /= 2
        field, wanted, best = trial, called_for, found
    fields[rows], bounds[rows] = field, best
    return layer.units.mean(fields), bounds
