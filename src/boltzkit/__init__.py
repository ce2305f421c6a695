"""Boltzmann machines that are fast, need no tuning, and report a real likelihood."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boltzkit.estimators.rbm import RBM
    from boltzkit.estimators.saving import load

__version__ = "0.1.0"
__all__ = ["RBM", "load"]

# Imported on first use, so that `import boltzkit` and `boltzkit --help` do not wait for PyTorch.
MODELS = {"RBM": "boltzkit.estimators.rbm"}
_HOMES = MODELS | {"load": "boltzkit.estimators.saving"}
_MODULES = ("io", "plotting")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"boltzkit.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'boltzkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
