"""Expectation-maximisation, as a rule and an optimiser for the one loop."""

from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.kernels.tensors import product, softplus_sums
from boltzkit.models.mixture import log_joints
from boltzkit.models.parameters import Parameters
from boltzkit.models.rbm import HIDDEN_BIAS, WEIGHTS
from boltzkit.storage import ranks
from boltzkit.storage.rows import Rows

# Smaller responsibilities would be denormal numbers in the products, which are slow.
_LEAST_LOG_SHARE = -30.0


@final
class ExpectationMaximisation:
    """An update is a pass over all rows.

    The decay is the number of average rows that each component is given as a prior.
    """

    def __init__(self, parameters: Parameters, average: Tensor) -> None:
        self.n_sweeps = self.n_steps = 0
        self._parameters, self._average = parameters, average[:, None]
        self._prior = 0.0

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def set_decay(self, weight_decay: float) -> None:
        self._prior = max(weight_decay, 1e-4)

    def __call__(self, batch: tuple[Rows, float], key: int) -> None:
        """Leave the rows that each component takes, and their sums, in the gradient."""
        parameters, (rows, n_all) = self._parameters, batch
        named, sums = parameters.named(), parameters.slope(WEIGHTS)
        counts, gaps = (
            parameters.slope(HIDDEN_BIAS),
            parameters.view(parameters.moments[1], WEIGHTS),
        )
        parameters.moments.zero_()
        given = np.ones(len(rows)) if rows.weights is None else rows.weights
        weights = torch.from_numpy(given * (n_all / given.sum())).to(sums)
        for places, block in rows.blocks(counts.shape[1]):
            data = torch.from_numpy(block).to(sums)
            logs = log_joints(named, data, rows.has_gaps).log_softmax(1)
            shares = logs.clamp_(min=_LEAST_LOG_SHARE).exp_()
            shares *= weights[places, None]
            if rows.has_gaps:
                gaps += product(data.isnan().to(data).T, shares)
            sums += product((data.nan_to_num() if rows.has_gaps else data).T, shares)
            counts += shares.sum(0)
        ranks.team().average(parameters.moments[1])

    def step(self, rate: float) -> None:
        """EM has no rate."""
        parameters, self.n_steps = self._parameters, self.n_steps + 1
        counts, ones = parameters.slope(HIDDEN_BIAS), parameters.slope(WEIGHTS)
        zeros = (counts - parameters.view(parameters.moments[1], WEIGHTS) - ones).clamp(min=0)
        ones, zeros = ones + self._prior * self._average, zeros + self._prior * (1 - self._average)
        weights = parameters[WEIGHTS].copy_(ones.log() - zeros.log())
        shares = (counts + self._prior) / (counts + self._prior).sum()
        parameters[HIDDEN_BIAS].copy_(shares.log() - softplus_sums(weights.T))
