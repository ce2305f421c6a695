"""Rows under a general machine, whose hidden units are summed or averaged like any other gaps.

Given whole rows, they are a small machine of their own, which can often be enumerated.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation import likelihood
from boltzkit.inference import conditional, partition
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import Streams
from boltzkit.inference.keys import derive, streams_for
from boltzkit.inference.partition import Effort
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.kernels.tensors import dot, wide
from boltzkit.machine import VISIBLE, Machine
from boltzkit.models.general import General


def _kinds_of_row(model: General, data: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that leave a hidden machine, and the others."""
    is_whole = ~data.sum(1).isnan() & (model.n_hidden > 0)
    return is_whole.nonzero()[:, 0], (~is_whole).nonzero()[:, 0]


def _log_weights(machine: Machine, states: Tensor) -> Tensor:
    return dot(states, machine.couplings[0].up(states, machine.layers[VISIBLE].bias))


def log_marginals(
    model: General, machine: Machine, data: Tensor, key: int, effort: Effort
) -> tuple[Doubles, Doubles]:
    if not (model.n_hidden or has_gaps(data)):
        return _log_weights(machine, data).cpu().numpy(), np.zeros(len(data))
    (whole, others), found = _kinds_of_row(model, data), wide(data.new_empty(2, len(data)))
    if len(others):
        both = likelihood.log_marginals(machine, model.padded(data[others]), key, effort)
        found[:, others] = torch.stack([*map(torch.from_numpy, both)]).to(found)
    if len(whole):
        hidden, streams = model.hidden_machine(machine, data[whole]), _streams(data[whole])
        both = partition.of_each_row(hidden, derive(key, "hidden"), streams, effort)
        found[:, whole] = torch.stack([*map(torch.from_numpy, both)]).to(found)
        found[0, whole] += _log_weights(machine, model.padded(data[whole], 0))
    values, errors = found.cpu().numpy()
    return values, errors


def _streams(rows: Tensor) -> Streams:
    return streams_for(rows.cpu().numpy())


def hidden_means(
    model: General, machine: Machine, data: Tensor, key: int, how: conditional.Filling
) -> Tensor:
    (whole, others), means = _kinds_of_row(model, data), data.new_empty(len(data), model.n_hidden)
    if len(others):
        filled = conditional.fill(machine, model.padded(data[others]), key, how=how)
        means[others] = filled[:, model.n_visible :]
    if len(whole):
        hidden = model.hidden_machine(machine, data[whole])
        flat = replace(how, base=[torch.zeros_like(means[:1])])
        means[whole] = conditional.means(hidden, VISIBLE, key, _streams(data[whole]), flat)
    return means
