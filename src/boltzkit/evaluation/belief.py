"""Rows under a belief net: their gaps filled, and bounds on their likelihood.

A net of bits on the CPU runs in a kernel. Any other takes the paths that all stacks have.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.evaluation.bounds import path_weights
from boltzkit.inference.annealing import Doubles, Weights
from boltzkit.inference.conditional import clamping_cost
from boltzkit.inference.gibbs import Streams, row_blocks
from boltzkit.inference.keys import derive, streams_for
from boltzkit.kernels import belief
from boltzkit.kernels.belief import DOWN, FIRST_WEIGHT, SIZE, START, TILE, UP
from boltzkit.kernels.compiler import aligned_zeros, padded
from boltzkit.kernels.draws import NEVER
from boltzkit.kernels.gpu.replay import has_gaps
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.tensors import is_compiled, row_major
from boltzkit.models import completion
from boltzkit.models.levels import RECOGNITION, frame_of
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS
from boltzkit.models.stack import Stack
from boltzkit.units import Bernoulli

Floats = NDArray[np.float32]
_GUESSING_ROUNDS = 20


def _tables(stack: Stack) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The layers, the weights and the empty net, as the kernel takes them."""
    levels = [level.parameters for level in stack.levels]
    sizes = [*(len(own[WEIGHTS]) for own in levels), stack.n_hidden, 0]
    layers, widths = np.zeros((len(sizes), 3), np.int64), [padded(n, TILE) for n in sizes]
    belows, n_weights = [0, *widths], 0
    layers[:, SIZE], layers[1:, START] = sizes, np.cumsum(widths[:-1])
    for k in range(len(levels)):
        layers[k, FIRST_WEIGHT] = n_weights
        n_weights += sizes[k] * (belows[k] + widths[k + 1])
    weights, empty = aligned_zeros((n_weights,), np.float32), np.zeros((3, sum(widths)), np.float32)
    empty[[DOWN, UP]] = NEVER
    for k, own in enumerate(levels):
        width = belows[k] + widths[k + 1]
        rows = weights[layers[k, FIRST_WEIGHT] :][: sizes[k] * width].reshape(-1, width)
        upward = own.get(RECOGNITION, own[WEIGHTS])
        rows[:, belows[k] :][:, : sizes[k + 1]] = upward.numpy(force=True)
        if k:
            rows[:, : sizes[k - 1]] = levels[k - 1][WEIGHTS].numpy(force=True).T
        for side, layer, name in ((DOWN, k, VISIBLE_BIAS), (UP, k + 1, HIDDEN_BIAS)):
            empty[side, layers[layer, START] :][: sizes[layer]] = own[name].numpy(force=True)[0]
    return layers, weights, empty


@dataclass(frozen=True)
class Belief:
    """It copies the stack's weights when it first needs them, and so serves while they stay."""

    stack: Stack

    @cached_property
    def _tables(self) -> tuple[NDArray[np.int64], Floats, Floats]:
        return _tables(self.stack)

    def _has_kernel(self, data: Tensor) -> bool:
        visible = frame_of(self.stack.levels[0].model).visible
        return is_compiled(data) and isinstance(visible, Bernoulli)

    def _walk(
        self, data: Tensor, key: int, streams: Streams, n_rounds: int, as_mean: bool, n_paths: int
    ) -> tuple[Floats, Doubles]:
        layers, weights, empty = self._tables
        whole, log_weights = np.empty(data.shape, np.float32), np.empty((len(data), n_paths))
        n_threads, loop = crew(len(data) * (n_paths + n_rounds) * len(weights))
        belief.walk(
            n_threads, loop, key, streams, layers, weights, empty, row_major(data).numpy(),
            n_rounds, as_mean, whole, log_weights,
            aligned_zeros((n_threads, belief.N_ROWS, empty.shape[1]), np.float32),
        )  # fmt: skip
        return whole, log_weights

    def complete(self, data: Tensor, key: int, n_rounds: int, as_mean: bool = True) -> Tensor:
        """As `completion.complete`."""
        if not (self._has_kernel(data) and has_gaps(data)):
            return completion.complete(self.stack, data, key, n_rounds, as_mean)
        streams = np.arange(len(data))
        return torch.from_numpy(self._walk(data, key, streams, n_rounds, as_mean, 0)[0])

    def _log_weights(self, data: Tensor, key: int, n_paths: int) -> Doubles:
        """Any guess at the gaps makes a valid proposal, and a good one a tight bound."""
        if self._has_kernel(data):
            streams = streams_for(data.numpy())
            return self._walk(data, key, streams, _GUESSING_ROUNDS, True, n_paths)[1]
        stack, parts = self.stack, []
        first = stack.levels[0].machine(data)
        n_cells = first.n_units + stack.top.machine(data).n_units + clamping_cost(first, data)
        for rows in row_blocks(len(data), n_paths * n_cells):
            whole = self.complete(data[rows], derive(key, "gaps"), _GUESSING_ROUNDS)[:, None]
            parts.append(path_weights(stack, data[rows, None], whole, key, n_paths)[:, :, 0])
        return np.concatenate(parts)

    def log_bounds(
        self, data: Tensor, key: int, n_paths: int, is_tight: bool = False
    ) -> tuple[Doubles, Doubles]:
        """A bound on log p(row) + log Z, and its standard error.

        It is the mean of the log weights (Salakhutdinov and Murray 2008) or, if it `is_tight`, the
        log of their mean, which rises to the likelihood as the paths grow in number.
        """
        weights = Weights(self._log_weights(data, key, n_paths))
        if is_tight:
            return weights.log_mean, weights.stderr
        return weights.log.mean(1), weights.log.std(1, ddof=1) / np.sqrt(n_paths)
