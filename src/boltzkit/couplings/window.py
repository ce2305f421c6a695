"""Weights that are shared along time: each upper frame sees a window of lower frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings.base import Coupling
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.sequences import windows
from boltzkit.kernels.tensors import array_product, is_compiled, product


def _plus(field: NDArray[np.float32], bias: Tensor | None) -> Tensor:
    if bias is not None:
        field = np.add(
            field, bias.numpy(force=True), field if bias.shape[0] <= len(field) else None
        )
    return torch.from_numpy(field)


@final
@dataclass(frozen=True)
class Window(Coupling):
    """`weights[k]` joins upper frame `t` to lower frame `sources[t, k]`.

    A source of `n_lower_frames` stands for a frame outside the sequence. Lateral links are a
    window from a layer onto its own earlier frames.
    """

    sources: Tensor
    n_lower_frames: int

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The weights as one matrix, a view unless a user has rearranged them, and the sources."""
        weights = self.weights.numpy(force=True)
        return weights.reshape(-1, weights.shape[2]), self.sources.numpy().ravel()

    def _takes_arrays(self, *given: Tensor | None) -> bool:
        return is_compiled(self.weights) and not (
            torch.is_grad_enabled()
            and any(part is not None and part.requires_grad for part in (self.weights, *given))
        )

    def _move(self, frames: NDArray[np.float32], slots: NDArray[np.float32], adds: bool) -> None:
        shape = len(frames), -1, self.weights.shape[1]
        arguments = frames.reshape(shape), self._arrays[1], slots.reshape(shape), adds
        windows.move(*crew(16 * slots.size), *arguments)

    def _gathered(self, lower: Tensor) -> NDArray[np.float32]:
        frames = np.ascontiguousarray(lower.numpy(force=True))
        slots = np.empty((len(frames) * self.sources.shape[0], len(self._arrays[0])), np.float32)
        self._move(frames, slots, adds=False)
        return slots

    def _windows(self, lower: Tensor) -> Tensor:
        """A row for each upper frame of each row, which holds its sources side by side."""
        if is_compiled(lower) and not lower.requires_grad:
            return torch.from_numpy(self._gathered(lower))
        frames = lower.unflatten(1, (self.n_lower_frames, -1))
        frames = torch.nn.functional.pad(frames, (0, 0, 0, 1))
        return frames.index_select(1, self.sources.flatten()).view(
            len(lower) * len(self.sources), -1
        )

    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._takes_arrays(lower, bias):
            own = array_product(self._gathered(lower), self._arrays[0])
            return _plus(own.reshape(lower.shape[0], -1), bias)
        field = product(self._windows(lower), self.weights.flatten(0, 1)).view(len(lower), -1)
        return field if bias is None else field + bias

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        n_rows, (_, n_lower, n_upper) = upper.shape[0], self.weights.shape
        if self._takes_arrays(upper, bias):
            own = np.zeros((n_rows, self.n_lower_frames * n_lower), np.float32)
            slots = array_product(upper.numpy(force=True).reshape(-1, n_upper), self._arrays[0].T)
            self._move(own, slots, adds=True)
            return _plus(own, bias)
        parts = product(upper.reshape(-1, n_upper), self.weights.flatten(0, 1).T)
        frames = parts.new_zeros(n_rows, self.n_lower_frames + 1, n_lower)
        frames.index_add_(1, self.sources.flatten(), parts.view(n_rows, -1, n_lower))
        field = frames[:, :-1].flatten(1)
        return field if bias is None else field + bias

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        sums = product(self._windows(lower).T, upper.reshape(-1, self.weights.shape[2]), rough=True)
        return sums.view(self.weights.shape)

    def links(self) -> NDArray[np.int64]:
        sources = self.sources.cpu().numpy()
        upper, matrix = np.nonzero(sources < self.n_lower_frames)
        return np.column_stack([matrix, sources[upper, matrix], upper])
