"""Classifiers that start from a deep belief net or a deep Boltzmann machine."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from torch import as_tensor

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.network import SupervisedNetwork
from boltzkit.estimators.network_fit import Plan
from boltzkit.estimators.targets import TargetCoding
from boltzkit.inference.feedforward import Values
from boltzkit.kernels.tensors import wide
from boltzkit.learning.backpropagation import Noise
from boltzkit.models.heads import LOG_SHARPNESS, Classes
from boltzkit.models.network import Network

_PLAN = Plan(Noise(input_dropout=0.1, dropout=0.05, push=0.2, consistency=1.0), 40, rate=0.015)


@dataclass(repr=False, eq=False, kw_only=True)
class NetworkClassifier(ClassifierMixin, SupervisedNetwork, ABC):
    @abstractmethod
    def _logits(self, parameters: Any, outputs: Values) -> Values: ...

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each of `classes_`."""
        with self._working(X):
            depth, logits = self._model.depth, self._logits
            return self._outputs(X, depth, lambda *both: wide(as_tensor(logits(*both))).softmax(1))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        with self._working(X):
            depth, logits = self._model.depth, self._logits
            return self.classes_[self._outputs(X, depth, lambda *both: logits(*both).argmax(1))]


@dataclass(repr=False, eq=False, kw_only=True)
class DBNClassifier(NetworkClassifier):
    """A stack of RBMs under a softmax (Hinton and Salakhutdinov 2006), fine-tuned with dropout.

    `predict_proba` is calibrated on the held-out rows. See `NetworkEstimator` for most parameters.

    Parameters
    ----------
    consistency : float or "auto"
        If there are unlabelled rows: how much fine-tuning values answers to them that stay the
        same under dropout and the adversarial move. 0 uses them for pretraining alone.
    """

    n_components: Any = field(default=(500, 500), kw_only=False)
    consistency: Any = "auto"

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_real("consistency", self.consistency, "[0, inf)", "auto")

    def _structure(self, coding: Any) -> Network:
        book, depth = coding.book, len(self._sizes)
        widths = book.n_units, *self._sizes, len(coding.classes)
        return Network(book.units(), widths, depth, Classes(), code=depth)

    def _plan(self, coding: TargetCoding) -> Plan:
        weight = given(self.consistency, _PLAN.noise.consistency)
        return replace(_PLAN, noise=replace(_PLAN.noise, consistency=weight))

    def _logits(self, parameters: Any, outputs: Values) -> Values:
        return outputs * math.e ** parameters[LOG_SHARPNESS]


@dataclass(repr=False, eq=False, kw_only=True)
class DBMClassifier(DBNClassifier):
    """A DBM under a softmax (Salakhutdinov and Hinton 2009), fine-tuned with dropout.

    It starts as the pretrained DBM's recognition pass, and that DBM's mean-field marginals of its
    top layer go in beside the input. With more than two layers, each layer gets those of the one
    above. Otherwise it is as `DBNClassifier`.
    """

    def _check_size(self) -> None:
        super()._check_size()
        if len(self._sizes) < 2:
            raise ValueError(
                f"A DBM needs two or more layers, such as (500, 1000), not {self.n_components!r}. "
                "For one, use DBNClassifier."
            )

    def _structure(self, coding: Any) -> Network:
        return replace(super()._structure(coding), has_marginals=True)
