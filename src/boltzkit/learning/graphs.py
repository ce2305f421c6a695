"""What learning a graph adds to any rule: no site is joined to itself, and L1 thins the edges."""

from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from boltzkit.learning.contrast import Rule, is_routine
from boltzkit.models.general import General
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import VISIBLE_BIAS, WEIGHTS
from boltzkit.units import Spin


class Blocks:
    """The weights between each two sites. The L1 penalty is on their norms."""

    def __init__(self, model: General, device: torch.device) -> None:
        self._is_dense = model.pairs is None
        groups = model.sites if model.pairs is None else model.unit_pairs(model.pairs)[1]
        self._groups, self._count = torch.from_numpy(groups).to(device), int(groups[-1]) + 1

    def norms(self, weights: Tensor) -> Tensor:
        """For each weight, that of the couplings in its block."""
        squares, axes = weights.square(), (0, 1) if self._is_dense else (1,)
        for axis in axes if self._count < len(self._groups) else ():
            shape = [self._count if k == axis else n for k, n in enumerate(squares.shape)]
            sums = squares.new_zeros(shape).index_add_(axis, self._groups, squares)
            squares = sums.index_select(axis, self._groups)
        return squares.sqrt_() * len(axes)

    def directions(self, weights: Tensor) -> Tensor:
        """The gradient of the sum of the norms with respect to the couplings."""
        return weights * (1 + self._is_dense) / self.norms(weights).clamp_(min=1e-12)


@final
class GraphRule:
    """A dense unit's weight to itself is a second bias, and `fold` moves it into the first."""

    def __init__(self, rule: Rule, model: General, parameters: Parameters, l1: float) -> None:
        self.n_sweeps, self._rule, self._parameters, self._l1 = 1, rule, parameters, l1
        self._blocks, self._within = Blocks(model, parameters.device), None
        if model.pairs is None:
            within = model.unit_pairs(np.stack([np.unique(model.sites)] * 2))[0]
            self._within = tuple(torch.from_numpy(within).to(parameters.device))
        # The square of a spin is constant.
        self._is_own_square = torch.ones_like(parameters[VISIBLE_BIAS][0])
        for units, place in model.units.parts(model.size):
            self._is_own_square[place] = not isinstance(units, Spin)
        self._slopes = parameters.slope(WEIGHTS), parameters.slope(VISIBLE_BIAS)[0]
        self._has_hidden = model.n_hidden > 0
        self._zero = parameters.values.new_zeros(())

    def tensors(self) -> dict[str, Tensor]:
        return self._rule.tensors()

    def is_routine(self, key: int) -> bool:
        """Hidden units are gaps."""
        self._rule.n_sweeps = self.n_sweeps
        return not self._has_hidden and is_routine(self._rule, key)

    def __call__(self, batch: Any, key: int) -> None:
        self._rule.n_sweeps, parameters = self.n_sweeps, self._parameters
        self._rule(batch, key)
        slope, bias_slope = self._slopes
        if self._l1:
            slope.sub_(self._blocks.directions(parameters[WEIGHTS]), alpha=self._l1)
        if self._within is not None:
            slope.index_put_(self._within, self._zero)
            slope.diagonal().copy_(bias_slope * self._is_own_square)

    def fold(self, parameters: Parameters) -> None:
        if self._within is not None:
            parameters[VISIBLE_BIAS].addcmul_(parameters[WEIGHTS].diagonal(), self._is_own_square)
            parameters[WEIGHTS].index_put_(self._within, self._zero)
