"""Models and data as the commands take them in."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import boltzkit
from boltzkit import io
from boltzkit.cli import options
from boltzkit.cli.printing import say
from boltzkit.estimators.labels import gist, numbers_by_gist
from boltzkit.io.recipe import RATINGS, SEQUENCES, purpose_of


def load(path: Path, jobs: int | None = None, device: str = "auto") -> Any:
    model = boltzkit.load(path).set_params(n_jobs=jobs, device=device)
    if getattr(model._coding, "frame_kind", None):  # It may come from a machine that has polars.
        model._coding = replace(model._coding, frame_kind="pandas")
    return model


def is_sequential(model: Any) -> bool:
    return purpose_of(model) == SEQUENCES


def method_of(model: Any, name: str, need: str) -> Any:
    if not hasattr(model, name):
        raise ValueError(f"This needs {need}, but the file holds a {type(model).__name__}.")
    return getattr(model, name)


def takes(method: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(method).parameters


def arguments_for(method: Callable[..., Any], **flags: tuple[str, Any]) -> dict[str, Any]:
    """Of these options, each an argument's name and a value, those that were given."""
    given = {flag: pair for flag, pair in flags.items() if pair[1] is not None}
    for flag, (name, _) in given.items():
        if not takes(method, name):
            owner = type(getattr(method, "__self__", None)).__name__
            raise ValueError(f"--{flag.replace('_', '-')} does not apply to a {owner}.")
    return dict(given.values())


def as_known(ids: Any, known: Any) -> Any:
    """Ids in the types that the model has them in. One file's text "12" is another's number."""
    import pandas as pd

    own, (places, distinct) = known.tolist(), pd.factorize(pd.Series(ids, dtype=object))
    exact, alike = {str(one): number for number, one in enumerate(own)}, numbers_by_gist(own)
    numbers = (exact.get(str(one), alike.get(gist(one))) for one in distinct)
    found = [one if n is None else own[n] for one, n in zip(distinct, numbers, strict=True)]
    return pd.Series(np.fromiter([*found, None], object)[places], dtype=object)


def _target_from(source: str, data: io.Data, rows: slice | None) -> Any:
    import pandas as pd

    if not io.locate(source)[0].is_file():
        raise ValueError(f"The target {source!r} is neither a column of the data nor a file.")
    values = io.read(source)
    if len(values.shape) > 1 and values.shape[1:] != (1,):
        raise ValueError(f"{source} must have one column, not the shape {values.shape}.")
    target = pd.DataFrame(values).iloc[rows or slice(None), 0].reset_index(drop=True)
    if len(target) != len(data):
        raise ValueError(f"{source} has {len(target):,} values for {len(data):,} rows.")
    return target


def _known_pairs(pairs: Any, model: Any) -> Any:
    import pandas as pd

    ids = zip(pairs.items(), (model.users_, model.items_), strict=True)
    pairs = pd.DataFrame({name: as_known(column, known) for (name, column), known in ids})
    if n_new := int((~pairs.iloc[:, 1].isin(model.items_)).sum()):
        say(f"{n_new:,} row(s) have an item that the model has not seen")
    return pairs


def read(sources: Any, like: Any, rows: str | None = None, target: str | None = None) -> io.Data:
    """`like` is a fitted model, the data of a fit, or a recipe."""
    span, is_file = options.span(rows), target is not None and io.locate(target)[0].is_file()
    data = io.read_data(sources, like, span, **options.given(target=None if is_file else target))
    if data.recipe.purpose != SEQUENCES:
        data = replace(data, lengths=None)
    for note in data.notes:
        say(note)
    if data.target is None and data.passed is not None and data.recipe.target in data.passed:
        data = replace(data, target=data.passed[data.recipe.target])
    if target is not None and (is_file or data.target is None):
        data = replace(data, target=_target_from(target, data, span))
    if data.recipe.purpose == RATINGS and hasattr(like, "users_"):
        data = replace(data, values=_known_pairs(data.values, like))
    return data


def layout(data: io.Data, prefix: str = "") -> dict[str, Any]:
    """What a sequence model's methods take beside the frames."""
    if data.recipe.purpose != SEQUENCES:
        return {}
    return options.given(**{f"{prefix}lengths": data.lengths, f"{prefix}inputs": data.inputs})


def labelled(data: io.Data) -> tuple[Any, Any]:
    """The values and the targets of the rows that have a target."""
    if data.target is None:
        raise ValueError("The data has no values to predict. Name them with --target.")
    if (is_known := data.target.notna().to_numpy()).all():
        return data.values, np.array(data.target.tolist())
    if not is_known.any():
        raise ValueError("The target is blank in every row.")
    return labelled(data.take(np.flatnonzero(is_known)))
