"""Taking a stack through whole sequences, a block of them at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boltzkit.evaluation.bounds import PATH_EFFORT, path_weights
from boltzkit.evaluation.lengths import PartitionByLength
from boltzkit.inference.annealing import Doubles
from boltzkit.inference.gibbs import row_blocks
from boltzkit.inference.partition import Effort
from boltzkit.models import reconstruction
from boltzkit.models.rbm import WEIGHTS, Named
from boltzkit.models.stack import Stack, Stacked
from boltzkit.models.windowed import Windowed
from boltzkit.storage.order import Indices
from boltzkit.storage.sequences import Sequences

_SIDE_BY_SIDE = 2**13
# A frame's lags or windows take several times its own room.
_CROWDING = 8


class StackWalk:
    """A stack with its parameters. `layer` cuts it off at a hidden layer, counted from 1."""

    def __init__(self, model: Stacked, parameters: Named, key: int, layer: int | None = None):
        self.model, self._parameters, self._key, self._layer = model, parameters, key, layer
        self._bound = model.binder(parameters)

    def stack(self, n_frames: int) -> Stack:
        stack = self._bound(n_frames)
        return stack if self._layer is None else stack.up_to(self._layer)

    def blocks(
        self, data: Sequences, n_copies: int = 1, may_pad: bool = True
    ) -> Iterator[tuple[Indices, Stack, Tensor]]:
        """Sequences' numbers, their stack and their frames. Only a causal stack takes padding."""
        groups = data.groups(_SIDE_BY_SIDE) if may_pad and self.stack(1).is_causal else data.alike()
        for group in groups:
            length = int(data.lengths[group].max())
            stack = self.stack(length)
            for rows in row_blocks(
                len(group), _CROWDING * n_copies * length * max(self.model.widths)
            ):
                arrays = data.side_by_side(group[rows], 0, length)[2:]
                frames, inputs = (torch.from_numpy(a).to(self._parameters[WEIGHTS]) for a in arrays)
                yield group[rows], stack.given(inputs), frames

    def lengths_above(self, lengths: Indices) -> Indices:
        """Of the top's hidden layer."""
        above = {n: self.stack(n).lengths(n)[-1] for n in set(lengths.tolist())}
        return np.array([above[n] for n in lengths.tolist()], np.int64)

    def gather(
        self, data: Sequences, out: Any, lengths: Indices,
        function: Callable[[Stack, Tensor], Tensor], may_pad: bool = True,
    ) -> Any:  # fmt: skip
        """Fill `out` with `lengths` rows of results for each sequence."""
        starts = np.cumsum(lengths) - lengths
        for which, stack, frames in self.blocks(data, may_pad=may_pad):
            values = function(stack, frames).cpu().numpy()
            times = np.arange(values.shape[1])
            exists = times < lengths[which, None]
            rows = ... if exists.all() else exists
            out[(starts[which, None] + times)[rows]] = values[rows]
        return out

    def fill(self, stack: Stack, frames: Tensor) -> Tensor:
        return reconstruction.fill(stack, frames, self._key)

    def features(self, stack: Stack, frames: Tensor) -> Tensor:
        return stack.features(self.fill(stack, frames))

    def log_weights(
        self, data: Sequences, n_paths: int, effort: Effort = PATH_EFFORT
    ) -> Iterator[tuple[Indices, Doubles]]:
        """Sequences' numbers and their `Paths.log_weights`, which are zero past their ends."""
        for which, stack, frames in self.blocks(data, n_paths):
            found = path_weights(
                stack, frames, self.fill(stack, frames), self._key, n_paths, effort
            )
            yield which, found * (np.arange(found.shape[2]) < data.lengths[which, None, None])

    def bounds(
        self, data: Sequences, n_paths: int, effort: Effort = PATH_EFFORT,
        n_steps: int | None = None,
    ) -> tuple[Doubles, float]:  # fmt: skip
        """Each sequence's bound, and the error of their sum. `n_steps` is for a windowed top."""
        totals = np.zeros((len(data.lengths), n_paths))
        for which, weights in self.log_weights(data, n_paths, effort):
            totals[which] = weights.sum(2)
        values, error = totals.mean(1), float(np.sqrt(totals.var(1, ddof=1).sum() / n_paths))
        top = self.stack(1).top
        if isinstance(top.model, Windowed):
            lengths = np.array([self.stack(n).lengths(n)[-2] for n in data.lengths.tolist()])
            by_length = PartitionByLength(top.model, top.parameters, self._key, n_steps)
            log_z, z_error, _ = by_length(lengths)
            values, error = values - log_z, float(np.hypot(error, z_error))
        return values, error
