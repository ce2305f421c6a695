"""The rule for ratings: hide some of each row's, and predict them from the rest.

This is the conditional that users ask of the model, and its gradient needs no Markov chain.
"""

from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor

from boltzkit.kernels import ratings as kernels
from boltzkit.kernels.compiler import aligned_zeros
from boltzkit.kernels.grouping import deal, group_by
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.ratings import N_TERMS
from boltzkit.kernels.tensors import is_compiled
from boltzkit.models.parameters import Parameters
from boltzkit.models.ratings import BIAS_PRECISION, RatingMachine, kernel_basis
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS
from boltzkit.storage.order import Indices
from boltzkit.storage.ratings import RatingRows

# The chance that a rating is shown. Hiding many also acts as dropout.
SHOWN = 0.6


@dataclass(frozen=True)
class Hand:
    """A batch in which each row has its inputs before its place in `splits`, and targets after."""

    ratings: RatingRows
    splits: Indices


def deal_hand(data: RatingRows, rows: Indices, key: int) -> Hand:
    starts = np.append(0, np.cumsum(data.starts[rows + 1] - data.starts[rows]))
    columns, levels = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.uint8)
    splits = np.empty(len(rows), np.int64)
    deal(rows, data.starts, data.columns, data.levels, SHOWN, key, starts, splits, columns, levels)
    return Hand(RatingRows(starts, columns, levels), splits)


@final
class HiddenRatings:
    """Fills the gradient of the mean log-likelihood of a hidden rating."""

    n_sweeps = 1

    def __init__(self, parameters: Parameters, basis: Tensor) -> None:
        self._parameters, self._basis = parameters, basis
        self._climb = self.climb_in_torch
        if is_compiled(parameters.values):
            self._climb, self._table = self.climb_in_kernel, kernel_basis(basis)
            self._values, self._slopes = (
                {name: parameters.padded_view(flat, name).numpy() for name in parameters.specs}
                for flat in (parameters.values, parameters.gradient)
            )

    def tensors(self) -> dict[str, Tensor]:
        return {}

    def __call__(self, batch: tuple[RatingRows, Indices], key: int) -> None:
        data, rows = batch
        # The expected count, so that a rating weighs the same whatever batch it falls in.
        n_targets = data.n_ratings * len(rows) / len(data) * (1 - SHOWN)
        self._climb(deal_hand(data, rows, key), 1 / n_targets)
        own_bias = self._parameters[VISIBLE_BIAS][:-1]
        own_slope = self._parameters.slope(VISIBLE_BIAS)[:-1]
        own_slope.sub_(own_bias, alpha=BIAS_PRECISION / data.n_ratings)

    def climb_in_kernel(self, hand: Hand, share: float) -> None:
        ratings, values, slopes = hand.ratings, self._values, self._slopes
        n_columns, n_hidden = len(values[VISIBLE_BIAS]), self._parameters[HIDDEN_BIAS].shape[1]
        # Each row also rates the shared column once.
        columns = np.append(ratings.columns, np.full(len(ratings), n_columns - 1, np.int32))
        vectors = aligned_zeros((2 * len(ratings), values[WEIGHTS].shape[1]), np.float32)
        factors = np.empty((len(columns), N_TERMS + self._basis.shape[1]), np.float32)
        kernels.gradient(
            *crew(4 * N_TERMS * n_hidden * (len(columns) + n_columns)),
            values[WEIGHTS], values[HIDDEN_BIAS][0], self._table, n_hidden, values[VISIBLE_BIAS],
            ratings.starts, hand.splits, ratings.columns, ratings.levels,
            *group_by(columns, n_columns), share,
            vectors, np.empty(len(columns), np.int64), factors,
            slopes[WEIGHTS], slopes[VISIBLE_BIAS], slopes[HIDDEN_BIAS][0],
        )  # fmt: skip

    @torch.enable_grad()
    def climb_in_torch(self, hand: Hand, share: float) -> None:
        leaves = {name: v.detach().requires_grad_() for name, v in self._parameters.named().items()}
        machine, ratings = RatingMachine.of(leaves, self._basis), hand.ratings
        inputs, targets = ratings.part(
            np.arange(ratings.n_ratings) >= hand.splits[ratings.owners()]
        )
        means = machine.means_in_torch(inputs).index_select(0, machine.index(targets.rows))
        logits = machine.logits(means, machine.index(targets.columns))
        total = logits.log_softmax(1).gather(1, machine.index(targets.levels)[:, None]).sum()
        slopes = torch.autograd.grad(total * share, list(leaves.values()))
        for name, slope in zip(leaves, slopes, strict=True):
            self._parameters.slope(name).copy_(slope)
