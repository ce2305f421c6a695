"""`boltzkit call`: a model's methods by name, and their results as files or text."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from boltzkit import io
from boltzkit.cli import destinations, options, reading, writing
from boltzkit.cli.printing import parts_of, print_facts, print_json
from boltzkit.io.arrays import write_named
from boltzkit.io.formats import suffix_of

_NOT_CALLED = "_", "fit", "save", "set_", "get_", "stream", "from_"
_GIVE_MODELS = "partial_fit", "add", "adapt"
_GIVE_CASES = "gibbs", "inverse_transform", "impute", "predict_next", "denoise"
_TARGETS = "y", "y_new", "stars"


def formats_for(model: Any, name: str, has_outputs: bool) -> tuple[str, ...]:
    own = [own for own in dir(model) if not own.startswith(_NOT_CALLED)]
    if name not in own:
        listed = [one for one in own if one.endswith("_") or callable(getattr(type(model), one, 0))]
        raise ValueError(f"A {type(model).__name__} has no {name!r}. It has {', '.join(listed)}.")
    if name in _GIVE_MODELS and not has_outputs:
        raise ValueError(f"{name} gives a new model. Name its file with -o.")
    if name in _GIVE_MODELS:
        return destinations.MODEL_FILES
    return destinations.case_formats(model) if name in _GIVE_CASES else destinations.NUMBERS


def read(model: Any, name: str, sources: Any, rows: str | None, target: str | None) -> io.Data:
    if name != "inverse_transform":
        return reading.read(sources, model, rows, target)
    data = io.read_data(sources, rows=options.span(rows))
    if data.table is not None:  # The features that `transform` named, whatever passed through.
        prefix = type(model).__name__.lower()
        whole = data.table.frame.iloc[data.places].reset_index(drop=True)
        if own := [name for name in whole if str(name).startswith(prefix)]:
            rest = whole.drop(columns=own)
            data = replace(data, values=whole[own], passed=rest if rest.shape[1] else None)
    return replace(data, recipe=io.Recipe.of(model))


def call(model: Any, name: str, data: io.Data | None, named: dict[str, Any]) -> Any:
    if not callable(member := getattr(model, name)):
        if data is not None or named:
            raise ValueError(f"{name} is an attribute, so it takes no data and no arguments.")
        return member
    signature, given = inspect.signature(member), tuple[Any, ...]()
    if name == "top_features" and (words := io.Recipe.of(model).vocabulary):
        named = {"names": words} | named
    if data is not None:
        required = [p.name for p in signature.parameters.values() if p.default is p.empty]
        named = reading.layout(data) | named
        if data.weights is not None and "sample_weight" in signature.parameters:
            named = {"sample_weight": data.weights} | named
        if not required and "X" in signature.parameters:
            named = {"X": data.values} | named
        else:
            given = reading.labelled(data) if set(required) & set(_TARGETS) else (data.values,)
    try:
        signature.bind(*given, **named)
    except TypeError as error:
        raise ValueError(f"{name} takes {', '.join(signature.parameters)}: {error}.") from error
    return member(*given, **named)


def _mutations(model: Any, effects: Any, data: io.Data) -> pd.DataFrame:
    """A row for each sequence, site and label. Sites that have no names count from 1."""
    coding, (cases, sites, ranks) = model._coding, np.nonzero(~np.isnan(effects))
    two = (-1, 1) if model.visible_ == "spin" else (0, 1)
    labels = [coding.book.labels.get(s, two)[rank] for s, rank in zip(sites, ranks, strict=True)]
    names = np.array(coding.columns, object)[sites] if coding.columns else sites + 1
    table = pd.DataFrame({"site": names, "label": labels, "effect": effects[cases, sites, ranks]})
    ids: Any = pd.DataFrame({"row": range(len(data))}) if data.passed is None else data.passed
    return pd.concat([ids.iloc[cases].reset_index(drop=True), table], axis=1)


def _as_data(model: Any, name: str, result: Any, data: io.Data | None) -> io.Data:
    if name == "mutation_effects" and data is not None:
        return io.Data(_mutations(model, result, data))
    if name in _GIVE_CASES and data is not None:
        if isinstance(result, np.ndarray) and result.ndim == 2 and model._coding.columns:
            result = model._coding.present(result)
        return replace(data, values=result)
    if len(result.shape) == 1:
        result = pd.DataFrame({name.strip("_"): result})
    is_for_rows = data is not None and result.shape[0] == len(data)
    return writing.results_for(data, result) if data and is_for_rows else io.Data(result)


def deliver(
    model: Any, name: str, result: Any, data: io.Data | None, outputs: Sequence[Path] | None,
    as_json: bool,
) -> None:  # fmt: skip
    if isinstance(result, BaseEstimator):
        if name == "partial_fit" and (recipe := io.Recipe.of(result)).alarm:
            replace(recipe, alarm=None).give_to(result)  # The threshold was the old weights'.
        for output in outputs or ():
            result.save(output)
        return
    if isinstance(result, list) and result and isinstance(result[0], dict):
        result = pd.DataFrame(result)
    if getattr(result, "shape", ()):
        table = _as_data(model, name, result, data)
        if name in _GIVE_CASES and outputs:
            return writing.write_cases(outputs, model, table)
        return writing.deliver(table, outputs, as_json)
    parts = parts_of(result)
    if parts is None:
        is_tuple = isinstance(result, tuple)
        parts = {f"{name}_{k}": p for k, p in enumerate(result)} if is_tuple else {name: result}
    for output in outputs or ():
        if suffix_of(output) != ".npz":
            raise ValueError(f"{name} gives {', '.join(map(str, parts))}. Write them to an .npz.")
        write_named(output, parts)
    if as_json:
        print_json(parts)
    elif not outputs:
        print_facts(parts, False)
