"""Means and draws for each of a machine's rows: what is left to infer once some units are known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.inference import annealing, enumeration
from boltzkit.inference.chains import Chains, steady
from boltzkit.inference.gibbs import Streams, row_blocks
from boltzkit.inference.keys import derive, streams_for
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.machine import HIDDEN, VISIBLE, Clamped, Machine

_CHAINS, _ERROR_SHARE = 8, 0.01


@dataclass(frozen=True)
class Filling:
    """Chains anneal from `base`, or from flat units, and are then averaged over `n_sweeps`.

    Rows whose chains disagree get further rounds of fresh ones.
    """

    n_settling: int = 50
    n_sweeps: int = 100
    most_rounds: int = 1
    base: annealing.Base | None = None

    def settled(self, machine: Machine, key: int, streams: Streams, n_chains: int) -> Chains:
        base = self.base or [torch.zeros_like(layer.bias[:1]) for layer in machine.layers]
        chains = annealing.open_at_base(machine, base, n_chains, streams)
        chains.run(derive(key, "settle"), annealing.schedule(self.n_settling))
        return chains


USUAL = Filling()


def average_chains(values: Tensor, n_chains: int) -> Tensor:
    """The mean of each row's chains, added in an order that does not depend on the other rows."""
    first, *others = values.unflatten(0, (-1, n_chains)).unbind(1)
    return sum(others, first) / n_chains


def _exact_means(machine: Machine, layer: int) -> Tensor:
    """The gradient of log Z with respect to a layer's bias."""
    layers = list(machine.layers)
    bias = layers[layer].bias.expand(machine.n_rows, -1).clone().requires_grad_()
    layers[layer] = replace(layers[layer], bias=bias)
    with torch.enable_grad():
        total = enumeration.log_partition(replace(machine, layers=tuple(layers))).sum()
    return torch.autograd.grad(total, bias)[0]


def _sampled_means(
    machine: Machine, layer: int, key: int, streams: Streams, how: Filling
) -> tuple[Tensor, Tensor]:
    """Also, for each row, the share of the units' variance that the means' own error adds."""
    chains = how.settled(machine, key, streams, _CHAINS)
    chains.run(key, steady(how.n_sweeps), layer, how.n_sweeps)
    own, found = machine.layers[layer], average_chains(chains.means[layer], _CHAINS)
    errors = chains.means[layer].unflatten(0, (-1, _CHAINS)).var(1).sum(1) / _CHAINS
    variances = own.units.variance(found) * (1 if own.absent is None else ~own.absent)
    return found, errors / variances.sum(1).clamp(min=1e-9)


def means(machine: Machine, layer: int, key: int, streams: Streams, how: Filling = USUAL) -> Tensor:
    """A layer's marginal means in each row: exact where that is cheap, and otherwise sampled."""
    if (cost := enumeration.cost(machine)) <= enumeration.CHEAP_FOR_A_ROW:
        blocks = row_blocks(len(streams), cost)
        return torch.cat([_exact_means(machine.take(rows), layer) for rows in blocks])
    parts = []
    for rows in row_blocks(len(streams), _CHAINS * machine.n_units):
        part, own = machine.take(rows), streams[rows]
        found, shares = _sampled_means(part, layer, key, own, how)
        for done in range(1, how.most_rounds):
            if len(again := (shares > done * _ERROR_SHARE).nonzero()[:, 0]) == 0:
                break
            others = part.take(again), layer, derive(key, done), own[again.cpu().numpy()]
            found[again] = found[again].lerp(_sampled_means(*others, how)[0], 1 / (done + 1))
        parts.append(found)
    return torch.cat(parts)


def draws(machine: Machine, layer: int, key: int, streams: Streams, how: Filling = USUAL) -> Tensor:
    """One sample of a layer for each row."""
    parts, slow = [], replace(how, n_settling=5 * how.n_settling)
    for rows in row_blocks(len(streams), machine.n_units):
        chains = slow.settled(machine.take(rows), key, streams[rows], 1)
        chains.run(key, steady(slow.n_settling))
        parts.append(chains.states[layer])
    return torch.cat(parts)


def clamping_cost(machine: Machine, data: Tensor) -> int:
    """The memory that clamping a row of `data` around its gaps may take, in numbers."""
    if (whitening := machine.whitening) is None or whitening.is_diagonal:
        return data.shape[1]
    return data.shape[1] * (int(whitening.own(data).isnan().sum(1).max()) + 1)


def gappy_rows(machine: Machine, data: Tensor) -> Iterator[tuple[Tensor, Clamped, Streams]]:
    """Blocks of the rows that have NaN: their numbers, what is left to infer, and their noise."""
    if not has_gaps(data):
        return
    gappy = data.sum(1).isnan().nonzero()[:, 0]
    for block in row_blocks(len(gappy), clamping_cost(machine, data)):
        rows = gappy[block]
        values = data[rows]
        clamped = machine.take(rows).clamp(values, ~values.isnan())
        yield rows, clamped, streams_for(values.cpu().numpy())


def features(machine: Machine, data: Tensor, key: int, how: Filling = USUAL) -> Tensor:
    """The hidden means of each row, given those of its values that are not NaN."""
    result = machine.infer(data)
    for rows, clamped, streams in gappy_rows(machine, data):
        result[rows] = means(clamped.machine, HIDDEN, key, streams, how)
    return result


def fill(
    machine: Machine, data: Tensor, key: int, draw: bool = False, how: Filling = USUAL
) -> Tensor:
    """`data` with each NaN replaced by its conditional mean, or by a draw."""
    filled = data
    for rows, clamped, streams in gappy_rows(machine, data):
        if draw:
            free = draws(clamped.machine, VISIBLE, key, rows.cpu().numpy() << 20, how)
        else:
            free = means(clamped.machine, VISIBLE, key, streams, how)
        filled = data.clone() if filled is data else filled
        filled[rows] = torch.where(data[rows].isnan(), clamped.complete(free), data[rows])
    return filled
