"""A fit as `boltzkit fit` runs it: from files, with checkpoints, to a model file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import boltzkit
from boltzkit import io
from boltzkit.cli import models, reading, thresholds
from boltzkit.cli.printing import say
from boltzkit.fitting.progress import is_wanted
from boltzkit.io import formats, roles
from boltzkit.io.recipe import purpose_of
from boltzkit.storage import ranks

_OF_TABLES = "columns", "drop", "weight", "group", "time", "sequence", "inputs", "has_header"
_KINDS_OF_OPTIONS = dict.fromkeys(_OF_TABLES, (formats.TABLES,)) | {
    "n_words": (formats.TEXTS,),
    "stop_words": (formats.TEXTS,),
    "size": (formats.IMAGES, formats.VIDEOS),
    "colour": (formats.IMAGES, formats.VIDEOS),
    "rate": (formats.MUSIC, formats.VIDEOS, formats.SOUND),
}


@dataclass(frozen=True)
class Plan:
    """`arguments` are the estimator's, and `reading` the recipe's. The rest are options."""

    sources: list[str]
    model: str | None
    arguments: dict[str, Any]
    reading: dict[str, Any]
    rows: str | None
    target: str | None
    valid: str | None
    unlabeled: str | None
    identity: float
    alarm: float | None
    smooth: int | None


def _recipe(plan: Plan, kind: str, purpose: str) -> io.Recipe:
    for name in plan.reading:
        if kind not in _KINDS_OF_OPTIONS[name]:
            flag = name.removeprefix("n_").removeprefix("has_").replace("_", "-")
            raise ValueError(f"--{flag} does not apply to {kind}.")
    visible = plan.arguments.get("visible")
    typed = visible if isinstance(visible, dict) else {}
    labels = [name for name, unit in typed.items() if unit == "categorical"]
    labels += [plan.target] if plan.target and plan.model in models.OF_CLASSES else []
    return io.Recipe(
        purpose, labels=visible == "categorical" or labels, typed=list(typed), **plan.reading
    )


def _in_own_names(visible: Any, data: io.Data) -> Any:
    """`--visible` in the table's spelling, and without the target."""
    if not isinstance(visible, dict) or data.table is None:
        return visible
    find = roles.Finder(data.recipe.header)
    found = {find.get(name) or name: unit for name, unit in visible.items()}
    return {name: unit for name, unit in found.items() if name != data.recipe.target}


def _read(plan: Plan) -> tuple[Any, io.Data]:
    """The estimator and its data, each of which can depend on the other."""
    kind, arguments = formats.find(plan.sources).kind, dict(plan.arguments)
    is_series = bool(plan.reading.keys() & {"time", "sequence", "inputs"})
    name = plan.model or (None if plan.target else models.usual_for(kind, is_series))
    if name and name != "ratings" and (name in models.SUPERVISED) != (plan.target is not None):
        raise ValueError(f"--model {name} {'takes no' if plan.target else 'needs a'} --target.")
    purpose = purpose_of(models.build(name, arguments)) if name else io.Recipe().purpose
    data = reading.read(plan.sources, _recipe(plan, kind, purpose), plan.rows, plan.target)
    if name is None:
        is_labels = data.recipe.labels is not True and data.recipe.target in (
            data.recipe.labels or ()
        )
        name = "dbn-classifier" if is_labels else models.usual_for_target(data.target)
    if plan.model is None and name != "rbm":
        is_clip = kind == formats.VIDEOS and models.is_camera_clip(data.values)
        arguments = (models.FOR_CLIPS if is_clip else {}) | arguments
        say(f"Chose --model {name}" + ", small and Gaussian for a short clip" * is_clip)
    if "visible" in arguments:
        arguments["visible"] = _in_own_names(arguments["visible"], data)
    if hasattr(arguments.get("edges"), "__array__"):
        arguments["edges"] = np.asarray(arguments["edges"])
    return models.build(name, arguments), data


def _with_relatives(data: io.Data, identity: float) -> io.Data:
    """Close relatives are not independent cases, and would leak into the held-out rows."""
    weights = boltzkit.similarity_weights(data.values, identity)
    say(f"{len(data):,} sequences count as {weights.sum():,.0f} at {identity:.0%} identity")
    groups = boltzkit.similarity_groups(data.values, identity)
    return replace(data, weights=weights, groups=groups)


def _weights(column: Any) -> Any:
    import pandas as pd

    if np.ndim(bad := pd.to_numeric(column, errors="coerce")) and pd.isna(bad).any():
        raise ValueError(f"Row {np.argmax(pd.isna(bad)) + 1} of the table has no number as weight.")
    return np.asarray(column, float)


def _fit_arguments(plan: Plan, fit: Any, data: io.Data, valid: io.Data | None) -> tuple[Any, Any]:
    """The positional and the named arguments of `fit`."""
    unlabeled = []
    if plan.unlabeled is not None:
        unlabeled.append(reading.read(plan.unlabeled, data))
    if data.target is not None and (is_blank := data.target.isna().to_numpy()).any():
        reading.labelled(data)
        unlabeled += [data.take(np.flatnonzero(is_blank))] * reading.takes(fit, "unlabeled")
        data = data.take(np.flatnonzero(~is_blank))
    groups, layout = data.groups, reading.layout(data)
    if groups is not None and reading.takes(fit, "lengths"):
        lengths = layout.get("lengths", np.array([len(data)]))
        groups = np.asarray(groups)[np.cumsum(lengths) - lengths]
    has_weights = data.weights is not None and (
        data.table is not None or reading.takes(fit, "sample_weight")
    )
    named = layout | reading.arguments_for(
        fit,
        weight=("sample_weight", _weights(data.weights) if has_weights else None),
        group=("groups", groups),
        unlabeled=(
            "unlabeled",
            io.join([part.values for part in unlabeled]) if unlabeled else None,
        ),
    )
    if valid is not None:
        if data.target is not None and valid.target is None:
            raise ValueError("--valid needs targets of its own: a column, or folders of images.")
        values, target = (valid.values, None) if data.target is None else reading.labelled(valid)
        named |= reading.layout(valid, "valid_") | {"X_valid": values}
        named |= reading.arguments_for(fit, valid=("y_valid", target))
    return (data.values,) if data.target is None else reading.labelled(data), named


def _say_constants(data: io.Data) -> None:
    columns = () if data.table is None else data.values.items()
    if constant := [name for name, column in columns if column.nunique() == 1]:
        say(
            "Constant in these rows, so that any change will be a surprise: "
            f"{roles.listed(constant)}. --drop leaves columns out"
        )


def _run(model: Any, arguments: tuple[Any, Any], checkpoint: Path, resume: bool) -> None:
    resume = resume or ranks.n_restarts() > 0
    if resume and not checkpoint.exists():
        say(f"There is no checkpoint at {checkpoint}, so the fit starts from the beginning.")
    if not resume and ranks.is_first() and checkpoint.exists():
        kept = checkpoint.replace(f"{checkpoint}.old")
        say(f"Starting afresh. An unfinished fit was here, and is now {kept}.")
    try:
        model.set_params(checkpoint=checkpoint).fit(*arguments[0], resume=resume, **arguments[1])
    except KeyboardInterrupt:
        if checkpoint.exists():
            say(f"Stopped. {checkpoint} is a usable model; add --resume to go on.")
        raise


def train(plan: Plan, output: Path, resume: bool) -> Any:
    model, data = _read(plan)
    thresholds.check_wanted(model, plan.alarm, plan.smooth)
    if data.recipe.alphabet and plan.identity:
        data = _with_relatives(data, plan.identity)
    valid = None if plan.valid is None else reading.read(plan.valid, data)
    normal = None if valid is None else thresholds.Normal(valid)
    if plan.alarm is not None and normal is None:
        data, normal = thresholds.hold_out(data, plan.smooth or 1)
    if hasattr(model, "score_samples"):
        _say_constants(data)
    data.recipe.give_to(model)
    checkpoint = output.with_name(output.name + ".checkpoint")
    _run(model, _fit_arguments(plan, model.fit, data, valid), checkpoint, resume)
    if not ranks.is_first():
        return model
    if plan.alarm is not None and normal is not None:
        alarm = thresholds.calibrate(model, normal, plan.alarm, plan.smooth or 1)
        replace(data.recipe, alarm=alarm).give_to(model)
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    if hasattr(model, "layout_") and not is_wanted(model.verbose):
        say(f"Read {model.layout_}")
    last = model.history_[-1].get("log_likelihood") if model.history_ else None
    note = "" if last is None else f"; held-out log-likelihood about {last:.2f} nats"
    say(f"Wrote {output} after {model.n_updates_:,} updates{note}")
    return model
