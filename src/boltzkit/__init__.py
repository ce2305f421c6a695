"""Boltzmann machines that are fast, need no tuning, and report a real likelihood."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boltzkit.estimators.alignments import similarity_groups, similarity_weights
    from boltzkit.estimators.autoencoder import DeepAutoencoder
    from boltzkit.estimators.classifiers import DBMClassifier, DBNClassifier
    from boltzkit.estimators.comparison import compare
    from boltzkit.estimators.deep import DBM, DBN
    from boltzkit.estimators.general import BoltzmannMachine
    from boltzkit.estimators.hashing import SemanticHashing
    from boltzkit.estimators.kernel_regressor import DeepKernelRegressor
    from boltzkit.estimators.mixture import BernoulliMixture
    from boltzkit.estimators.nca import DeepNCA
    from boltzkit.estimators.one_shot import OneShotClassifier
    from boltzkit.estimators.ratings import RatingRBM
    from boltzkit.estimators.rbm import RBM
    from boltzkit.estimators.saving import load
    from boltzkit.estimators.stack import RecursiveStack, Stack
    from boltzkit.estimators.temporal import CRBM, RNNRBM, RTRBM, TRBM
    from boltzkit.estimators.wrbm import WRBM

__version__ = "0.1.0"
__all__ = [
    "CRBM",
    "DBM",
    "DBN",
    "RBM",
    "RNNRBM",
    "RTRBM",
    "TRBM",
    "WRBM",
    "BernoulliMixture",
    "BoltzmannMachine",
    "DBMClassifier",
    "DBNClassifier",
    "DeepAutoencoder",
    "DeepKernelRegressor",
    "DeepNCA",
    "OneShotClassifier",
    "RatingRBM",
    "RecursiveStack",
    "SemanticHashing",
    "Stack",
    "compare",
    "load",
    "similarity_groups",
    "similarity_weights",
]

# Imported on first use, so that `import boltzkit` and `boltzkit --help` do not wait for PyTorch.
MODELS = {
    "RBM": "boltzkit.estimators.rbm",
    "DBM": "boltzkit.estimators.deep",
    "DBN": "boltzkit.estimators.deep",
    "TRBM": "boltzkit.estimators.temporal",
    "CRBM": "boltzkit.estimators.temporal",
    "RTRBM": "boltzkit.estimators.temporal",
    "RNNRBM": "boltzkit.estimators.temporal",
    "WRBM": "boltzkit.estimators.wrbm",
    "Stack": "boltzkit.estimators.stack",
    "RecursiveStack": "boltzkit.estimators.stack",
    "RatingRBM": "boltzkit.estimators.ratings",
    "BoltzmannMachine": "boltzkit.estimators.general",
    "BernoulliMixture": "boltzkit.estimators.mixture",
    "DBNClassifier": "boltzkit.estimators.classifiers",
    "DBMClassifier": "boltzkit.estimators.classifiers",
    "DeepKernelRegressor": "boltzkit.estimators.kernel_regressor",
    "DeepAutoencoder": "boltzkit.estimators.autoencoder",
    "SemanticHashing": "boltzkit.estimators.hashing",
    "DeepNCA": "boltzkit.estimators.nca",
    "OneShotClassifier": "boltzkit.estimators.one_shot",
}
_HOMES = MODELS | {
    "compare": "boltzkit.estimators.comparison",
    "load": "boltzkit.estimators.saving",
    "similarity_groups": "boltzkit.estimators.alignments",
    "similarity_weights": "boltzkit.estimators.alignments",
}
_MODULES = ("alarms", "augment", "datasets", "io", "plotting")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"boltzkit.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'boltzkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
