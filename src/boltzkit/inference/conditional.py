"""Means and draws for each of a machine's rows: what is left to infer once some units are known."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import Streams, row_blocks
from boltzkit.inference.keys import derive, streams_for
from boltzkit.machine import Machine


def _settled(machine: Machine, key: int, streams: Streams, n_chains: int, n_steps: int) -> Chains:
    flat = [torch.zeros_like(layer.bias[:1]) for layer in machine.layers]
    chains = annealing.start_at_base(machine, flat, n_chains, streams)
    chains.run(derive(key, "settle"), annealing.schedule(n_steps))
    return chains


def _exact_means(machine: Machine, layer: int) -> Tensor:
    """The gradient of log Z with respect to a layer's bias."""
    layers = list(machine.layers)
    bias = layers[layer].bias.expand(machine.n_rows, -1).clone().requires_grad_()
    layers[layer] = replace(layers[layer], bias=bias)
    with torch.enable_grad():
        total = enumeration.log_partition(replace(machine, layers=tuple(layers))).sum()
    return torch.autograd.grad(total, bias)[0].clamp(0, 1)


def means(
    machine: Machine, layer: int, key: int, streams: Streams, n_chains: int = 8, n_sweeps: int = 100
) -> Tensor:
    """A layer's marginal means in each row: exact where that is cheap, and otherwise sampled."""
    if (cost := enumeration.cost(machine)) <= enumeration.CHEAP_FOR_A_ROW:
        blocks = row_blocks(len(streams), cost)
        return torch.cat([_exact_means(machine.take(rows), layer) for rows in blocks])
    parts = []
    for rows in row_blocks(len(streams), n_chains * machine.n_units):
        chains = _settled(machine.take(rows), key, streams[rows], n_chains, n_sweeps // 2)
        chains.run(key, steady(n_sweeps), layer, n_sweeps)
        by_chain = chains.means[layer].unflatten(0, (-1, n_chains)).unbind(1)
        *_, total = itertools.accumulate(by_chain)
        parts.append(total / n_chains)
    return torch.cat(parts)


def draws(machine: Machine, layer: int, key: int, streams: Streams, n_sweeps: int = 500) -> Tensor:
    """One sample of a layer for each row."""
    parts = []
    for rows in row_blocks(len(streams), machine.n_units):
        chains = _settled(machine.take(rows), key, streams[rows], 1, n_sweeps // 2)
        chains.run(key, steady(n_sweeps // 2))
        parts.append(chains.states[layer])
    return torch.cat(parts)


def redo_gappy_rows(
    out: Tensor, machine: Machine, visible: Tensor, layer: int, key: int, draw: bool = False
) -> None:
    """For each row of `visible` with a NaN, write a layer's means or a draw of it to `out`."""
    gappy = visible.sum(1).isnan().nonzero()[:, 0]
    if len(gappy) == 0:
        return
    clamped, _ = machine.take(gappy).clamp(visible[gappy], ~visible[gappy].isnan())
    if draw:
        out[gappy] = draws(clamped, layer, key, np.arange(len(gappy)))
    else:
        out[gappy] = means(clamped, layer, key, streams_for(visible[gappy].cpu().numpy()))
