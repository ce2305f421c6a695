"""Filling gaps under a stack, whose posterior no sweep can sample."""

import torch
from torch import Tensor

from boltzkit.inference.conditional import clamping_cost
from boltzkit.inference.gibbs import row_blocks
from boltzkit.models.stack import Stack, drawing


def _chain(
    stack: Stack, data: Tensor, generator: torch.Generator, n_rounds: int, as_mean: bool
) -> Tensor:
    draw, known = drawing(generator), ~data.isnan()
    path, total, n_greedy = stack.ascend(data, draw), torch.zeros_like(data), n_rounds // 4
    for number in range(n_rounds):
        clamped = stack.generator(1, path[1]).clamp(data, known)
        units, field = clamped.machine.layers[0].units, clamped.machine.field(0, [None])
        path[0] = data.where(known, clamped.complete(units.sample(field, generator)))
        if number >= n_greedy:
            total += clamped.complete(units.mean(field))
        proposed = stack.ascend(path[0], draw)
        if number >= n_greedy:
            new, old = (stack.log_weight(p) - stack.log_guess(p) for p in (proposed, path))
            is_taken = new - old + torch.empty_like(new).exponential_(generator=generator) > 0
            proposed = [
                torch.where(is_taken[:, None], *pair) for pair in zip(proposed, path, strict=True)
            ]
        path = proposed
    return data.where(known, total / (n_rounds - n_greedy)) if as_mean else path[0]


def complete(stack: Stack, data: Tensor, key: int, n_rounds: int, as_mean: bool = True) -> Tensor:
    """`data` with its gaps set to their conditional means, or to a draw.

    A round draws the gaps given the hidden layers, and then proposes new hidden layers by
    recognition, with a Metropolis test. The first quarter take every proposal, to start well.
    """
    if not data.sum().isnan():
        return data
    filled, gappy = data.clone(), data.sum(1).isnan().nonzero()[:, 0]
    generator = torch.Generator(data.device).manual_seed(key)
    for block in row_blocks(
        len(gappy), clamping_cost(stack.model.level(stack.parameters, 1), data)
    ):
        filled[gappy[block]] = _chain(stack, data[gappy[block]], generator, n_rounds, as_mean)
    return filled
