"""The pictures of `boltzkit plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from boltzkit import io, plotting
from boltzkit.cli import futures, reading, surprises
from boltzkit.plotting.canvas import panels

_NEEDS = {
    "filters": "patterns_", "links": "denoise", "curve": "history_", "samples": "sample",
    "topics": "top_features", "logo": "sample", "couplings": "coupling_strengths",
    "activity": "transform", "codes": "transform", "check": "sample", "forecast": "forecast",
    "surprise": "score_samples",
}  # fmt: skip
_OF_DATA = "activity", "codes", "check", "forecast", "surprise"
_N_CHECKED, _N_SEQUENCES = 1000, 10


def _usual(model: Any, has_data: bool, unit: int | None) -> str:
    recipe = io.Recipe.of(model)
    if has_data:
        liked = ["surprise"] * bool(recipe.alarm) + ["check", "codes"]
    else:
        liked = ["couplings"] * (hasattr(model, "couplings_") and unit is None)
        liked += ["logo"] * bool(recipe.alphabet or unit is not None)
        liked += ["topics"] * bool(recipe.vocabulary or hasattr(model, "recommend"))
        liked += ["filters"]
    return next((kind for kind in liked if hasattr(model, _NEEDS[kind])), "curve")


def _features(model: Any, data: io.Data) -> Any:
    return model.transform(data.values, **reading.layout(data))


def _check(model: Any, data: io.Data) -> Axes:
    if reading.is_sequential(model):
        real, drawn = data.sequences(), model.sample(_N_SEQUENCES, _N_CHECKED // _N_SEQUENCES)
    else:
        real, drawn = data.values, model.sample(_N_CHECKED)
    draws = [plotting.means, plotting.correlations, plotting.principal_components]
    draws = draws if model._coding.book.n_units > 1 else draws[:1]
    axes = panels(1, len(draws), (4.6, 4.6))
    for draw, ax in zip(draws, axes, strict=True):
        draw(model, real, drawn, ax)
    return axes[0]


def _draw(model: Any, kind: str, data: Any, unit: int | None) -> Axes:
    match kind:
        case "samples" if reading.is_sequential(model):
            return plotting.sequence(model, model.sample(1)[0])
        case "samples":
            return plotting.samples(model, model.sample(100))
        case "logo":
            return plotting.logo(model, None if data is None else data.values, unit)
        case "activity":
            return plotting.hidden_activity(_features(model, data))
        case "codes":
            features = _features(model, data)
            return plotting.code_map(features, data.target if len(features) == len(data) else None)
        case "check":
            return _check(model, data)
    names = {"links": "lag_links", "curve": "learning_curve"}
    return getattr(plotting, names.get(kind, kind))(model)


def write(
    outputs: Sequence[Path], model: Any, kind: str | None, data: io.Data | None, unit: int | None
) -> None:
    kind = kind or _usual(model, data is not None, unit)
    if not hasattr(model, _NEEDS[kind]):
        own = ", ".join(name for name, need in _NEEDS.items() if hasattr(model, need))
        raise ValueError(f"A {type(model).__name__} has no picture of {kind}. It has {own}.")
    if kind != "logo" and (kind in _OF_DATA) == (data is None):
        raise ValueError(f"--kind {kind} {'needs' if data is None else 'takes no'} DATA.")
    if kind != "logo" and unit is not None:
        raise ValueError("--unit belongs to --kind logo.")
    if data is not None and kind in ("forecast", "surprise"):
        (futures.write if kind == "forecast" else surprises.write)(outputs, model, data)
        return
    ax = _draw(model, kind, data, unit)
    for output in outputs:
        plotting.save(ax, output)
