"""Lower bounds on the likelihood under a stack, by importance weights of recognition's paths."""

import numpy as np
import torch
from torch import Tensor

from boltzkit.inference.annealing import Doubles, Weights
from boltzkit.inference.conditional import clamping_cost
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.keys import derive, streams_for
from boltzkit.machine import Machine
from boltzkit.models.completion import complete
from boltzkit.models.stack import Stack


def _path_weights(stack: Stack, data: Tensor, key: int, n_paths: int) -> Doubles:
    """A whole row's noise follows its values, so its result does not depend on the other rows."""
    generators = [np.random.default_rng([key, n]) for n in streams_for(data.cpu().numpy()).tolist()]

    def draw(law: Machine) -> Tensor:
        chances = law.mean(0, [None])
        noise = [g.random((n_paths, chances.shape[1]), np.float32) for g in generators]
        return torch.from_numpy(np.concatenate(noise)).to(chances).lt_(chances)

    # Any guess at the gaps makes a valid proposal, and a good one a tight bound.
    whole = complete(stack, data, derive(key, "gaps"), n_rounds=20)
    first = stack.recogniser(1, whole).map_parameters(lambda p: p.repeat_interleave(n_paths, 0))
    path = [data.repeat_interleave(n_paths, 0), draw(first)]
    log_guess = first.log_weight(path[1:]) - first.log_weight([None])
    for k in range(2, stack.model.depth):
        law = stack.recogniser(k, path[-1])
        path.append(draw(law))
        log_guess += law.log_weight(path[-1:]) - law.log_weight([None])
    return (stack.log_weight(path) - log_guess).view(len(data), n_paths).cpu().numpy()


def log_bounds(
    stack: Stack, data: Tensor, key: int, n_paths: int, is_tight: bool = False
) -> tuple[Doubles, Doubles]:
    """A bound on log p(row) + log Z, and its standard error.

    It is the mean of the log weights (Salakhutdinov and Murray 2008) or, if it `is_tight`, the log
    of their mean, which rises to the likelihood as the paths grow in number.
    """
    n_cells = sum(stack.model.widths) + clamping_cost(stack.model.level(stack.parameters, 1), data)
    blocks = row_blocks(len(data), n_paths * n_cells)
    weights = Weights(np.concatenate([_path_weights(stack, data[b], key, n_paths) for b in blocks]))
    if is_tight:
        return weights.log_mean, weights.stderr
    return weights.log.mean(1), weights.log.std(1, ddof=1) / np.sqrt(n_paths)
