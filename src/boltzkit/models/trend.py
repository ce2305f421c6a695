"""A fixed linear prediction of a causal model's real-valued columns. The RBM models what is left.

Smooth series can be predicted to a hundredth of their spread, which least squares finds at once
and gradient steps hardly ever.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from boltzkit.kernels.tensors import array_product
from boltzkit.models.arrays import Array, join, slide, zeros
from boltzkit.models.histories import Arrays
from boltzkit.models.parameters import Spec
from boltzkit.units.whitening import Whitening, staged_product

TREND = "trend"


@dataclass(frozen=True)
class Trend:
    """Frame `t` is in stage `min(t, order)`, whose weights read the lags, the inputs and a 1.

    A state holds the last `order` frames, oldest first, and then the stage.
    """

    order: int
    n_reals: int

    def specs(self, n_inputs: int) -> dict[str, Spec]:
        shape = self.order + 1, self.order * self.n_reals + n_inputs + 1, self.n_reals
        return {TREND: Spec(shape, is_fixed=True)}

    def start(self, parameters: Arrays, n_sequences: int) -> Array:
        return zeros(parameters[TREND], n_sequences, self.order * self.n_reals + 1)

    def shift(
        self, parameters: Arrays, whitening: Whitening, states: Array, inputs: Array,
        as_tensor: Callable[[Array], Tensor],
    ) -> Whitening:  # fmt: skip
        """`whitening` for the frame that follows each of `states`."""
        stages, weights = states[:, -1:], parameters[TREND]
        known = join([states[:, :-1], inputs, zeros(states, len(states), 1) + 1])
        if isinstance(stages, np.ndarray) and stages.min() == self.order:
            return replace(whitening, shift=as_tensor(array_product(known, weights[-1])))
        stages = as_tensor(stages).long()
        shift = staged_product(as_tensor(known), as_tensor(weights), stages)
        return replace(whitening, shift=shift, stages=stages)

    def advance(self, state: Array, reals: Array) -> Array:
        stages = state[:, -1:]
        return join([state[:, self.n_reals : -1], reals, stages + (stages < self.order)])

    def unroll(self, state: Array, reals: Array) -> tuple[Array, Array]:
        """The state before each frame of `reals`, which is (sequence, time, column), and after."""
        lags, last = slide(state[:, :-1], reals.reshape(len(reals), -1), self.n_reals)
        times = (zeros(state, 1, reals.shape[1] + 1) + 1).cumsum(1) - 1
        stages = (state[:, -1:] + times).clip(max=self.order)
        return join([lags, stages[:, :-1].reshape(-1, 1)]), join([last, stages[:, -1:]])
