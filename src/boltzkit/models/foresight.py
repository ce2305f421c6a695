"""What a causal stack expects of each frame, given only the frames before it."""

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import derive
from boltzkit.machine import HIDDEN, VISIBLE, Machine
from boltzkit.models import prediction
from boltzkit.models.stack import Stack

_DRAWS = 16


def foresee(
    stack: Stack, data: Tensor, key: int, is_sized: bool = False
) -> tuple[Machine, Tensor, Tensor]:
    """The first level's machines, and the mean and the variance of their means over hidden draws.

    All have a row for each frame, and every row meets the same noise. If it `is_sized`, bags of
    counts are as large as in `data`.
    """
    *lower, top = zip(stack.levels, stack.ascend(data), strict=True)
    machines = [level.machine(below, VISIBLE) for level, below in lower]
    machines.append(top[0].machine(top[1]))
    if is_sized:
        machines[0] = machines[0].sized_like(data.flatten(0, 1))
    generator = np.random.default_rng(derive(key, "foresight"))
    noises = [
        data.new_tensor(generator.random((_DRAWS, machine.layers[VISIBLE].size)))
        for machine in machines[1:]
    ]
    parts = []
    for rows in row_blocks(data.shape[0] * data.shape[1], _DRAWS * 4 * machines[0].n_units):
        hidden = prediction.settled_chains(machines[-1].take(rows), _DRAWS, key).states[HIDDEN]
        for k in reversed(range(len(machines))):
            machine = machines[k].take(rows).repeat(_DRAWS)
            means = machine.decode(machine.mean(VISIBLE, [None, hidden])).unflatten(0, (-1, _DRAWS))
            if k:
                hidden = (noises[k - 1] < means).flatten(0, 1).to(means)
        parts.append(torch.var_mean(means, 1))
    variances, means = (torch.cat(part) for part in zip(*parts, strict=True))
    return machines[0], means, variances
