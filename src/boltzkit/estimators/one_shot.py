"""Learning new classes from one example each."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from boltzkit.estimators import arguments
from boltzkit.estimators.base import given
from boltzkit.estimators.classifiers import NetworkClassifier
from boltzkit.estimators.network import Cases
from boltzkit.estimators.network_fit import Plan
from boltzkit.estimators.targets import TargetCoding, as_column
from boltzkit.fitting.network_task import NetworkTask
from boltzkit.inference.feedforward import Values
from boltzkit.learning.backpropagation import Noise
from boltzkit.models import hierarchy
from boltzkit.models.heads import PROTOTYPES, Prototypes
from boltzkit.models.hierarchy import Hierarchy, NormalGamma, Tally
from boltzkit.models.network import Network
from boltzkit.storage.model_file import Arrays

_PRIORS = [f"group_{name}" for name in NormalGamma._fields]
_CLASSES = [f"class_{name}" for name in NormalGamma._fields]
_SIZES, _REDUNDANCY, _MEMBERSHIPS = "group_sizes", "redundancy", "memberships"


def _class_arrays(groups: Hierarchy, seen: Tally) -> Arrays:
    memberships, classes = groups.place(seen)
    named = dict(zip(_PRIORS + _CLASSES, (*groups.priors, *classes), strict=True))
    named |= {_SIZES: groups.sizes, _REDUNDANCY: groups.redundancy, _MEMBERSHIPS: memberships}
    return {name: part.float().numpy() for name, part in named.items()}


@dataclass(repr=False, eq=False, kw_only=True)
class OneShotClassifier(NetworkClassifier):
    """Deep features under a hierarchy of classes (Salakhutdinov, Tenenbaum and Torralba 2012).

    `fit` learns both from many known classes. `adapt` then gives a classifier over new ones, each
    of which takes its prior mean and variances from the super-category that it joins.

    Parameters
    ----------
    n_components : int or tuple of ints
        The last is the number of features, which `transform` gives.
    n_groups : int or "auto"
        The most super-categories. "auto" chooses by the likelihood of held-out classes.

    See `NetworkEstimator` for the other parameters.

    Attributes
    ----------
    memberships_ : array of shape (n_classes, n_groups + 1)
        The probability that each class is in each group. The last is a new group of its own.
    hierarchy_ : list of arrays
        The classes that joined each group.
    group_means_, group_variances_ : arrays of shape (n_groups + 1, n_features_out)
        The mean that a class of each group is expected to have, and the variances within it.
    """

    n_components: Any = field(default=(500, 500, 128), kw_only=False)
    n_groups: Any = "auto"

    def _check_own_arguments(self) -> None:
        super()._check_own_arguments()
        arguments.check_count("n_groups", self.n_groups, 1, "auto")

    def _structure(self, coding: Any) -> Network:
        book, depth = coding.book, len(self._sizes)
        head, widths = Prototypes(self._sizes[-1], len(coding.classes)), self._sizes
        return Network(book.units(), (book.n_units, *widths), depth - 1, head, depth, True)

    def _plan(self, coding: TargetCoding) -> Plan:
        return Plan(Noise() if self.augment else Noise(0.2, 0.05), n_epochs=60)

    def _finished(self, task: NetworkTask, cases: Cases) -> Arrays:
        seen = Tally.of(task.outputs(cases.examples), *task.parameters[PROTOTYPES].shape)
        groups = hierarchy.learn(seen, given(self.n_groups, None))
        return task.arrays() | _class_arrays(groups, seen)

    def _summary_shapes(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        n_groups, (n_classes, width) = len(arrays[_SIZES]), self._model.specs()[PROTOTYPES].shape
        shapes = dict.fromkeys(_PRIORS, (n_groups, width))
        shapes |= dict.fromkeys(_CLASSES, (n_classes, width))
        shapes |= {_SIZES: (n_groups, 1), _MEMBERSHIPS: (n_classes, n_groups)}
        return {**shapes, _REDUNDANCY: (1, 1)}

    def _logits(self, parameters: Any, outputs: Values) -> Values:
        def predictor() -> Any:
            return NormalGamma(*(self._tensors()[name].double() for name in _CLASSES)).predictor()

        return self._keep("head", predictor)(torch.as_tensor(outputs).double())

    def adapt(self, X: Any, y: Any) -> Self:
        """A new classifier over the classes in `y` alone, from one or more rows of each."""
        with self._working():
            features = torch.from_numpy(self._outputs(X, self._model.depth))
            column = as_column(y, len(features), type(self).__name__)
            coding = self._coding.with_classes(column)
            classes = torch.from_numpy(coding.code_targets(column))
            is_labelled = ~classes.isnan()
            blocks = [(features[is_labelled], classes[is_labelled, None])]
            seen = Tally.of(blocks, len(coding.classes), features.shape[1])
            names = *_PRIORS, _SIZES, _REDUNDANCY
            *priors, sizes, redundancy = (torch.tensor(self.parameters_[n]).double() for n in names)
            groups = Hierarchy(NormalGamma(*priors), sizes, redundancy)
            arrays = self.parameters_ | _class_arrays(groups, seen)
            adapted = copy.copy(self)
            adapted._adopt(coding, self._key, arrays | {PROTOTYPES: seen.means.float().numpy()})
            return adapted

    @property
    def memberships_(self) -> NDArray[np.float32]:
        return self.parameters_[_MEMBERSHIPS]

    @property
    def hierarchy_(self) -> list[NDArray[Any]]:
        joined = self.memberships_.argmax(1)
        return [self.classes_[joined == group] for group in range(len(self.group_means_))]

    @property
    def group_means_(self) -> NDArray[np.float32]:
        return self.parameters_["group_means"]

    @property
    def group_variances_(self) -> NDArray[np.floating]:
        return self.parameters_["group_rates"] / self.parameters_["group_shapes"]
