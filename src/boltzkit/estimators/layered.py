"""What the models of a visible and a hidden layer share: unit types, and the coding of data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from boltzkit.estimators import arguments
from boltzkit.estimators.base import Estimator
from boltzkit.estimators.coding import Coding
from boltzkit.storage.model_file import Arrays


@dataclass(repr=False, eq=False, kw_only=True)
class LayeredEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    visible: Any = "auto"
    hidden: str = "auto"
    augment: Callable[..., Any] | None = None

    def _check_arguments(self) -> None:
        arguments.check_choice("visible", self.visible, ("auto", "bernoulli"))
        arguments.check_choice("hidden", self.hidden, ("auto", "bernoulli"))
        if not (self.augment is None or callable(self.augment)):
            raise ValueError(f"augment must be callable or None, not {self.augment!r}.")
        super()._check_arguments()

    def _saved_coding(self, saved: dict[str, Any]) -> Coding:
        return Coding.from_json(saved)

    def _adopt(self, coding: Coding, key: int, arrays: Arrays) -> None:
        super()._adopt(coding, key, arrays)
        self.n_features_in_, self.visible_ = coding.width, "bernoulli"
        if coding.columns is not None:
            self.feature_names_in_ = np.array(coding.columns, object)

    def _facts(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features_in_,
            "n_components": self._n_features_out,
            "visible": self.visible_,
            "shape": self._coding.shape,
            "columns": self._coding.columns,
        }
