"""Ranking fitted models by their likelihood on the same held-out data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.estimators import sources
from boltzkit.estimators.codebook import COUNTS, GAUSSIAN
from boltzkit.evaluation.likelihood import Likelihood, data_stderr


def _named(models: Any) -> dict[Any, Any]:
    if isinstance(models, Mapping):
        return dict(models)
    kinds = [type(model).__name__ for model in models]
    counts = Counter(kinds)
    names = [kind if counts[kind] == 1 else f"{kind} {k}" for k, kind in enumerate(kinds)]
    return dict(zip(names, models, strict=True))


def _measure(model: Any) -> tuple[Any, ...]:
    """What a model's probabilities are of. Figures under different measures do not compare."""
    coding = model._coding
    return *(len(coding.book.columns.get(kind, ())) for kind in (GAUSSIAN, COUNTS)), coding.is_grey


def _kind(model: Any, found: Likelihood) -> str:
    if "bound" in found.method or model._coding.is_grey:
        return "bound"
    return "exact" if found.method == "exact" else "estimate"


def _check(named: dict[Any, Any]) -> None:
    if not named:
        raise ValueError("compare needs one fitted model or more.")
    for name, model in named.items():
        if not hasattr(model, "_scored"):
            raise TypeError(
                f"{name!r} is a {type(model).__name__}, which gives no likelihood of rows."
            )
        with model._working():
            first = next(iter(named))
            if _measure(model) != _measure(named[first]):
                raise ValueError(
                    f"{first!r} and {name!r} take the columns as different types, and a density "
                    "does not compare with a probability. Fit them with the same visible=."
                )


def compare(models: Any, X: Any, **options: Any) -> pd.DataFrame:
    """A table of `models`, a dict or a list, with the likeliest on `X` first.

    `stderr` is the error of computing `log_likelihood`, and `data_stderr` that of having only these
    rows. `gap` is the distance from the best, and `gap_stderr` has both errors, row against row.
    `kind` is "exact", "estimate" or "bound": a model with a bound may be better than it shows.
    `options`, such as `lengths`, go to each model.
    """
    _check(named := _named(models))
    X = sources.opened(X)
    found, scores = {}, {}
    for name, model in named.items():
        found[name], scores[name] = model._scored(X, **options)
    ranked = sorted(found, key=lambda name: -found[name].value)
    best, lines = found[ranked[0]], []
    for name in ranked:
        own, error = found[name], 0.0
        if own is not best:
            of_data = float(np.hypot(own.data_stderr, best.data_stderr))
            if len(theirs := scores[name]) == len(leading := scores[ranked[0]]):
                of_data = data_stderr(theirs - leading, np.full(len(theirs), own.n / len(theirs)))
            error = float(np.linalg.norm([own.stderr, best.stderr, of_data]))
        gap, kind = own.value - best.value, _kind(named[name], own)
        lines.append((own.value, own.stderr, own.data_stderr, gap, error, kind, own.method))
    columns = ["log_likelihood", "stderr", "data_stderr", "gap", "gap_stderr", "kind", "method"]
    return pd.DataFrame(lines, pd.Index(ranked, name="model", tupleize_cols=False), columns)
