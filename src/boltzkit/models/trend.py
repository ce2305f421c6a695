"""A fixed linear prediction of a causal model's real-valued columns. The RBM models what is left.

Smooth series can be predicted to a hundredth of their spread, which least squares finds at once
and gradient steps hardly ever.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from boltzkit.models.parameters import Spec
from boltzkit.models.rbm import Named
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

    def start(self, parameters: Named) -> Tensor:
        return parameters[TREND].new_zeros(1, self.order * self.n_reals + 1)

    def shift(
        self, parameters: Named, whitening: Whitening, states: Tensor, inputs: Tensor
    ) -> Whitening:
        """`whitening` for the frame that follows each of `states`."""
        stages = states[:, -1:].long()
        known = torch.cat([states[:, :-1], inputs, torch.ones_like(states[:, -1:])], 1)
        shift = staged_product(known, parameters[TREND], stages)
        return replace(whitening, shift=shift, stages=stages)

    def states(self, state: Tensor, reals: Tensor) -> Tensor:
        """The state before each frame of `reals`, which is (sequence, time, column), and after."""
        joined = torch.cat([state[:, :-1], reals.flatten(1)], 1)
        lags = joined.unfold(1, self.order * self.n_reals, self.n_reals)
        stages = state[:, -1:] + torch.arange(lags.shape[1], device=state.device)
        return torch.cat([lags, stages.clamp(max=self.order)[:, :, None]], 2)
