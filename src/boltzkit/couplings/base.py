"""The contract that every coupling meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Coupling(ABC):
    """The term `sum(up(x_lower) * x_upper)` of a machine's log weight.

    `weights` is one matrix of shape (lower units, upper units), or a stack of them. States have
    the shape (n_rows, n_frames * n_units).
    """

    weights: Tensor
    lower: int
    upper: int

    @abstractmethod
    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        """The input to the upper layer, plus `bias`."""

    @abstractmethod
    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        """The input to the lower layer, plus `bias`."""

    @abstractmethod
    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        """The gradient of the term with respect to `weights`, summed over the rows."""

    @abstractmethod
    def links(self) -> NDArray[np.int64]:
        """A row (matrix, lower frame, upper frame) for each pair of frames that is joined."""

    @property
    def matrices(self) -> list[Tensor]:
        return [self.weights] if self.weights.ndim == 2 else list(self.weights)
