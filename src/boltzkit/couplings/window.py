"""Weights that are shared along time: each upper frame sees a window of lower frames."""

from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings.base import Coupling
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.sequences import windows
from boltzkit.kernels.tensors import is_compiled, product


def _plus(field: Tensor, bias: Tensor | None) -> Tensor:
    """In place where it can be."""
    if bias is None:
        return field
    return field + bias if torch.is_grad_enabled() or len(bias) > len(field) else field.add_(bias)


@final
@dataclass(frozen=True)
class Window(Coupling):
    """`weights[k]` joins upper frame `t` to lower frame `sources[t, k]`.

    A source of `n_lower_frames` stands for a frame outside the sequence. Lateral links are a
    window from a layer onto its own earlier frames.
    """

    sources: Tensor
    n_lower_frames: int

    def _move(self, frames: Tensor, slots: Tensor, adds: bool) -> None:
        n_rows, width = len(frames), self.weights.shape[1]
        own, others = (part.numpy().reshape(n_rows, -1, width) for part in (frames, slots))
        windows.move(*crew(16 * others.size), own, self.sources.numpy().ravel(), others, adds)

    def _windows(self, lower: Tensor) -> Tensor:
        """A row for each upper frame of each row, which holds its sources side by side."""
        shape = len(lower) * len(self.sources), len(self.weights) * self.weights.shape[1]
        if is_compiled(lower) and not lower.requires_grad:
            self._move(lower.contiguous(), slots := lower.new_empty(shape), adds=False)
            return slots
        frames = lower.unflatten(1, (self.n_lower_frames, -1))
        frames = torch.nn.functional.pad(frames, (0, 0, 0, 1))
        return frames.index_select(1, self.sources.flatten()).view(shape)

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        field = product(self._windows(lower), self.weights.flatten(0, 1)).view(len(lower), -1)
        return _plus(field, bias)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        _, n_lower, n_upper = self.weights.shape
        parts = product(upper.reshape(-1, n_upper), self.weights.flatten(0, 1).T)
        if is_compiled(parts) and not parts.requires_grad:
            field = parts.new_zeros(len(upper), self.n_lower_frames * n_lower)
            self._move(field, parts, adds=True)
        else:
            frames = parts.new_zeros(len(upper), self.n_lower_frames + 1, n_lower)
            frames.index_add_(1, self.sources.flatten(), parts.view(len(upper), -1, n_lower))
            field = frames[:, :-1].flatten(1)
        return _plus(field, bias)

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        sums = product(self._windows(lower).T, upper.reshape(-1, self.weights.shape[2]), rough=True)
        return sums.view(self.weights.shape)

    def links(self) -> NDArray[np.int64]:
        sources = self.sources.cpu().numpy()
        upper, matrix = np.nonzero(sources < self.n_lower_frames)
        return np.column_stack([matrix, sources[upper, matrix], upper])
