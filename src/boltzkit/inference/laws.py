"""Laws: machines of one layer, such as a stack's layer given the one above."""

from collections.abc import Callable

import torch
from torch import Tensor

from boltzkit.inference.chains import steady
from boltzkit.inference.gibbs import open_chains
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.machine import VISIBLE, Machine

_ROUNDS = 10


def log_probability(law: Machine, data: Tensor) -> Tensor:
    """Under a law without lateral links. Gaps are summed out."""
    law = law.sized_like(data)
    if has_gaps(data):
        clamped = law.clamp(data, ~data.isnan())
        log_weight = clamped.log_weight + clamped.machine.log_weight([None])
    else:
        log_weight = law.log_weight([law.encode(data)]) + law.log_jacobian()
    return log_weight - law.log_weight([None])


def settled_field(law: Machine, respond: Callable[[Tensor], Tensor]) -> Tensor:
    """The field once it agrees with the states that `respond` makes of it, by mean field."""
    field = law.field(VISIBLE, [None])
    if law.couplings:
        state = respond(field)
        for _ in range(_ROUNDS):
            field = law.field(VISIBLE, [state])
            # Linked units that all move at once can swing back and forth.
            state = torch.lerp(state, respond(field), 0.5)
    return field


def mean(law: Machine) -> Tensor:
    """Of the states. With lateral links it is approximate."""
    units = law.layers[VISIBLE].units
    return units.mean(settled_field(law, units.mean))


def draw(law: Machine, generator: torch.Generator, n_sweeps: int, as_mean: bool = False) -> Tensor:
    """States or, `as_mean`, their means given the neighbours' draws."""
    units, field = law.layers[VISIBLE].units, law.field(VISIBLE, [None])
    if not law.couplings:
        return units.mean(field) if as_mean else units.sample(field, generator)
    chains = open_chains(law, len(field))
    chains.states[VISIBLE].copy_(units.sample(field, generator))
    key = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    chains.run(key, steady(n_sweeps), VISIBLE if as_mean else None)
    return (chains.means if as_mean else chains.states)[VISIBLE]
