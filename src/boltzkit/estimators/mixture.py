"""The mixture of independent bits, which is the baseline that deeper models are held against."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor

from boltzkit.estimators import arguments, rbm_fit, whole
from boltzkit.estimators.base import given
from boltzkit.estimators.codebook import BERNOULLI
from boltzkit.estimators.coding import Coding
from boltzkit.estimators.density import Doubles
from boltzkit.estimators.jobs import Job
from boltzkit.estimators.rows import RowEstimator, Sampling
from boltzkit.fitting.mixture_task import MixtureTask, Passes
from boltzkit.fitting.task import JOINED, Encore, Settings, Split
from boltzkit.inference.feedforward import Values
from boltzkit.inference.keys import generator_on
from boltzkit.inference.totals import Totals
from boltzkit.kernels.bits import draw_rows
from boltzkit.kernels.parallel import crew
from boltzkit.kernels.tensors import is_compiled, product
from boltzkit.models import mixture
from boltzkit.models.rbm import WEIGHTS, Restricted
from boltzkit.storage.rows import Rows
from boltzkit.units import Bernoulli, Categorical

_PASSES, _FEWEST_PASSES, _MOST_COST, _PRIOR_ROWS = 60, 20, 60.0, 1.0


@dataclass(repr=False, eq=False, kw_only=True)
class BernoulliMixture(RowEstimator):
    """A mixture of `n_components` sets of independent bits, fitted by EM.

    `n_iter` counts EM's passes. `weight_decay` is the number of average rows that each component
    gets as a prior. See `Estimator` for the other parameters.

    Attributes
    ----------
    means_ : array of shape (n_components, n_features)
    weights_ : array of shape (n_components,)
    """

    n_components: Any = field(default=10, kw_only=False)
    learning_rate: Any = field(default="auto", init=False)
    batch_size: Any = field(default="auto", init=False)
    n_chains: Any = field(default="auto", init=False)
    n_gibbs_steps: Any = field(default="auto", init=False)
    hidden: str = field(default="auto", init=False)
    covariance: str = field(default="auto", init=False)
    solver: str = field(default="auto", init=False)
    sampler: str = field(default="auto", init=False)
    augment: Any = field(default=None, init=False)

    def _check_own_arguments(self) -> None:
        self._check_size()

    def _structure(self, coding: Coding) -> Restricted:
        for kind, columns in coding.book.columns.items():
            if kind != BERNOULLI:
                raise ValueError(
                    f"A BernoulliMixture takes bits or grey levels, but column "
                    f"{coding.names[columns[0]]!r} is {kind}. Use RBM."
                )
        size = int(self.n_components)
        return Restricted(coding.width, size, Bernoulli(), Categorical((size,)))

    def _job(self, coding: Coding, split: Split, rows: Rows) -> Job:
        model = self._structure(coding)
        arguments.check_memory(10 * model.n_visible * model.n_hidden, "Fitting this mixture")
        task = MixtureTask(model, self._device())
        affordable = int(_MOST_COST / task.update_cost(len(rows), 0))
        n_passes, seconds = self._length(
            1, sys.maxsize, min(max(affordable, _FEWEST_PASSES), _PASSES)
        )
        is_held = len(split.train) < len(rows)
        is_scarce = rbm_fit.is_scarce(self, rows.n_effective)
        searches = self.weight_decay == self.n_iter == "auto" and split.held_out is not None
        settings = Settings(
            n_passes, seconds, len(split.train), 0.0, 0.0,
            given(self.weight_decay, _PRIOR_ROWS), (0, 0), searches and is_scarce,
            encores=(Encore(JOINED, Passes.over(rows), 0.1, 0.0, False),) * is_held,
        )  # fmt: skip
        return Job(
            coding, task, Split(Passes.over(split.train), split.held_out), settings, task.arrays
        )

    @property
    def means_(self) -> NDArray[np.float32]:
        return expit(self.components_)

    @property
    def weights_(self) -> Doubles:
        return mixture.log_shares(self._tensors())[0].softmax(0).cpu().numpy()

    def _of_joints(self, rows: Rows, finish: Callable[[Tensor], Tensor]) -> Any:
        """What `finish` makes of log p(row, component)."""

        def answer(parameters: Any, data: Values) -> Tensor:
            return finish(torch.as_tensor(mixture.log_joints(parameters, data, rows.has_gaps)))

        return whole.map_rows(self, rows, answer)

    def _log_marginals(self, rows: Rows, is_tight: bool = False) -> tuple[Doubles, Doubles, Totals]:
        values = self._of_joints(rows, lambda logs: logs.cpu().double().logsumexp(1))
        return values, np.zeros(len(rows)), np.zeros(len(rows), np.int64)

    def _means(self, beta: float = 1.0) -> Tensor:
        return self._keep(
            "means", lambda: (beta * self._tensors()[WEIGHTS].T).sigmoid().contiguous(), beta
        )

    def _from_components(self, shares: Tensor, n_each: int, key: int, beta: float = 1.0) -> Tensor:
        means, generator = self._means(beta), generator_on(shares.device, key)
        chosen = torch.multinomial(shares, n_each, True, generator=generator).flatten()
        if not is_compiled(means):
            return Bernoulli().resolve(means[chosen], generator)
        bits = np.empty((len(chosen), means.shape[1]), np.float32)
        draw_rows(*crew(10 * bits.size), key, means.numpy(), chosen.numpy(), bits)
        return torch.from_numpy(bits)

    def _fill(self, data: Tensor, key: int, draw: bool) -> Tensor:
        shares = mixture.log_joints(self._tensors(), data, True).softmax(1)
        guesses = self._from_components(shares, 1, key) if draw else product(shares, self._means())
        return guesses.where(data.isnan(), data)

    def _draw(self, n_samples: int, how: Sampling, totals: Totals | None, key: int) -> Tensor:
        def shares() -> Tensor:
            tempered = {name: how.beta * part for name, part in self._tensors().items()}
            return mixture.log_shares(tempered).softmax(1)

        return self._from_components(
            self._keep("shares", shares, how.beta), n_samples, key, how.beta
        )

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The probability of each component, given the values that are present."""
        return self.predict_proba(X)

    def predict_proba(self, X: Any) -> NDArray[np.float32]:
        """As `transform`, and always an array."""
        with self._working(X):
            return self._of_joints(self._rows(X), lambda logs: logs.softmax(1))

    def predict(self, X: Any) -> NDArray[np.int64]:
        """The likeliest component of each row."""
        with self._working(X):
            return self._of_joints(self._rows(X), lambda logs: logs.max(1).indices)
