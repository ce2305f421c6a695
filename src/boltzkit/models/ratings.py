"""An RBM with a softmax unit for each rating that a row has (Salakhutdinov et al. 2007).

The weights between level k of column i and the hidden spins are a quadratic in the rating,
`sum_t basis[t, k] * weights[i, t]`. For a row of n ratings each spin has `m = sqrt(1 + n / 9)`
copies, which share out those weights. So the hidden means are

    h = tanh(hidden_bias + sum over the row's ratings of their weights / m),

and one mean-field step back down gives a further rating the logits `visible_bias[i] + weights . h`.
The last column belongs to no user or item. Its bias and weights add to every column's on the way
down, so a column that has nothing of its own predicts as the average one does.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from boltzkit.inference.gibbs import row_blocks
from boltzkit.kernels import ratings as kernels
from boltzkit.kernels.compiler import aligned_zeros, padded
from boltzkit.kernels.packing import LINE
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.ratings import LINEAR, MOST_LEVELS, N_TERMS, SHORT_ROW
from boltzkit.kernels.tensors import is_compiled, wide
from boltzkit.models.parameters import Parameters, Spec
from boltzkit.models.rbm import HIDDEN_BIAS, VISIBLE_BIAS, WEIGHTS
from boltzkit.storage.ratings import Codes, RatingRows, Triples

# The precision of the Gaussian prior on a column's own biases.
BIAS_PRECISION = 10.0
# Under one weight decay, these sizes say how much each term is expected to matter.
_TERM_SIZES = 2.0, 1.0, 0.5
_BIAS_RATE, _SPREAD = 10.0, 0.01
_BLOCK_FLOATS = 2**20


def rating_specs(n_columns: int, n_levels: int, n_hidden: int) -> dict[str, Spec]:
    return {
        WEIGHTS: Spec((N_TERMS * (n_columns + 1), n_hidden), decays=True),
        VISIBLE_BIAS: Spec((n_columns + 1, n_levels), rate=_BIAS_RATE),
        HIDDEN_BIAS: Spec((1, n_hidden)),
    }


def level_basis(values: NDArray[np.float64], shares: NDArray[np.float64]) -> NDArray[np.float32]:
    """Polynomials of the rating that are uncorrelated when the levels have these `shares`."""
    basis = np.zeros((N_TERMS, len(values)))
    span = (values - values[0]) / (np.ptp(values) or 1)
    for term in range(min(N_TERMS, len(values))):
        power = span**term
        power = power - (basis @ (shares * power)) @ basis
        basis[term] = power / np.sqrt(shares @ power**2)
    return (basis * np.array(_TERM_SIZES)[:, None]).astype(np.float32)


def initialise(parameters: Parameters, shares: NDArray[np.float64], key: int) -> None:
    generator = torch.Generator().manual_seed(key)
    noise = torch.randn(parameters[WEIGHTS].shape, generator=generator, dtype=torch.float32)
    parameters.values.zero_()
    parameters[WEIGHTS].copy_(noise.mul_(_SPREAD))
    parameters[VISIBLE_BIAS][-1].copy_(torch.from_numpy(np.log(shares)))


def kernel_basis(basis: Tensor) -> NDArray[np.float32]:
    """The basis as kernels take it: padded, over an identity matrix."""
    table = np.eye(N_TERMS + MOST_LEVELS, MOST_LEVELS, -N_TERMS, np.float32)
    table[:N_TERMS, : basis.shape[1]] = basis.numpy()
    return table


def _in_whole_lines(matrix: Tensor) -> NDArray[np.float32]:
    missing = -matrix.shape[-1] % LINE
    return (functional.pad(matrix, (0, missing)) if missing else matrix).contiguous().numpy()


@dataclass(frozen=True)
class RatingMachine:
    """`weights` is (n_columns + 1, 3, n_hidden), and `basis` is (3, n_levels)."""

    weights: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor
    basis: Tensor

    @classmethod
    def of(cls, parameters: Any, basis: Tensor) -> Self:
        """A view of named parameters."""
        weights = parameters[WEIGHTS].unflatten(0, (-1, N_TERMS))
        return cls(weights, parameters[VISIBLE_BIAS], parameters[HIDDEN_BIAS][0], basis)

    def index(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array.astype(np.int64)).to(self.weights.device)

    def means_in_torch(self, ratings: RatingRows) -> Tensor:
        terms = torch.arange(N_TERMS, device=self.weights.device)
        starts = self.index(ratings.starts)
        sums = functional.embedding_bag(
            (N_TERMS * self.index(ratings.columns)[:, None] + terms).flatten(),
            self.weights.flatten(0, 1),
            N_TERMS * starts[:-1],
            mode="sum",
            per_sample_weights=self.basis.T[self.index(ratings.levels)].flatten(),
        )
        n_copies = (1 + starts.diff().to(sums.dtype) / SHORT_ROW).sqrt()
        return torch.tanh(self.hidden_bias + sums / n_copies[:, None])

    def means(self, ratings: RatingRows) -> Tensor:
        """E[h | the row's ratings] for each row."""
        if not is_compiled(self.weights):
            return torch.cat([self.means_in_torch(part) for part in ratings.blocks(_BLOCK_FLOATS)])
        n_hidden = len(self.hidden_bias)
        out = aligned_zeros((len(ratings), padded(n_hidden, LINE)), np.float32)
        kernels.hidden_means(
            *crew(2 * N_TERMS * n_hidden * ratings.n_ratings),
            _in_whole_lines(self.weights.flatten(0, 1)), _in_whole_lines(self.hidden_bias),
            kernel_basis(self.basis), n_hidden,
            ratings.starts, ratings.columns, ratings.levels, out,
        )  # fmt: skip
        return torch.from_numpy(out[:, :n_hidden])

    def features(self, ratings: RatingRows) -> Tensor:
        """`means`, with one more row. It and the rows with no ratings get the average."""
        ratings = replace(ratings, starts=np.append(ratings.starts, ratings.n_ratings))
        means, is_rated = self.means(ratings), np.diff(ratings.starts) > 0
        # NumPy's sums do not change with the thread count.
        average = means.new_tensor(means.cpu().numpy().mean(0, float, where=is_rated[:, None]))
        means[self.index(np.flatnonzero(~is_rated))] = average
        return means

    def logits(self, means: Tensor, columns: Tensor) -> Tensor:
        """For ratings in `columns`, each with its row's hidden `means`."""
        is_known = (columns < len(self.weights) - 1)[:, None]
        weights = self.weights[:, LINEAR:]
        own = (weights.index_select(0, columns) * means[:, None]).sum(-1)
        terms = own * is_known + (weights[-1] * means[:, None]).sum(-1)
        bias = self.visible_bias.index_select(0, columns) * is_known + self.visible_bias[-1]
        return bias + (terms[..., None] * self.basis[LINEAR:]).sum(1)

    def chances(self, features: Tensor, rows: Codes, columns: Codes) -> NDArray[np.float64]:
        """The probability of each level, for these pairs."""
        out, n_hidden = np.empty((len(rows), self.basis.shape[1])), len(self.hidden_bias)
        if is_compiled(self.weights):
            model = self.weights.flatten(0, 1), self.visible_bias, self.basis, features
            arrays = (part.numpy() for part in model)
            kernels.level_chances(*crew(40 * n_hidden * len(rows)), *arrays, rows, columns, out)
            return out
        for block in row_blocks(len(rows), N_TERMS * n_hidden):
            logits = self.logits(features[self.index(rows[block])], self.index(columns[block]))
            out[block] = wide(logits).softmax(1).cpu().numpy()
        return out

    def expected(self, means: Tensor, columns: Tensor | slice, values: Tensor) -> Tensor:
        """The mean of the levels' `values` as (column, row), for every row of hidden `means`."""
        is_known = torch.arange(len(self.weights), device=means.device)[columns, None]
        is_known = is_known < len(self.weights) - 1
        own, shared = (self.weights[at].flatten(0, -2) @ means.T for at in (columns, -1))
        terms = torch.addcmul(shared, own.unflatten(0, (-1, N_TERMS)), is_known[..., None])
        bias = self.visible_bias[-1].addcmul(self.visible_bias[columns], is_known)
        # With the levels first, the softmax runs along whole vectors.
        logits = torch.tensordot(self.basis[LINEAR:], terms[:, LINEAR:], ([0], [1]))
        return torch.tensordot(values, logits.add_(bias.T[..., None]).softmax(0), 1)

    def log_likelihoods(self, features: Tensor, ratings: Triples) -> NDArray[np.float64]:
        values = np.empty(len(ratings))
        for block in row_blocks(len(ratings), MOST_LEVELS):
            found = self.chances(features, ratings.rows[block], ratings.columns[block])
            values[block] = found[np.arange(len(found)), ratings.levels[block]]
        return np.log(values)
