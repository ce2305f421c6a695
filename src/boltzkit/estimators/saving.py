"""Estimators to and from model files. A checkpoint is a model file with the state of its fit."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator

import boltzkit
from boltzkit.storage import model_file, ranks
from boltzkit.storage.atomic import PathLike
from boltzkit.storage.model_file import Arrays, ModelFileError

# These belong to the machine that runs a model, so files leave them out.
_LOCAL_ARGUMENTS = ("checkpoint", "device", "n_jobs", "verbose")
_FIT_PREFIX = "fit/"


def _plain(value: Any) -> Any:
    """An argument as JSON. Code is recorded by name, and a generator not at all."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, BaseEstimator):
        return {"model": _kind(value), "arguments": saved_arguments(value)}
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, Mapping):
        return {"pairs": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, tuple | list | set | frozenset):
        return [
            _plain(item) for item in (value if isinstance(value, tuple | list) else sorted(value))
        ]
    if callable(value):
        return {"code": getattr(value, "__name__", type(value).__name__)}
    return value if isinstance(value, str | int | float) else None


def _rich(value: Any) -> Any:
    if isinstance(value, dict) and "model" in value:
        if value["model"] not in boltzkit.MODELS:
            raise ValueError(f"it holds a {value['model']}, which needs a newer boltzkit")
        given = {name: _rich(item) for name, item in value["arguments"].items()}
        return getattr(boltzkit, value["model"])(**given)
    if isinstance(value, dict) and "pairs" in value:
        return dict(value["pairs"])
    if isinstance(value, dict):
        return Fraction(*value["fraction"]) if "fraction" in value else None
    return tuple(map(_rich, value)) if isinstance(value, list) else value


def saved_arguments(model: Any) -> dict[str, Any]:
    given = model.get_params(deep=False)
    if given.get("edges") is not None:  # They may be millions, and are among the arrays.
        given["edges"] = joblib.hash(given["edges"])
    return {name: _plain(value) for name, value in given.items() if name not in _LOCAL_ARGUMENTS}


def _kind(model: Any) -> str:
    """The public class that a model is, or derives from."""
    return next(cls.__name__ for cls in type(model).__mro__ if cls.__name__ in boltzkit.MODELS)


def _describe(model: Any) -> dict[str, Any]:
    described = {"model": _kind(model), "arguments": model._fitted_with, **model._description()}
    # `boltzkit.io` leaves a recipe on a model, which says how its files are read.
    return described | ({"recipe": model._recipe} if hasattr(model, "_recipe") else {})


def summary(model: Any) -> dict[str, Any]:
    return {
        "model": _kind(model),
        **model._facts(),
        "n_updates": model.n_updates_,
        "weight_decay": model.weight_decay_,
        "held_out_log_likelihood": model.history_[-1]["log_likelihood"] if model.history_ else None,
        "arguments": model._fitted_with,
    }


def write_model(model: Any, path: PathLike) -> None:
    if ranks.is_first():
        model_file.write(path, _describe(model), model._arrays())


def write_checkpoint(
    model: Any, path: PathLike, fingerprint: str, record: dict[str, Any], arrays: Arrays
) -> None:
    description = _describe(model) | {"fit": {"data": fingerprint, "record": record}}
    state = {_FIT_PREFIX + name: array for name, array in arrays.items()}
    if ranks.is_first():
        model_file.write(path, description, model._arrays() | state)


def load(path: PathLike) -> Any:
    """Open a model that `save` or a checkpoint wrote. No code in the file is ever run."""
    description, arrays = model_file.read(path)
    try:
        model = _rich({name: description[name] for name in ("model", "arguments")})
        model._restore(
            description, {k: v for k, v in arrays.items() if not k.startswith(_FIT_PREFIX)}
        )
        if "recipe" in description:
            model._recipe = dict(description["recipe"])
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise ModelFileError(
            f"{path} is not a model that this boltzkit can read: {error}"
        ) from error
    return model


@dataclass(frozen=True)
class Checkpoint:
    path: PathLike
    key: int
    fingerprint: str
    record: dict[str, Any]
    arrays: Arrays

    def check_data(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ValueError(f"Cannot resume from {self.path}: it was fitted on other data.")


def read_checkpoint(model: Any) -> Checkpoint | None:
    """The fit to resume, or None if it ended before its first checkpoint."""
    if (path := model.checkpoint) is None:
        raise ValueError("resume=True needs the path of a checkpoint: pass checkpoint=.")
    if not Path(path).exists():
        return None
    description, arrays = model_file.read(path)
    if "fit" not in description or description["model"] != _kind(model):
        raise ValueError(f"Cannot resume from {path}: it is not a checkpoint of a {_kind(model)}.")
    defaults = inspect.signature(type(model)).parameters
    for name, value in saved_arguments(model).items():
        if value != (before := description["arguments"].get(name, defaults[name].default)):
            raise ValueError(
                f"Cannot resume from {path} with {name}={value!r}: that fit had {name}={before!r}."
            )
    state = {k.removeprefix(_FIT_PREFIX): v for k, v in arrays.items() if k.startswith(_FIT_PREFIX)}
    fit = description["fit"]
    return Checkpoint(os.fspath(path), description["key"], fit["data"], fit["record"], state)
