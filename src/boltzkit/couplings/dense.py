"""Every unit of one layer joined to every unit of another."""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from boltzkit.couplings.base import Coupling
from boltzkit.kernels.tensors import product


@final
@dataclass(frozen=True)
class Dense(Coupling):
    def up(self, lower: Tensor, bias: Tensor | None = None) -> Tensor:
        return product(lower, self.weights, bias)

    def down(self, upper: Tensor, bias: Tensor | None = None) -> Tensor:
        return product(upper, self.weights.T, bias)

    def statistics(self, lower: Tensor, upper: Tensor) -> Tensor:
        return product(lower.T, upper, rough=True)

    def among(self, units: Tensor) -> Tensor:
        """Within a layer: the symmetric couplings among each row of `units`."""
        block = self.weights[units[:, :, None], units[:, None]]
        return block + block.mT

    def links(self) -> NDArray[np.int64]:
        return np.zeros((1, 3), np.int64)
