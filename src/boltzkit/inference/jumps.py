"""Jumps between the clusters of the data, which Gibbs sweeps do not cross.

Chains that cannot change cluster keep their shares whatever the model does. Samples then come in
the wrong shares, and in training the gradient on the clusters' weights never ends. So each chain is
offered a hidden state that goes with some other row, and takes it by the Metropolis-Hastings rule.

Annealing misses such clusters too. A fitted model keeps the hidden states of some training rows as
`anchors`, around which its samples and its log Z can look for them. A graph has no hidden
layer, so there all its units jump.
"""

import math

import torch
from torch import Tensor

from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import derive, generator_on
from boltzkit.kernels.tensors import dot
from boltzkit.machine import VISIBLE, Machine
from boltzkit.units import Bernoulli, Spin

N_ANCHORS = 200
_SHORTEST_PERIOD, _UNITS_PER_UPDATE, _SHARING_JUMPS = 4, 8, 30
_OFFERS_AT_ONCE, _HOPELESS = 256, 1e-3
# Sweeps of bits are so cheap that a jump costs as much as a thousand of them on a small machine.
_BIT_PERIODS, _BIT_SWEEPS = (16, 1000), 16_000


def applies(machine: Machine) -> bool:
    visible = machine.layers[VISIBLE]
    return machine.n_rows == visible.n_frames == 1 and visible.totals is None


def period(machine: Machine, n_sweeps: int) -> int:
    """The updates from one jump to the next, where all chains together make `n_sweeps` in each."""
    visible, least = machine.layers[VISIBLE], _SHORTEST_PERIOD
    if isinstance(visible.units, Bernoulli | Spin) and machine.graph is None:
        least = min(max(_BIT_SWEEPS // n_sweeps, _BIT_PERIODS[0]), _BIT_PERIODS[1])
    # Wide rows cost more, and gain less.
    return max(least, visible.n_units // _UNITS_PER_UPDATE)


def _generator(like: Tensor, key: int) -> torch.Generator:
    return generator_on(like.device, derive(key, "jump"))


def is_taken(log_ratios: Tensor, generator: torch.Generator) -> Tensor:
    """The Metropolis test."""
    return log_ratios + torch.empty_like(log_ratios).exponential_(generator=generator) > 0


def _jumping(states: list[Tensor]) -> list[Tensor]:
    return states[1::2] or states


def _drives(machine: Machine, rows: Tensor) -> Tensor:
    """The fields of the units that jump."""
    return machine.field(len(machine.layers) - 1, [rows, None])


def _rows_for(machine: Machine, states: Tensor, generator: torch.Generator) -> Tensor:
    if machine.graph is not None:
        return states
    return machine.layers[VISIBLE].units.sample(machine.field(VISIBLE, [None, states]), generator)


def _offers(machine: Machine, drives: Tensor, n_offers: int, generator: torch.Generator) -> Tensor:
    chosen = torch.randint(len(drives), (n_offers,), generator=generator, device=drives.device)
    return machine.layers[-1].units.sample(drives[chosen], generator)


def _log_ratios(machine: Machine, drives: Tensor, states: Tensor) -> Tensor:
    """The weight of each hidden state over its chance of being offered. Its own measure cancels."""
    visible, hidden = machine.layers[VISIBLE], machine.layers[-1]
    if machine.graph is None:
        wanted = visible.units.log_normalizer(machine.field(VISIBLE, [None, states]))
    else:
        wanted = dot(machine.graph.up(states), states)
    offered = states @ (drives - hidden.bias).T - hidden.units.log_normalizer(drives).to(states)
    return wanted - offered.logsumexp(1) + math.log(len(drives))


def jump(machine: Machine, states: Tensor, rows: Tensor, key: int, n_tries: int = 1) -> None:
    """Move hidden `states` in place. The visible `rows` must not come from the same chains."""
    drives, generator = _drives(machine, rows), _generator(rows, key)
    old, n_chains = _log_ratios(machine, drives, states), len(states)
    places = torch.arange(n_chains, device=states.device)
    while n_tries:
        # Offers do not depend on the states, so a few chains can take several at once.
        n_now = min(n_tries, -(-_OFFERS_AT_ONCE // n_chains))
        offers, n_tries = _offers(machine, drives, n_now * n_chains, generator), n_tries - n_now
        news, chosen = _log_ratios(machine, drives, offers).view(n_now, -1), places
        # In a large model, hardly any offer has a chance.
        if n_tries and (news - old).clamp(max=0).exp().mean() * n_tries < _HOPELESS:
            n_tries = 0
        for number, new in enumerate(news, 1):
            taken = is_taken(new - old, generator)
            old, chosen = new.where(taken, old), (places + number * n_chains).where(taken, chosen)
        states.copy_(torch.cat([states, offers])[chosen])


def _spread(folded: Tensor, layers: list[Tensor]) -> None:
    for state, part in zip(layers, folded.split([s.shape[1] for s in layers], 1), strict=True):
        state.copy_(part)


def place(anchors: Tensor, states: list[Tensor]) -> None:
    """Put each chain at its anchor."""
    _spread(anchors, _jumping(states))


def jump_layers(machine: Machine, states: list[Tensor], data: list[Tensor], key: int) -> None:
    """`jump` at any depth, for the odd layers together."""
    odd = torch.cat(_jumping(states), 1)
    jump(machine.folded(), odd, torch.cat(data[::2], 1), key)
    place(odd, states)


def anchors_of(machine: Machine, data: list[Tensor]) -> Tensor:
    rows = torch.cat(data[::2], 1)
    chosen = rows[torch.arange(N_ANCHORS) * len(rows) // N_ANCHORS]
    machine = machine.folded()
    return machine.layers[-1].units.sample(_drives(machine, chosen), _generator(rows, 0))


def share_out(machine: Machine, states: list[Tensor], anchors: Tensor, key: int) -> None:
    """Bring annealed chains to their clusters in the right shares."""
    machine, generator = machine.folded(), _generator(anchors, key)
    odd, rows = torch.cat(_jumping(states), 1), _rows_for(machine, anchors, generator)
    jump(machine, odd, rows, derive(key, "share"), _SHARING_JUMPS)
    _spread(_rows_for(machine, odd, generator), states[::2])


def log_weights(machine: Machine, anchors: Tensor, n_draws: int, key: int) -> Tensor:
    """Importance weights, whose mean is an unbiased estimate of Z."""
    machine, generator, parts = machine.folded(), _generator(anchors, key), []
    drives = _drives(machine, _rows_for(machine, anchors, generator))
    for rows in row_blocks(n_draws, machine.n_units + len(anchors)):
        offers = _offers(machine, drives, rows.stop - rows.start, generator)
        parts.append(_log_ratios(machine, drives, offers))
    return torch.cat(parts)
