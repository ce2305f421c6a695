"""Regression by a Gaussian process on the features of a deep belief net."""

from dataclasses import dataclass, field
from typing import Any

from sklearn.base import RegressorMixin
from torch import as_tensor

from boltzkit.estimators import arguments
from boltzkit.estimators.network import SupervisedNetwork
from boltzkit.estimators.network_fit import Plan
from boltzkit.estimators.targets import TargetCoding
from boltzkit.learning.backpropagation import Noise
from boltzkit.models import gaussian_process
from boltzkit.models.gaussian_process import POINT_MEAN, POINT_ROOT, POINTS, GaussianProcess
from boltzkit.models.network import Network
from boltzkit.storage.model_file import Arrays


@dataclass(repr=False, eq=False, kw_only=True)
class DeepKernelRegressor(RegressorMixin, SupervisedNetwork):
    """A Gaussian process whose kernel is a stack of RBMs (Salakhutdinov and Hinton 2007).

    Fine-tuning climbs the marginal likelihood of each batch. It needs `boltzkit[gp]`.

    Parameters
    ----------
    n_inducing : int
        The process is exact up to this many rows. Past it, this many are its inducing points.

    See `NetworkEstimator` for the other parameters.
    """

    n_components: Any = field(default=(500, 500), kw_only=False)
    n_inducing: int = 2000

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_count("n_inducing", self.n_inducing)
        arguments.check_memory(16 * self.n_inducing**2, f"n_inducing={self.n_inducing:,}")
        gaussian_process.library()

    def _with_targets(self, coding: TargetCoding, column: Any) -> TargetCoding:
        return coding.with_numbers(column)

    def _structure(self, coding: Any) -> Network:
        book, depth, head = coding.book, len(self._sizes), GaussianProcess(self.n_inducing)
        return Network(book.units(), (book.n_units, *self._sizes), depth, head, depth)

    def _plan(self, coding: TargetCoding) -> Plan:
        return Plan(Noise(0.2, 0.1), n_epochs=40, rate=5e-3)

    def _summary_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        n = len(arrays[POINTS])
        return {POINTS: (n, self._sizes[-1]), POINT_MEAN: (1, n), POINT_ROOT: (n, n)}

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of each row's target and, if asked, its standard deviation, noise included."""
        with self._working(X):
            process = self._keep("head", lambda: gaussian_process.predictor(self._tensors()))
            depth, coding = self._model.depth, self._coding
            found = self._outputs(X, depth, lambda _, rows: process(as_tensor(rows), return_std))
            means = coding.target_mean + coding.target_spread * found[:, 0]
            return (means, coding.target_spread * found[:, 1] ** 0.5) if return_std else means
