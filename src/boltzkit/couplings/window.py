"""Weights that are shared along time: each upper frame sees a window of lower frames."""

from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings.base import Coupling
from boltzkit.kernels.tensors import product


@final
@dataclass(frozen=True)
class Window(Coupling):
    """`weights[k]` joins upper frame `t` to lower frame `sources[t, k]`.

    A source of `n_lower_frames` stands for a frame outside the sequence. Lateral links are a
    window from a layer onto its own earlier frames.
    """

    sources: Tensor
    n_lower_frames: int

    def _windows(self, lower: Tensor) -> Tensor:
        """A row for each upper frame of each row, which holds its sources side by side."""
        frames = torch.nn.functional.pad(
            lower.unflatten(1, (self.n_lower_frames, -1)), (0, 0, 0, 1)
        )
        return frames.index_select(1, self.sources.flatten()).view(
            len(lower) * len(self.sources), -1
        )

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        field = product(self._windows(lower), self.weights.flatten(0, 1)).view(len(lower), -1)
        return field if bias is None else field + bias

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        _, n_lower, n_upper = self.weights.shape
        parts = product(upper.reshape(-1, n_upper), self.weights.flatten(0, 1).T)
        frames = parts.new_zeros(len(upper), self.n_lower_frames + 1, n_lower)
        frames.index_add_(1, self.sources.flatten(), parts.view(len(upper), -1, n_lower))
        field = frames[:, :-1].flatten(1)
        return field if bias is None else field + bias

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        sums = product(self._windows(lower).T, upper.reshape(-1, self.weights.shape[2]))
        return sums.view(self.weights.shape)

    def links(self) -> NDArray[np.int64]:
        sources = self.sources.cpu().numpy()
        upper, matrix = np.nonzero(sources < self.n_lower_frames)
        return np.column_stack([matrix, sources[upper, matrix], upper])
