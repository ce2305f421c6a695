"""Exact answers, by listing the states of one side of a machine and summing out the other."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from boltzkit.machine import Machine, States

# Costs count the fields that enumeration computes; a core gets through about 1e9 a second.
CHEAP_FOR_A_ROW = 2**18
CHEAP = 2**25
MODERATE = 2**30
LIMIT = 2**37
_BLOCK = 2**17


def _count(machine: Machine, layers: list[int]) -> float:
    return math.prod(machine.layers[k].units.count_states(machine.layers[k].size) for k in layers)


def listed_layers(machine: Machine) -> list[int]:
    """The side with fewer states. Layers with lateral links cannot be summed out."""
    even, odd = (list(range(first, len(machine.layers), 2)) for first in (0, 1))
    lateral = machine.graph is not None or any(machine.reach(k) for k in even)
    return even if lateral or _count(machine, even) <= _count(machine, odd) else odd


def cost(machine: Machine) -> float:
    """The cost of enumerating one of the machine's rows."""
    return _count(machine, listed_layers(machine)) * machine.n_units


def states_numbered(machine: Machine, numbers: Tensor) -> States:
    states: list[Tensor | None] = [None] * len(machine.layers)
    for k in listed_layers(machine):
        layer = machine.layers[k]
        count = int(layer.units.count_states(layer.size))
        states[k] = layer.units.states(numbers % count, layer.size).to(layer.bias.dtype)
        numbers = numbers // count
    return states


def log_weights(machine: Machine) -> Iterator[Tensor]:
    """The log weight of every listed state, in blocks of the shape (n_rows, n_states)."""
    n_states, n_rows = int(_count(machine, listed_layers(machine))), machine.n_rows
    size = max(1, min(n_states, 8 * _BLOCK // (machine.n_units * n_rows)))
    device = machine.layers[0].bias.device
    firsts = states_numbered(machine, torch.zeros(1, dtype=torch.int64, device=device))
    for start in range(0, n_states, size):
        numbers = torch.arange(start, min(start + size, n_states))
        states = states_numbered(machine, numbers.repeat(n_rows).to(device))
        repeated, is_twin = machine.repeat(len(numbers)), torch.tensor(False)
        for layer, state, first in zip(repeated.layers, states, firsts, strict=True):
            if layer.absent is not None and state is not None:
                # Of the states that differ only in absent units, one counts.
                is_twin = is_twin | (layer.absent & (state != first)).any(1)
                state.masked_fill_(layer.absent, 0)
        yield repeated.log_weight(states).masked_fill(is_twin, -math.inf).view(n_rows, -1)


def log_partition(machine: Machine) -> Tensor:
    """The exact log Z of each of the machine's rows."""
    if cost(machine) > LIMIT:
        if not any(layer.units.count_states(layer.n_units) < math.inf for layer in machine.layers):
            raise ValueError(
                "An exact log Z lists every state of one layer, but neither layer's can be "
                "listed: they are real numbers or counts, or far too many. Use method='ais'."
            )
        size = sum(machine.layers[k].size for k in listed_layers(machine))
        most = int(math.log2(LIMIT / machine.n_units))
        raise ValueError(
            f"An exact log Z lists every state of the smaller layer, and this one has {size} "
            f"units. The limit for a model of this size is {most}. Use method='ais'."
        )
    return torch.stack([block.logsumexp(1) for block in log_weights(machine)]).logsumexp(0)
