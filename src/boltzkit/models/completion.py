"""Filling gaps under a belief net, whose posterior no sweep can sample."""

import torch
from torch import Tensor

from boltzkit.inference import jumps, laws
from boltzkit.inference.conditional import clamping_cost
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import generator_on
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.kernels.tensors import wide_sum
from boltzkit.models.dreams import Drawing
from boltzkit.models.stack import Path, Stack


def log_guess(field: Tensor, bits: Tensor) -> Tensor:
    """log q of each frame of `bits`, under recognition's `field`."""
    return -wide_sum(torch.nn.functional.softplus(field * (1 - 2 * bits)))


def _importance(stack: Stack, path: Path) -> Tensor:
    """log p(path) - log q(path | data), up to a constant."""
    total = stack.top.machine(path[-1]).log_weight([path[-1][:, 0], None])
    for level, below, above in zip(stack.levels, path, path[1:], strict=False):
        total += laws.log_probability(level.generator(above, below), below[:, 0])
        total -= log_guess(level.guess(below), above)[:, 0]
    return total


def _chain(stack: Stack, data: Tensor, draw: Drawing, n_rounds: int, as_mean: bool) -> Tensor:
    known, total, n_greedy = ~data.isnan(), torch.zeros_like(data), n_rounds // 4
    path = stack.ascend(data.nan_to_num()[:, None], draw.bits)
    for number in range(n_rounds):
        clamped = stack.levels[0].generator(path[1], path[0]).clamp(data, known)
        drawn = clamped.complete(laws.draw(clamped.machine, draw.generator, 1))
        path[0] = data.where(known, drawn)[:, None]
        proposed = stack.ascend(path[0], draw.bits)
        if number >= n_greedy:
            total += clamped.complete(laws.mean(clamped.machine))
            gain = _importance(stack, proposed) - _importance(stack, path)
            is_taken = jumps.is_taken(gain, draw.generator)
            pairs = zip(proposed, path, strict=True)
            proposed = [torch.where(is_taken[:, None, None], *pair) for pair in pairs]
        path = proposed
    return data.where(known, total / (n_rounds - n_greedy)) if as_mean else path[0][:, 0]


def complete(stack: Stack, data: Tensor, key: int, n_rounds: int, as_mean: bool = True) -> Tensor:
    """Rows of `data` with their gaps set to the conditional means, or to a draw.

    A round draws the gaps given the hidden layers, and then proposes new hidden layers by
    recognition, with a Metropolis test. The first quarter take every proposal, to start well.
    """
    if not has_gaps(data):
        return data
    filled, gappy = data.clone(), data.sum(1).isnan().nonzero()[:, 0]
    draw = Drawing(generator_on(data.device, key), 1)
    for block in row_blocks(len(gappy), clamping_cost(stack.levels[0].machine(data), data)):
        filled[gappy[block]] = _chain(stack, data[gappy[block]], draw, n_rounds, as_mean)
    return filled
